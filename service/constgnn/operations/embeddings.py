"""Embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.schemas.assuming import EmbedNodeBody, EmbedNodesBody
from constgnn.operations.schemas.embeddings import ONE_ROW
from constgnn.operations.work import Lone, Results, Task, Work, context
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId


def embed_node(engine: Engine, body: EmbedNodeBody, node: str) -> Work:
    """One node's embedding, within `epsilon` of the full-neighbourhood one with probability 1 - `delta`."""
    return Work(embed_task(engine, body), [(node, body.seed)])


def embed_nodes(engine: Engine, body: EmbedNodesBody) -> Work:
    """Many nodes' embeddings, in order. `delta` holds for each alone. A failed node has its own `error`."""
    items = [(node, body.seed) for node in body.nodes]
    return Work(embed_task(engine, body), items, many=True)


def embed_task(engine: Engine, body: EmbedNodeBody | EmbedNodesBody) -> "Embed":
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
        nodes = [node for node, _ in items]
        distinct = list(dict.fromkeys(nodes))
        reading = Reading.open(engine, self.graph, self.model, self.assumed, self.ask, limits, distinct)
        own = (estimator := reading.estimator).graph.info.default_seed
        seeds = [own if seed is None else seed for _, seed in items]
        answers = _each_once(reading, nodes, self._ask(estimator), seeds)
        results = self._results(estimator, reading.model, answers)
        if answers.row_versions is None:
            return results
        return results._replace(columns={**results.columns, **reading.versions(answers)})

    def reads_rows(self, engine: Engine, item: tuple[str, int | None]) -> bool:
        estimator, _ = engine.estimator(self.graph, self.model)
        return bool(estimator.from_rows(item[:1], self._ask(estimator)))

    def at_once(self, engine: Engine, items: Sequence[tuple[str, int | None]]) -> Results | None:
        return self.from_rows(engine, [node for node, _ in items], items[0][1]) if items else None

    def from_rows(self, engine: Engine, nodes: Sequence[str], seed: int | None) -> Results | None:
        """`at_once` for the nodes of one request, which share a seed."""
        if self.assumed or not (
            found := engine.indexed(self.graph, self.model, (), self.ask.epsilon, wait=False)
        ):
            return None
        estimator = found[1].estimator(found[0])
        answers = estimator.from_rows(nodes, self._ask(estimator), seed)
        return None if answers is None else self._results(estimator, found[1].model, answers)

    def one_row(self, engine: Engine, item: tuple[str, int | None], *, wait: bool) -> Lone | None:
        (node, seed), ask = item, self.ask
        if self.assumed or not (
            found := engine.indexed(self.graph, self.model, (node,), ask.epsilon, wait=wait)
        ):
            return None
        graph, (info, model, _, lone) = found
        if not (graph.consistent() and (row := lone.read(graph, node, ask.epsilon))):
            return None
        value, degree, version, bound = row
        reply = {
            "node": node,
            "degree": degree,
            "embedding": value,
            "error_bound": bound,
            "exact": not bound,
            "indexed": True,
            "query_budget": lone.budget,
            "seed": info.default_seed if seed is None else seed,
            "queries": ONE_ROW,
            "consistent": True,
            "epsilon": ask.epsilon,
            "delta": ask.delta,
            "graph": info.name,
            "graph_version": version if version > info.version else info.version,
            "model": model.name,
            "model_version": model.version,
        }
        return reply, *found

    def _results(self, estimator: Estimator, model: ModelId, answers: Answers) -> Results:
        columns = {"node": answers.nodes, "degree": answers.degrees, **self._columns(estimator, answers)}
        columns |= {"exact": answers.exact, "indexed": answers.indexed}
        columns |= {"query_budget": answers.budgets, "seed": answers.seeds}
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
