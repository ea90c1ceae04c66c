"""Run every serving kernel once, so that no request waits for the compiler or the device."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import encode
from constgnn_models.indexer import ModelIndexer
from constgnn_models.model.model import Applied, Model
from constgnn_models.model.steps.attention import AttentionV2
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.total import Sum
from constgnn_models.network import Network
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.model import Inputs, Rbs, Shape
from constgnn_models.random_balls.parameters import PARAMETERS, estimate
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.sampling.subgraphs import inline_graph, read_part
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes


def warm_up(device: str) -> None:
    with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
        store.publish("warm", hub_graph(500, 5000, 4), mean_threshold=None, seed=0)
        for aggregator, widths in product(("mean", "gcn"), ([4, 4], [4, 4, 4])):
            network = Network(random_sage(widths, aggregator=aggregator), device)
            Estimator(store.open("warm"), network).embed(["0", "499"], Ask(epsilon=1.0))
            Estimator(store.open("warm"), network).embed(["498", "499"], Ask(epsilon=0))
        graph, first = store.open("warm"), np.zeros(1, np.int64)
        Graph.draw(graph, Reads.whole(first, graph.degree(first)))  # the unfused form, for remote stores
        _warm_balls(graph, device)
        store.publish("live", hub_graph(500, 5000, 4))
        store.indexer, model = ModelIndexer(device), random_sage([4, 4, 4])
        (index,) = store.add_index("live", Order("warm", encode(model), 0.1)).indexes
        store.apply("live", Changes([("0", [0] * 4)], [("0", "0")], [], ["1"]))
        for epsilon in (0.1, 0.05):
            Estimator(store.open("live"), Network(model, device), index).embed(["0"], Ask(epsilon))
        _warm_other_aggregations(store)


def _warm_other_aggregations(store: EmbeddedStore) -> None:
    ones = np.ones((1, 4), np.float32)
    steps = Maximum(), AttentionV2(ones, ones[0, :1], ones[0, :1]), Sum()
    model = Model(4, tuple(Applied(step, (at,) * (1 + (at == 1))) for at, step in enumerate(steps)))
    index = store.add_index("live", Order("other", encode(model), 0.1)).indexes[-1]
    store.apply("live", Changes(add_edges=[("0", "2")], remove_nodes=["3"]))
    for epsilon in (0, 1e-9):
        Estimator(store.open("live"), Network(model), index).embed(["0", "2"], Ask(epsilon))


def _warm_balls(stored: Graph, device: str) -> None:
    classifier, ask = Classifier(Rbs(Shape(), Inputs(), ("a", "b"), 4, 1, {}), device), Ask(epsilon=0.5)
    part = read_part(stored, Meter(stored, 1), ["0", "1", "2"], True, WHOLE)
    for graph in (stored, part, inline_graph([("a", "b")], None, None, False)):
        classifier.classify(Meter(graph, 1), ask, 0)
    for parameter in PARAMETERS.values():
        estimate(Meter(stored, 1), parameter, Ask(), 0)
