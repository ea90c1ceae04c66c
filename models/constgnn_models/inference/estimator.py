"""Certified embeddings. A request flows one way: find the nodes, answer them, refuse those cut short."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.radii import SHRINK, SPARE
from constgnn_models.inference import groups, ladder
from constgnn_models.inference.planner import Planner
from constgnn_models.inference.precision import own_up, unsure
from constgnn_models.inference.wired import WiredEstimator
from constgnn_models.refusals import checked_seeds, too_dear
from constgnn_models.steps.step import lengths
from constgnn_storage.arrays import ROUNDING, Doubles
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, NotApproximable

_DEFAULT, _FREE = Ask(), Limits()
_OF_A_LENGTH, _OF_A_PROBABILITY = 1e-3, 0.05
"""An exact answer whose rounding could pass this share of it is worked out again, whatever epsilon is."""
_FAR_OFF = 1.0


class Estimator(Planner):
    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        """`seeds` is one seed, or one for each node. Without it the graph's own is used."""
        if self.network.normalises_inside:  # it is exact anyway, and no ball tells how far it could turn
            return self._precise.embed(nodes, ask, seeds, limits)
        keys = checked_seeds(self.graph.info.default_seed if seeds is None else seeds, len(nodes))
        answers = self._answer(groups.Request(nodes, self.graph.find(nodes), keys, ask, limits))
        return self._sharpened(answers, ask, limits)

    @property
    def _precise(self) -> WiredEstimator:
        return WiredEstimator(self.graph, self.network.wired)

    def _sharpened(self, answers: Answers, ask: Ask, limits: Limits) -> Answers:
        """Those that float32 may have spoilt are worked out again in float64."""
        if not (places := self._spoilt(answers, ask)):
            return answers
        for place in places:
            answers.budgets[place] = None
        before = self.rounding(answers)
        out = self._precise.redo(replace(answers, rounding=before.copy()), places, ask, limits)
        if not ask.epsilon:  # where float64 costs too much, float32 will do unless it may be far off
            assert out.rounding is not None
            unchanged = [place for place in places if out.rounding[place] == before[place]]
            own_up(out, unchanged, replace(ask, epsilon=_FAR_OFF))
        return out

    def _spoilt(self, answers: Answers, ask: Ask) -> list[int]:
        likely = (rounding := self.rounding(answers)) * (self.radii.likely / (self.radii.rounding or 1))
        if self.network.before_unit:  # a sample's bound counts rounding, and a lost direction has no margin
            likely = np.where(rounding < 0.5, likely, rounding) * answers.exact.astype(float)
        spoilt = unsure(answers, 2 * likely, ask) & (likely > SPARE * ask.distance)
        read = answers.exact if answers.row_versions is None else answers.exact & (answers.row_versions < 0)
        if read.any():
            spoilt |= read & (likely > _OF_A_LENGTH * lengths(answers.values))
            spoilt |= read & ask.has_head & (likely * ask.gain > _OF_A_PROBABILITY)
        return list(np.flatnonzero(spoilt).tolist())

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
        """A generous estimate of each answer's rounding."""
        if answers.rounding is not None:
            return answers.rounding + ROUNDING * lengths(answers.values)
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
