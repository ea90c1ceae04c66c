"""What an embedding would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import EmbedBody
from constgnn.operations.work import Reply, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.planner import Planner
from constgnn_models.sampler.paper import paper_samples
from constgnn_storage.graph.reads import WHOLE


def plan(engine: Engine, body: EmbedBody) -> Work:
    """The sample sizes and query budget of a request, beside the paper's counts. It makes no query."""
    return Work(Explain(body.graph, body.model, engine.ask(body)))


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
        info, ask, index = estimator.graph.info, self.ask, estimator.index
        reply: Reply = dict.fromkeys(["query_budget", "paper_samples", "paper_total", "smallest_epsilon"])
        reply |= context(ask, info, model) | {
            "not_approximable": estimator.obstacle,
            "max_queries": ask.max_queries,
            "index_bytes": info.nodes * estimator.fitted.bytes_a_node,
            "exact": not (ask.epsilon and (estimator.sampler or (index and index.drift))),
            "samples": [None] * (len(estimator.network.widths) - 1),
            "checks": [],
            "rounding": estimator.usual_rounding(),
            "indexed": bool(ask.epsilon and index),
            "tolerance": index and index.tolerance,
        }
        if estimator.sampler and not estimator.obstacle:  # otherwise the cost depends on the node
            reply |= _of_a_sample(estimator.sampler, ask, estimator.one_row(ask.epsilon))
        return Results(reply)


def _of_a_sample(sampler: Planner, ask: Ask, one_row: bool) -> Reply:
    info, plan = sampler.graph.info, sampler.plan(ask.epsilon, ask.delta)
    paper = paper_samples(sampler.view.stack, sampler.view.gains, info.ball, ask.epsilon, ask.delta)
    reply: Reply = {"paper_samples": paper, "paper_total": paper and math.prod(paper)}
    reply |= {"smallest_epsilon": sampler.smallest_epsilon(ask), "indexed": one_row or plan.on_residuals}
    if one_row:
        return reply | {"exact": not sampler.row_error, "query_budget": 1}
    samples = [None if size == WHOLE else size for size in (*plan.slots[:-1], plan.checks[-1].draws)]
    if plan.on_residuals or info.mean_threshold is not None:
        samples[0] = None
    checks = [check.draws for check in plan.checks if check.draws != WHOLE]
    return reply | {
        "exact": not any(samples),
        "samples": samples,
        "checks": checks,
        "query_budget": plan.budget,
    }
