"""Certified embeddings. A request flows one way: find the nodes, answer them, refuse those cut short."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.radii import SHRINK
from constgnn_models.inference import groups, ladder
from constgnn_models.inference.planner import Planner
from constgnn_models.refusals import checked_seeds, too_dear
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, NotApproximable

_DEFAULT, _FREE = Ask(), Limits()


class Estimator(Planner):
    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        """`seeds` is one seed, or one for each node. Without it the graph's own is used."""
        keys = checked_seeds(self.graph.info.default_seed if seeds is None else seeds, len(nodes))
        return self._answer(groups.Request(nodes, self.graph.find(nodes), keys, ask, limits))

    def _answer(self, request: groups.Request) -> Answers:
        nodes, ask, limits = request.nodes, request.ask, request.limits
        answer = ladder.answer if self.network.before_unit else groups.answer
        answers, stopped = answer(self, request)
        for index in stopped:
            if limits.most_queries < ask.max_queries:
                answers.fail(index, Postponed(f"it needs more than {limits.most_queries} queries"))
            elif not ask.best_effort or answers.bounds[index] == np.inf:
                answers.fail(index, self._refusal(nodes[index], ask))
        return answers

    def rounding(self, answers: Answers) -> Doubles:
        """A generous estimate of each answer's float32 rounding."""
        if answers.rounding is not None:
            return answers.rounding
        if self.network.normalises_inside:  # a vector that nearly cancels can then point anywhere
            return np.full(len(answers), np.inf)
        growths = [stage.aggregation.growth(answers.degrees) for stage in self.network.model.stages]
        return np.asarray(self.radii.rounding * np.max(growths, axis=0))

    def _refusal(self, node: str, ask: Ask) -> ConstgnnError:
        if not self.network.obstacle:
            error = too_dear(f"node {node!r}", ask, self.smallest_epsilon(ask), ", or ask for best_effort")
            loose = self.graph.info.ball_may_be_loose
            return BudgetExceeded(f"{error}. {SHRINK}", error.smallest_epsilon) if loose else error
        way = "to certify its direction" if self.network.before_unit else "for its exact answer"
        return NotApproximable(
            f"node {node!r} needs more than max_queries = {ask.max_queries} {way}, "
            f"and {self.network.obstacle}"
        )
