"""Embeddings, and what they would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import BatchBody, EmbedBody
from constgnn.operations.work import Reply, Results, Task, Work, context
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.bounds.paper import paper_samples
from constgnn_models.bounds.plan import Plan
from constgnn_models.index.estimator import IndexedEstimator
from constgnn_models.index.rows import bytes_a_node, indexed_part
from constgnn_models.inference.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.graph.oracles import ORACLES
from constgnn_storage.graph.reads import WHOLE

ONE_ROW = dict.fromkeys(ORACLES, 0) | {"index": 1, "total": 1}
"""The queries of an answer from one row."""


def embed_node(engine: Engine, body: EmbedBody, node: str) -> Work:
    """One node's embedding, within `epsilon` of the full-neighbourhood one with probability 1 - `delta`."""
    return Work(Embed(body.graph, body.model, engine.ask(body)), [(node, body.seed)])


def embed_nodes(engine: Engine, body: BatchBody) -> Work:
    """Many nodes' embeddings, in order. `delta` holds for each alone. A failed node has its own `error`."""
    items = [(node, body.seed) for node in body.nodes]
    return Work(Embed(body.graph, body.model, engine.ask(body)), items, many=True)


def plan(engine: Engine, body: EmbedBody) -> Work:
    """The sample sizes and query budget of a request, beside the paper's counts. It makes no query."""
    return Work(Explain(body.graph, body.model, engine.ask(body)))


@dataclass(frozen=True)
class Embed(Task):
    """Items are pairs of a node and its seed, or None for the graph's own."""

    graph: str
    model: str
    ask: Ask

    def cost(self, engine: Engine) -> None:
        """It depends on the degrees."""

    def run(self, engine: Engine, items: Sequence[tuple[str, int | None]], limits: Limits) -> Results:
        estimator, model = engine.estimator(self.graph, self.model)
        settled, (nodes, seeds) = estimator.graph.consistent(), _nodes_and_seeds(estimator, items)
        answers = estimator.embed(nodes, self._ask(estimator), seeds, limits)
        results, info = self._results(estimator, model, answers, seeds), estimator.graph.info
        if answers.row_versions is None:
            return results
        # A row is true of one version, whatever was being written meanwhile. It may be a later one.
        by_row = {
            "graph_version": np.maximum(answers.row_versions, info.version),
            "consistent": np.where(answers.row_versions < 0, estimator.graph.consistent(), settled),
        }
        return results._replace(columns={**results.columns, **by_row})

    def at_once(self, engine: Engine, items: Sequence[tuple[str, int | None]]) -> Results | None:
        if found := engine.indexed_at_once(self.graph, self.model):
            nodes, seeds = _nodes_and_seeds(estimator := found[0], items)
            if (answers := estimator.from_rows(nodes, self._ask(estimator), seeds)) is not None:
                return self._results(*found, answers, seeds)
        return None

    def one_row(self, engine: Engine, item: tuple[str, int | None]) -> tuple[Reply, Estimator] | None:
        (node, seed), ask, found = item, self.ask, engine.indexed_at_once(self.graph, self.model)
        if not (found and (row := found[0].row(node, ask.epsilon))):
            return None
        estimator, model = found
        info, bound = estimator.graph.info, estimator.row_error
        return {
            "node": node,
            "degree": row[1],
            "embedding": row[0],
            "error_bound": bound,
            "exact": not bound,
            "indexed": True,
            "query_budget": 1,
            "seed": info.seed if seed is None else seed,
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


def _nodes_and_seeds(
    estimator: Estimator, items: Sequence[tuple[str, int | None]]
) -> tuple[list[str], list[int]]:
    own = estimator.graph.info.seed
    return [node for node, _ in items], [own if seed is None else seed for _, seed in items]


@dataclass(frozen=True)
class Explain(Task):
    """The plan for an ask. It makes no query, and its items carry nothing."""

    graph: str
    model: str
    ask: Ask

    def cost(self, engine: Engine) -> float:
        return 0

    def run(self, engine: Engine, items: Sequence[None], limits: Limits) -> Results:
        estimator, model = engine.estimator(self.graph, self.model)
        info, network, ask = estimator.graph.info, estimator.network, self.ask
        plan = estimator.plan(ask.epsilon, ask.delta)
        samples: list[int | None] = [*plan.slots[:-1], plan.checks[-1].draws]
        for index, size in enumerate(samples):
            if size == WHOLE or (index == 0 and (plan.on_residuals or info.mean_threshold is not None)):
                samples[index] = None
        paper = (
            None
            if network.obstacle
            else paper_samples(network.model, network.gains, info.ball, ask.epsilon, ask.delta)
        )
        reply = {
            "exact": not any(samples) and not (network.before_unit and ask.epsilon),
            "not_approximable": network.obstacle,
            "samples": samples,
            "checks": [check.draws for check in plan.checks if check.draws != WHOLE],
            "query_budget": plan.budget,
            "paper_samples": paper,
            "paper_total": paper and math.prod(paper),
            "rounding": estimator.radii.rounding,
            "max_queries": ask.max_queries,
            "smallest_epsilon": estimator.smallest_epsilon(ask),
        }
        return Results(context(ask, info, model) | reply | _of_the_index(estimator, ask, plan))


def _of_the_index(estimator: Estimator, ask: Ask, plan: Plan) -> Reply:
    """What an index adds to a plan, and what it changes there."""
    model = estimator.network.model
    size = estimator.graph.info.nodes * bytes_a_node(model) if indexed_part(model) else None
    if not isinstance(estimator, IndexedEstimator):
        return {"indexed": False, "tolerance": None, "index_bytes": size}
    one_row = estimator.one_row(ask.epsilon)
    indexed = one_row or plan.on_residuals or bool(ask.epsilon and estimator.network.before_unit)
    reply: Reply = {"indexed": indexed, "tolerance": estimator.index.tolerance, "index_bytes": size}
    if one_row:
        reply |= {"exact": not estimator.row_error, "samples": [None] * len(plan.slots)}
        reply |= {"checks": [], "query_budget": 1}
    return reply
