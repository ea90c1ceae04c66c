"""Run the kernels that some models are served with, so that no request waits for the compiler."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.ranking import Ranking
from constgnn_models.answers.scores import dot
from constgnn_models.codec import AnyModel, encode
from constgnn_models.indexer import ModelIndexer
from constgnn_models.model.model import Applied, Model
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.attention import AttentionV2
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.total import Sum
from constgnn_models.network import Network
from constgnn_models.random_balls.model import Inputs, Rbs, Shape
from constgnn_models.random_balls.parameters import PARAMETERS, estimate
from constgnn_models.sampler.approximability import view_of
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.sampling.subgraphs import inline_graph, read_part
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes

_ONES = np.ones((1, 4), np.float32)
_AGGREGATIONS = Sum(), Maximum(), AttentionV2(_ONES, _ONES[0, :1], _ONES[0, :1])
"""One for each family of kernels."""


def warm_up(device: str, models: Iterable[AnyModel] | None = None) -> None:
    """Without `models`, it is for any model."""
    balls = Rbs(Shape(), Inputs(), ("a", "b"), 4, 1, {})
    models = [random_sage([4, 4]), *map(_around, _AGGREGATIONS), balls] if models is None else list(models)
    gnns = {model: view_of(model) for model in models if isinstance(model, Model)}
    used = {type(step).add for model, view in gnns.items() if not view for step in model.aggregations}
    with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
        store.indexer = ModelIndexer(device)
        store.publish("warm", hub_graph(300, 3000, 4), seed=0)
        graph, first = store.open("warm"), np.zeros(1, np.int64)
        Graph.draw(graph, Reads.whole(first, graph.degree(first)))  # the unfused form, for remote stores
        if len(gnns) < len(models):
            _warm_balls(balls, graph, device)
        examples = [
            _around(step) for step in _AGGREGATIONS if type(step).add in used or (used and step.linear)
        ]
        if any(gnns.values()):
            examples += [random_sage([4, 4, 4], aggregator=name) for name in ("mean", "gcn")]
        for number, model in enumerate(examples):
            store.add_index("warm", Order(f"model{number}", encode(model), 0.1))
        store.apply("warm", Changes([("0", [0] * 4)], [("0", "0")], [], ["1"]))
        graph = store.open("warm")
        graph.find(["0", "1"])
        for model, index in zip(examples, graph.info.indexes, strict=True):
            for each in index, None:
                _warm_answers(Estimator(graph, Network(model, device), each))


def _around(step: Aggregation) -> Model:
    """Two layers of it."""
    return Model(4, tuple(Applied(step, (at,) * (1 + isinstance(step, AttentionV2))) for at in range(2)))


def _warm_answers(estimator: Estimator) -> None:
    for epsilon in 0, 1e-9, 0.05, 1.0:
        estimator.embed(["0", "298", "299"], Ask(epsilon))
    ranking = Ranking(estimator, Ask(1e9), 2, 0, Limits())
    ranking.rank(ranking.rough(["0"]), ranking.rough(["2"]), dot, 1)


def _warm_balls(model: Rbs, stored: Graph, device: str) -> None:
    from constgnn_models.random_balls.classifier import Classifier  # it needs torch

    classifier, part = (
        Classifier(model, device),
        read_part(stored, Meter(stored, 1), ["0", "1", "2"], True, WHOLE),
    )
    for graph in (stored, part, inline_graph([("a", "b")], None, None, False)):
        classifier.classify(Meter(graph, 1), Ask(epsilon=0.5), 0)
    for parameter in PARAMETERS.values():
        estimate(Meter(stored, 1), parameter, Ask(), 0)
