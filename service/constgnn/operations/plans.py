"""What an embedding would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import EmbedBody
from constgnn.operations.work import Reply, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits
from constgnn_models.bounds.paper import paper_samples
from constgnn_models.bounds.plan import Plan
from constgnn_models.index.estimator import IndexedEstimator
from constgnn_models.index.rows import bytes_a_node
from constgnn_models.index.wired.estimator import WiredIndexEstimator
from constgnn_models.inference.estimator import Estimator
from constgnn_models.inference.wired import WiredEstimator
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
        info, ask = estimator.graph.info, self.ask
        shared: Reply = {"not_approximable": estimator.network.obstacle, "max_queries": ask.max_queries}
        shared |= context(ask, info, model) | {
            "index_bytes": info.nodes * bytes_a_node(estimator.network.model, info)
        }
        own = (
            _wired_plan(estimator, ask)
            if isinstance(estimator, WiredEstimator)
            else _sampled_plan(estimator, ask)
        )
        return Results(shared | own)


def _wired_plan(estimator: WiredEstimator, ask: Ask) -> Reply:
    """Nothing is sampled, and the cost and the rounding depend on the node."""
    index = estimator.index if isinstance(estimator, WiredIndexEstimator) else None
    return dict.fromkeys(["query_budget", "paper_samples", "paper_total", "smallest_epsilon"]) | {
        "exact": not (ask.epsilon and index and index.drift),
        "samples": [None] * (len(estimator.network.widths) - 1),
        "checks": [],
        "rounding": estimator.lone_rounding(),
        "indexed": bool(ask.epsilon and index),
        "tolerance": index and index.tolerance,
    }


def _sampled_plan(estimator: Estimator, ask: Ask) -> Reply:
    info, network = estimator.graph.info, estimator.network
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
        "samples": samples,
        "checks": [check.draws for check in plan.checks if check.draws != WHOLE],
        "query_budget": plan.budget,
        "paper_samples": paper,
        "paper_total": paper and math.prod(paper),
        "rounding": estimator.radii.rounding,
        "smallest_epsilon": estimator.smallest_epsilon(ask),
    }
    return reply | _of_the_index(estimator, ask, plan)


def _of_the_index(estimator: Estimator, ask: Ask, plan: Plan) -> Reply:
    """What an index adds to a plan, and what it changes there."""
    if not isinstance(estimator, IndexedEstimator):
        return {"indexed": False, "tolerance": None}
    one_row = estimator.one_row(ask.epsilon)
    indexed = one_row or plan.on_residuals or bool(ask.epsilon and estimator.network.before_unit)
    reply: Reply = {"indexed": indexed, "tolerance": estimator.index.tolerance}
    if one_row:
        reply |= {"exact": not estimator.row_error, "samples": [None] * len(plan.slots)}
        reply |= {"checks": [], "query_budget": 1}
    return reply
