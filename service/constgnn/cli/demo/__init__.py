"""The demo's generated graphs and models, and its table of cost against degree."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from constgnn.cli.demo import fraud
from constgnn.operations.engine import Engine
from constgnn.operations.indexing import build_index
from constgnn.operations.saving import save_model
from constgnn_models.answers import Ask, Embedding
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack, Stage
from constgnn_models.network import Network
from constgnn_models.random_balls.families import family_collection, family_graph
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, train
from constgnn_models.synthetic import hub_graph
from constgnn_models.training import trainer
from constgnn_models.training.recipe import Recipe
from constgnn_storage.durable import replace_file
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import Graph, sample_vertices
from constgnn_storage.writes import Changes

COLUMNS = ("node", "degree", "answer", "epsilon", "queries", "ms", "bound", "true error")
_NODES, _EDGES, _LATE_EDGES, _WIDTH = 300_000, 3_000_000, 10_000, 32
_LABELLED, _SAGE = 20_000, Recipe(hidden=32, steps=300, learning_rate=0.01, dropout=0)
_EXAMPLES, _RECIPE = 192, RbsRecipe(epochs=10, hidden=32, layers=2, batch=32, learning_rate=0.01)
_SEED = 20_190_123
"""A fixed secret, so that every demo prints the same table."""
_MARKER = "made-by-the-demo"
_RING_NODES, _CLASSES = 10_000, ("red", "green", "blue")
_SHOWN = (range(_NODES - 1, _NODES - 101, -1), range(100, 200), range(100))


def create(engine: Engine, progress: Progress) -> None:
    """Store what is missing of the demo. A home that was served before keeps its changes.

    The graph `default` has hubs, and an indexed GraphSAGE of the same name. `rbs` is trained to tell it from
    `ring`. `fraud` is a graph of payments, and a model that classifies new ones. The empty `payments`
    takes the example writes of /docs.
    """
    _claim_home(engine)
    if generated := "default" not in engine.store.names():
        engine.store.publish("default", hub_graph(_NODES, _EDGES, _WIDTH), seed=_SEED, progress=progress)
    if "default" not in engine.registry.names():
        engine.registry.save("default", _trained_sage(engine, progress))
    if not engine.store.open("default").info.index_of(*engine.registry.resolve("default")):
        build_index(engine, "default", "default", progress=progress)
    if generated:
        late = hub_graph(_NODES, _LATE_EDGES, 1, seed=1)  # a fresh index would have no error to show
        edges = zip(map(str, late.sources), map(str, late.targets), strict=True)
        engine.store.apply("default", Changes(add_edges=list(edges)))
    if "ring" not in engine.store.names():
        features = hub_graph(_RING_NODES, 0, _WIDTH).features
        engine.store.publish(
            "ring", replace(family_graph("ring", _RING_NODES, 5), features=features), seed=_SEED
        )
    if "payments" not in engine.store.names():
        engine.store.create("payments", 2, directed=True)
    if "fraud" not in engine.store.names():
        engine.store.publish("fraud", fraud.graph(), seed=_SEED)
    if "fraud" not in engine.registry.names():
        save_model(engine, "fraud", fraud.trained(engine.store.open("fraud"), progress), "fraud", index=True)
    if "rbs" not in engine.registry.names():
        examples = Examples.of_graphs(family_collection(_EXAMPLES))
        engine.registry.save("rbs", train(examples, Shape(), "degree", _RECIPE, "cpu", progress).model)


def _trained_sage(engine: Engine, progress: Progress) -> Model:
    """A node's class follows from its own features, and more from the mean of its neighbours'."""
    graph, random = engine.store.open("default"), np.random.default_rng(_SEED)
    own, others = random.standard_normal((2, len(_CLASSES), graph.info.width), np.float32)
    rule = Stack((Stage.of("mean", own / 4, others, np.zeros(len(_CLASSES), np.float32), "none"),)).model()
    nodes = graph.ids(sample_vertices(graph, _LABELLED))
    scores = Estimator(graph, Network(rule)).embed(nodes, Ask(0)).values
    labels = dict(
        zip(nodes, np.take(_CLASSES, (scores - scores.mean(axis=0)).argmax(axis=1)).tolist(), strict=True)
    )
    trained = trainer.train(lambda: graph, labels, _SAGE, "cpu", progress)
    print(
        f"Trained a GraphSAGE. It is right on {trained.score:.0%} of the nodes that were held out, where "
        f"always giving the commonest class scores {trained.baseline:.0%}.",
        flush=True,
    )
    return trained.model


def _claim_home(engine: Engine) -> None:
    """The examples of /docs write to a graph and drop it, so they must never reach one of the user's."""
    if (marker := engine.folder / _MARKER).exists():
        return
    graphs, files = engine.store.names(), {path.name for path in engine.folder.glob("[!.]*")}
    # An earlier release marked its demo's home by the graph's seed alone.
    marked = "default" in graphs and engine.store.open("default").info.seed == _SEED
    if not marked and (graphs or engine.registry.names() or files - {"graphs", "models"}):
        raise InvalidRequest(
            f"{engine.settings.home} holds graphs, models or files that the demo did not make: "
            "give the demo another --home, which is new or empty"
        )
    engine.folder.mkdir(parents=True, exist_ok=True)
    replace_file(marker, b"")


def shown_nodes(graph: Graph) -> list[str]:
    """A leaf, a small hub and the top hub. Where one was removed, the next in rank stands in."""
    tried = [[str(node) for node in ranks] for ranks in _SHOWN]
    return [nodes[at] for nodes in tried for at in np.flatnonzero(graph.find(nodes) >= 0)[:1]]


def rows(estimator: Estimator, nodes: list[str], tolerance: float) -> Iterator[tuple[str, ...]]:
    for node in nodes:
        truth = estimator.embed([node], Ask(0))[0].value
        for epsilon in (tolerance, tolerance / 4, 0):
            answer, milliseconds = _timed(estimator, node, Ask(epsilon))
            yield (
                node,
                f"{estimator.graph.degree(estimator.graph.find([node]))[0]:,}",
                "exact" if answer.exact else "one row" if answer.queries.total == 1 else "sampled",
                f"{epsilon:g}",
                f"{answer.queries.total:,}",
                f"{milliseconds:.2f}",
                f"{answer.error_bound:.2g}",
                f"{np.linalg.norm(answer.value - truth):.1g}",
            )


def _timed(estimator: Estimator, node: str, ask: Ask) -> tuple[Embedding, float]:
    """The second of two runs, so that none pays for first touching the files."""
    estimator.embed([node], ask)
    start = time.perf_counter()
    answer = estimator.embed([node], ask)[0]
    return answer, 1000 * (time.perf_counter() - start)
