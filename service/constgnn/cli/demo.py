"""The demo's generated graph and models, and its table of cost against degree."""

import time
from collections.abc import Iterator

import numpy as np

from constgnn.operations.engine import Engine
from constgnn.operations.indexing import build_index
from constgnn_models.answers import Ask, Embedding
from constgnn_models.balls.families import family_collection
from constgnn_models.balls.model import Shape
from constgnn_models.balls.training import Examples, RbsRecipe, train
from constgnn_models.inference.choice import AnyEstimator
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import Progress
from constgnn_storage.writes import Changes

COLUMNS = ("node", "degree", "answer", "epsilon", "queries", "ms", "bound", "true error")
_NODES, _EDGES, _LATE_EDGES, _WIDTHS = 300_000, 3_000_000, 10_000, [32, 32, 32]
_EXAMPLES, _RECIPE = 192, RbsRecipe(epochs=10, hidden=32, layers=2, batch=32, learning_rate=0.01)
_SEED = 20_190_123
_SHOWN = (_NODES - 1, 100, 0)


def create(engine: Engine, progress: Progress) -> None:
    """Store the graph and an indexed GraphSAGE as `default`, and train `rbs` to tell families apart."""
    _create_default(engine, progress)
    if not engine.store.open("default").info.index_of(*engine.registry.resolve("default")):
        build_index(engine, "default", "default", progress=progress)
        late = hub_graph(_NODES, _LATE_EDGES, 1, seed=1)  # a fresh index would have no error to show
        edges = zip(map(str, late.sources), map(str, late.targets), strict=True)
        engine.store.apply("default", Changes(add_edges=list(edges)))
    if "rbs" not in engine.registry.names():
        examples = Examples.of_graphs(family_collection(_EXAMPLES))
        engine.registry.save("rbs", train(examples, Shape(), "degree", _RECIPE, "cpu", progress).model)


def _create_default(engine: Engine, progress: Progress) -> None:
    """Store the graph and the model as `default`, unless that would replace something of the user's."""
    if "default" in engine.store.names() and engine.store.open("default").info.seed == _SEED:
        if "default" in engine.registry.names():
            return
    elif "default" in engine.store.names() + engine.registry.names():
        raise InvalidRequest(
            f"{engine.settings.home} already has a graph or model: give the demo another --home"
        )
    else:
        engine.store.publish("default", hub_graph(_NODES, _EDGES, _WIDTHS[0]), seed=_SEED, progress=progress)
    engine.registry.vouch(engine.registry.save("default", random_sage(_WIDTHS)))


def rows(estimator: AnyEstimator, tolerance: float) -> Iterator[tuple[str, ...]]:
    for node in map(str, _SHOWN):
        truth = estimator.embed([node], Ask(0))[0].value
        for epsilon in (tolerance, tolerance / 10, 0):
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


def _timed(estimator: AnyEstimator, node: str, ask: Ask) -> tuple[Embedding, float]:
    """The second of two runs, so that none pays for first touching the files."""
    estimator.embed([node], ask)
    start = time.perf_counter()
    answer = estimator.embed([node], ask)[0]
    return answer, 1000 * (time.perf_counter() - start)
