"""The work that the engine is asked for, and its replies. The HTTP routes and the command line share it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from constgnn.operations.engine import Engine
from constgnn.operations.schemas.problems import problem
from constgnn_models.answers import Ask, Embeddings, Pace
from constgnn_models.bounds.paper import paper_samples
from constgnn_models.inference.estimator import Estimator
from constgnn_storage.errors import Interrupted
from constgnn_storage.graph.oracles import ORACLES
from constgnn_storage.graph.reads import WHOLE

Reply = dict[str, Any]
_RETRIES = 3


class Task(Protocol):
    """Tasks that compare equal may have their items run as one batch."""

    def cost(self, engine: Engine, items: Sequence[Any]) -> float:
        """A cheap estimate of the queries that `run` would make."""

    def run(self, engine: Engine, items: Sequence[Any]) -> list[Reply]:
        """One reply an item. An item that fails alone has an `error` in its reply."""


def retrying(read: Callable[[], list[Reply]]) -> list[Reply]:
    """A read that a racing write cut short starts again, on a new handle."""
    for _ in range(_RETRIES):
        with suppress(Interrupted):
            return read()
    return read()


def query_counts(counts: Sequence[int]) -> dict[str, int]:
    return dict(zip(ORACLES, counts, strict=True), total=sum(counts))


@dataclass(frozen=True)
class Embed:
    """Items are pairs of a node and its seed, or None for the graph's own."""

    graph: str
    model: str
    ask: Ask

    def cost(self, engine: Engine, items: Sequence[Any]) -> float:
        """Not known before the degrees are. The worker learns it, and paces the first try."""
        return 0

    def run(
        self,
        engine: Engine,
        items: Sequence[tuple[str, int | None]],
        pace: Pace = Pace(),  # noqa: B008
        watch: Callable[[Estimator, Ask, Embeddings], None] | None = None,
    ) -> list[Reply]:
        estimator, model = engine.estimator(self.graph, self.model)
        info = estimator.graph.info
        nodes, seeds = [node for node, _ in items], [info.seed if seed is None else seed for _, seed in items]
        batch = estimator.embed(nodes, self._ask(estimator), seeds, pace)
        engine.spend(batch.counts.sum(axis=0).tolist())
        if watch:
            watch(estimator, self.ask, batch)
        consistent, counts = estimator.graph.consistent(), batch.counts.tolist()
        columns = nodes, batch.degrees.tolist(), batch.exact.tolist(), counts, batch.budgets, seeds
        replies: list[Reply] = [
            {
                "node": node,
                "degree": degree,
                **answer,
                "epsilon": self.ask.epsilon,
                "delta": self.ask.delta,
                "exact": exact,
                "consistent": consistent,
                "queries": query_counts(spent),
                "query_budget": budget,
                "seed": seed,
                "graph": info.name,
                "graph_version": info.version,
                "model": model.name,
                "model_version": model.version,
            }
            for node, degree, exact, spent, budget, seed, answer in zip(
                *columns, self._answers(estimator, batch), strict=True
            )
        ]
        for index, error in batch.errors.items():
            replies[index] = {
                "node": nodes[index],
                "error": problem(error, queries=query_counts(counts[index])),
            }
        return replies

    def _ask(self, estimator: Estimator) -> Ask:
        return self.ask

    def _answers(self, estimator: Estimator, batch: Embeddings) -> list[Reply]:
        rows = zip(batch.values.tolist(), batch.bounds.tolist(), strict=True)
        return [{"embedding": value, "error_bound": bound} for value, bound in rows]


@dataclass(frozen=True)
class Explain:
    """The plan for an ask. It makes no query, and its items carry nothing."""

    graph: str
    model: str
    ask: Ask

    def cost(self, engine: Engine, items: Sequence[None]) -> float:
        return 0

    def run(self, engine: Engine, items: Sequence[None]) -> list[Reply]:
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
            "epsilon": ask.epsilon,
            "delta": ask.delta,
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
            "graph": info.name,
            "graph_version": info.version,
            "model": model.name,
            "model_version": model.version,
        }
        return [reply] * len(items)
