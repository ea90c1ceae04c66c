"""Embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.schemas.assuming import EmbedNodeBody, EmbedNodesBody
from constgnn.operations.work import Reply, Results, Task, Work, context
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.graph.oracles import ORACLES

ONE_ROW = dict.fromkeys(ORACLES, 0) | {"index": 1, "total": 1}
"""The queries of an answer from one row."""


def embed_node(engine: Engine, body: EmbedNodeBody, node: str) -> Work:
    """One node's embedding, within `epsilon` of the full-neighbourhood one with probability 1 - `delta`."""
    return Work(_task(engine, body), [(node, body.seed)])


def embed_nodes(engine: Engine, body: EmbedNodesBody) -> Work:
    """Many nodes' embeddings, in order. `delta` holds for each alone. A failed node has its own `error`."""
    items = [(node, body.seed) for node in body.nodes]
    return Work(_task(engine, body), items, many=True)


def _task(engine: Engine, body: EmbedNodeBody | EmbedNodesBody) -> "Embed":
    return Embed(body.graph, body.model, engine.ask(body), Assumed.of(getattr(body, "assume", None)))


@dataclass(frozen=True)
class Embed(Task):
    """Items are pairs of a node and its seed, or None for the graph's own."""

    graph: str
    model: str
    ask: Ask
    assumed: Assumed | None = None

    def cost(self, engine: Engine) -> float | None:
        """It depends on the degrees. A guess keeps the scheduler from holding on to an assumed batch."""
        return self.assumed.cost if self.assumed else None

    def run(self, engine: Engine, items: Sequence[tuple[str, int | None]], limits: Limits) -> Results:
        reading = Reading.open(engine, self.graph, self.model, self.assumed, self.ask, limits)
        nodes, seeds = _nodes_and_seeds(estimator := reading.estimator, items)
        answers = _each_once(reading, nodes, self._ask(estimator), seeds)
        results = self._results(estimator, reading.model, answers, seeds)
        if answers.row_versions is None:
            return results
        return results._replace(columns={**results.columns, **reading.versions(answers)})

    def reads_rows(self, engine: Engine, item: tuple[str, int | None]) -> bool:
        estimator, _ = engine.estimator(self.graph, self.model)
        return bool(estimator.from_rows(item[:1], self._ask(estimator)))

    def at_once(self, engine: Engine, items: Sequence[tuple[str, int | None]]) -> Results | None:
        if not self.assumed and (found := engine.indexed_at_once(self.graph, self.model)):
            nodes, seeds = _nodes_and_seeds(estimator := found[0], items)
            if (answers := estimator.from_rows(nodes, self._ask(estimator), seeds)) is not None:
                return self._results(*found, answers, seeds)
        return None

    def one_row(self, engine: Engine, item: tuple[str, int | None]) -> tuple[Reply, Estimator] | None:
        (node, seed), ask, found = item, self.ask, engine.indexed_at_once(self.graph, self.model)
        if self.assumed or not (found and (row := found[0].row(node, ask.epsilon))):
            return None
        estimator, model = found
        info, bound = estimator.graph.info, row[2]
        return {
            "node": node,
            "degree": row[1],
            "embedding": row[0],
            "error_bound": bound,
            "exact": not bound,
            "indexed": True,
            "query_budget": None if estimator.obstacle else 1,
            "seed": info.default_seed if seed is None else seed,
            "queries": ONE_ROW,
            "consistent": True,
            **context(ask, info, model),
        }, estimator

    def _results(self, estimator: Estimator, model: ModelId, answers: Answers, seeds: list[int]) -> Results:
        columns = {"node": answers.nodes, "degree": answers.degrees, **self._columns(estimator, answers)}
        columns |= {"exact": answers.exact, "indexed": answers.indexed}
        columns |= {"query_budget": answers.budgets, "seed": seeds}
        shared = context(self.ask, estimator.graph.info, model) | {"consistent": estimator.graph.consistent()}
        return Results(shared, columns, answers.counts, answers.errors, (estimator, self.ask, answers))

    def _ask(self, estimator: Estimator) -> Ask:
        return self.ask

    def _columns(self, estimator: Estimator, answers: Answers) -> dict[str, Any]:
        return {"embedding": answers.values, "error_bound": answers.bounds}


def _each_once(reading: Reading, nodes: list[str], ask: Ask, seeds: list[int]) -> Answers:
    """An answer depends only on its node and seed, so a repeat is a copy. It reports the same queries."""
    firsts: dict[tuple[str, int], int] = {}
    places = [firsts.setdefault(item, len(firsts)) for item in zip(nodes, seeds, strict=True)]
    if len(firsts) == len(nodes):
        return reading.embed(nodes, ask, seeds)
    found = reading.embed([node for node, _ in firsts], ask, [seed for _, seed in firsts])
    columns = {field.name: getattr(found, field.name) for field in fields(found)}
    return replace(
        found,
        **{name: column[places] for name, column in columns.items() if isinstance(column, np.ndarray)},
        nodes=nodes,
        budgets=[found.budgets[first] for first in places],
        errors={place: found.errors[first] for place, first in enumerate(places) if first in found.errors},
    )


def _nodes_and_seeds(
    estimator: Estimator, items: Sequence[tuple[str, int | None]]
) -> tuple[list[str], list[int]]:
    own = estimator.graph.info.default_seed
    return [node for node, _ in items], [own if seed is None else seed for _, seed in items]
