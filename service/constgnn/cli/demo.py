"""The demo's generated graph and models, and its table of cost against degree."""

import time
from collections.abc import Iterator

import numpy as np

from constgnn.operations.engine import Engine
from constgnn_models.answers import Ask, Embedding
from constgnn_models.balls.families import family_collection
from constgnn_models.balls.model import Shape
from constgnn_models.balls.training import Examples, RbsRecipe, train
from constgnn_models.inference.estimator import Estimator
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import Progress

COLUMNS = ("node", "degree", "queries", "ms", "bound", "true error", "exact: queries", "exact: ms")
_NODES, _EDGES, _WIDTHS = 300_000, 3_000_000, [32, 32, 32]
_EXAMPLES, _RECIPE = 192, RbsRecipe(epochs=10, hidden=32, layers=2, batch=32, learning_rate=0.01)
_SEED = 20_190_123
_SHOWN = (_NODES - 1, 1000, 100, 10, 1, 0)


def create(engine: Engine, progress: Progress) -> None:
    """Store the graph and a GraphSAGE as `default`, and train `rbs` to tell generated families apart."""
    _create_default(engine, progress)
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
    engine.registry.save("default", random_sage(_WIDTHS))


def rows(estimator: Estimator, ask: Ask) -> Iterator[tuple[str, ...]]:
    for node in map(str, _SHOWN):
        answer, milliseconds = _timed(estimator, node, ask)
        exact, exact_milliseconds = _timed(estimator, node, Ask(0))
        yield (
            node,
            f"{estimator.graph.degree(estimator.graph.find([node]))[0]:,}",
            f"{answer.queries.total:,}",
            f"{milliseconds:.2f}",
            "exact" if answer.exact else f"{answer.error_bound:.4f}",
            f"{np.linalg.norm(answer.value - exact.value):.4f}",
            f"{exact.queries.total:,}",
            f"{exact_milliseconds:.2f}",
        )


def _timed(estimator: Estimator, node: str, ask: Ask) -> tuple[Embedding, float]:
    """The second of two runs, so that neither side pays for first touching the files."""
    estimator.embed([node], ask)
    start = time.perf_counter()
    answer = estimator.embed([node], ask)[0]
    return answer, 1000 * (time.perf_counter() - start)
