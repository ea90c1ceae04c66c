"""Embeddings, and what they would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import BatchBody, EmbedBody
from constgnn.operations.work import Results, Work, context
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.bounds.paper import paper_samples
from constgnn_models.inference.estimator import Estimator
from constgnn_storage.graph.reads import WHOLE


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
class Embed:
    """Items are pairs of a node and its seed, or None for the graph's own."""

    graph: str
    model: str
    ask: Ask

    def cost(self, engine: Engine) -> None:
        """It depends on the degrees."""

    def run(self, engine: Engine, items: Sequence[tuple[str, int | None]], limits: Limits) -> Results:
        estimator, model = engine.estimator(self.graph, self.model)
        info = estimator.graph.info
        nodes, seeds = [node for node, _ in items], [info.seed if seed is None else seed for _, seed in items]
        answers = estimator.embed(nodes, self._ask(estimator), seeds, limits)
        columns = {"node": nodes, "degree": answers.degrees, **self._columns(estimator, answers)}
        columns |= {"exact": answers.exact, "query_budget": answers.budgets, "seed": seeds}
        shared = context(self.ask, info, model) | {"consistent": estimator.graph.consistent()}
        return Results(shared, columns, answers.counts, answers.errors, (estimator, self.ask, answers))

    def _ask(self, estimator: Estimator) -> Ask:
        return self.ask

    def _columns(self, estimator: Estimator, answers: Answers) -> dict[str, Any]:
        return {"embedding": answers.values, "error_bound": answers.bounds}


@dataclass(frozen=True)
class Explain:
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
            if size == WHOLE or (index == 0 and info.mean_threshold is not None):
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
        return Results(context(ask, info, model) | reply)
