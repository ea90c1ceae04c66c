"""Certified embeddings for batches of nodes: plan, sample and gather, forward, certify."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from constgnn_models.answers import Ask, Embeddings, Pace, Postponed
from constgnn_models.bounds.plan import Plan, make_plan, smallest_epsilon
from constgnn_models.bounds.radii import radii
from constgnn_models.inference.ladder import Ladder
from constgnn_models.inference.network import Network
from constgnn_models.inference.rounds import Rounds
from constgnn_storage.arrays import Doubles, Ints, Words
from constgnn_storage.errors import (
    BudgetExceeded,
    ConstgnnError,
    InvalidRequest,
    NotApproximable,
    UnknownNode,
)
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter

_GROUP_ROWS = 1 << 17
"""Nodes are answered together only while all that they could reach stays near this many hidden vectors."""
_DEFAULT, _FREE = Ask(), Pace()
_FIRST = np.zeros(1, np.int64)
_radii = lru_cache(maxsize=64)(radii)


class Estimator:
    """One model on one version of one graph."""

    def __init__(self, graph: Graph, network: Network) -> None:
        info, width = graph.info, network.widths[0]
        if info.width != width:
            raise InvalidRequest(
                f"the model takes {width} features a node, but graph {info.name!r} has {info.width}"
            )
        self.graph, self.network = graph, network
        self.radii = _radii(network.model, network.gains, info.ball)

    def plan(self, epsilon: float, delta: float) -> Plan:
        """An exact plan for a model with no bound."""
        if self.network.obstacle:
            epsilon = 0
        if self.radii.negligible < epsilon <= self.radii.rounding:
            raise InvalidRequest(
                f"float32 rounding could reach {self.radii.rounding:.2g} here, more than epsilon, because "
                "the features lie far from zero for their spread: centre them, or ask for epsilon 0"
            )
        return make_plan(self.radii, self.graph.info.mean_threshold, float(epsilon), float(delta))

    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        pace: Pace = _FREE,
    ) -> Embeddings:
        """`seeds` is one seed, or one for each node. Without it the graph's own is used."""
        keys, roots = self._seeds(seeds, len(nodes)), self.graph.find(nodes)
        if len(nodes) != 1 or ask.best_effort or roots[0] < 0 or self.network.before_unit:
            return self._in_groups(nodes, ask, pace, keys, roots)
        # A lone node is a batch with nothing to split or merge.
        plan, meter = (
            self.plan(ask.distance, ask.delta),
            Meter(self.graph, 1, min(ask.max_queries, pace.most_queries)),
        )
        degrees = meter.degree(_FIRST, roots)
        estimates = Rounds(self.network, self.radii, meter, plan, keys, roots, degrees).run(ask.distance)
        answer = Embeddings(nodes, *estimates, degrees, meter.counts, [plan.budget], keys, {})
        if meter.refused:
            self._stopped(answer, 0, ask, pace)
        return answer

    def rounding(self, answers: Embeddings) -> Doubles:
        """A generous estimate of each answer's float32 rounding."""
        if answers.rounding is not None:
            return answers.rounding
        if self.network.model.aggregator == "symmetric":  # a sum of d neighbours can be sqrt(d) means long
            return np.asarray(self.radii.rounding * np.sqrt(1 + answers.degrees))
        return np.full(len(answers), self.radii.rounding)

    def _in_groups(self, nodes: Sequence[str], ask: Ask, pace: Pace, keys: Words, roots: Ints) -> Embeddings:
        count, plan = len(nodes), self.plan(ask.distance, ask.delta)
        meter, known = Meter(self.graph, count), np.flatnonzero(roots >= 0)
        columns = (
            np.empty((count, self.network.widths[-1]), np.float32),
            np.empty(count),
            np.empty(count, bool),
        )
        out = Embeddings(
            nodes, *columns, np.zeros(count, np.int64), meter.counts, [plan.budget] * count, keys, {}
        )
        for index in np.flatnonzero(roots < 0).tolist():
            _fail(
                out, index, UnknownNode(f"graph {self.graph.info.name!r} has no node {nodes[index][:600]!r}")
            )
        out.degrees[known] = meter.degree(known, roots[known])
        if self.network.before_unit:
            inner = Estimator(self.graph, self.network.before_unit)
            return replace(out, rounding=self._fill_units(inner, out, known, roots, ask, pace))
        self._fill(out, known, roots, ask, pace)
        return out

    def _fill(self, out: Embeddings, members: Ints, roots: Ints, ask: Ask, pace: Pace) -> None:
        """Answer these entries of `out`. What they have spent so far counts against their cap."""
        plan = self.plan(ask.distance, ask.delta)
        for chosen, group in self._groups(plan, ask, out.degrees[members]):
            pace.checkpoint()
            at, part = members[group], Meter(self.graph, len(group), min(ask.max_queries, pace.most_queries))
            part.counts[:] = out.counts[at]
            rounds = Rounds(self.network, self.radii, part, chosen, out.seeds[at], roots[at], out.degrees[at])
            out.values[at], out.bounds[at], out.exact[at] = rounds.run(ask.distance)
            out.counts[at] = part.counts
            for index in at[part.over].tolist():
                self._stopped(out, index, ask, pace)
            for index in () if chosen is plan else at.tolist():
                out.budgets[index] = chosen.budget

    def _fill_units(
        self, inner: "Estimator", out: Embeddings, members: Ints, roots: Ints, ask: Ask, pace: Pace
    ) -> Doubles:
        """Estimate the vectors that enter the normalisation ever more tightly, until each is long enough.

        Returns each unit vector's rounding.
        """
        ladder, rungs = Ladder(self.network.model, inner.radii, ask), np.zeros(len(out), np.int64)
        raw = replace(
            out, values=out.values.copy(), bounds=out.bounds.copy(), exact=out.exact.copy(), errors={}
        )
        out.bounds[members], rounding = np.inf, np.zeros(len(out))
        while len(members):
            rung = int(rungs[members].min())
            at, members = members[rungs[members] == rung], members[rungs[members] > rung]
            inner._fill(raw, at, roots, ladder.ask(rung), pace)
            stopped = np.isinf(raw.bounds[at])
            for index in at[stopped].tolist():
                self._stopped(out, index, ask, pace)
            at = at[~stopped]
            rounding[at], lost = ladder.rounding(raw.values[at]), raw.exact[at] & ladder.lost(raw.values[at])
            for index in at[lost].tolist():
                _fail(out, index, _lost_direction(out.nodes[index]))
            at = at[~lost]
            out.values[at], out.bounds[at] = ladder.certify(raw.values[at], raw.bounds[at], raw.exact[at])
            out.exact[at] = raw.exact[at]
            at = at[out.bounds[at] > ask.distance]
            rungs[at] = ladder.next_rungs(rung, raw.values[at], raw.bounds[at])
            members = np.append(members, at)
        return rounding

    def _seeds(self, seeds: int | Sequence[int] | None, count: int) -> Words:
        keys = np.empty(count, np.uint64)
        try:
            keys[:] = self.graph.info.seed if seeds is None else seeds
        except OverflowError:
            raise InvalidRequest("seed must be an integer from 0 to 2^64 - 1") from None
        return keys

    def _groups(self, plan: Plan, ask: Ask, degrees: Ints) -> Iterator[tuple[Plan, Ints]]:
        """Which plan answers which nodes, in groups of bounded memory. Decided before any draw."""
        parts = [(plan, np.arange(len(degrees)))]
        if ask.best_effort:
            risky = np.array(
                [plan.first_round(degree) > ask.max_queries for degree in degrees.tolist()], bool
            )
            if risky.any() and (epsilon := self.smallest_epsilon(ask)) is not None:
                parts = [
                    (plan, np.flatnonzero(~risky)),
                    (self.plan(epsilon / ask.gain, ask.delta), np.flatnonzero(risky)),
                ]
        for chosen, members in parts:
            short = degrees[members] <= chosen.checks[0].draws
            for alike in filter(len, (members[short], members[~short])):
                rows = chosen.most_rows(degrees[alike], self.graph.info.nodes)
                ends = np.cumsum(np.minimum(rows, _GROUP_ROWS)) // _GROUP_ROWS
                yield from ((chosen, group) for group in np.split(alike, np.flatnonzero(np.diff(ends)) + 1))

    def smallest_epsilon(self, ask: Ask) -> float | None:
        if self.network.obstacle:
            return None
        return smallest_epsilon(
            self.radii, self.graph.info.mean_threshold, ask.delta, ask.max_queries, ask.gain
        )

    def _stopped(self, answers: Embeddings, index: int, ask: Ask, pace: Pace) -> None:
        """Settle an answer that the meter cut short."""
        if pace.most_queries < ask.max_queries:
            _fail(answers, index, Postponed(f"it needs more than {pace.most_queries} queries"))
        elif not ask.best_effort or answers.bounds[index] == np.inf:
            _fail(answers, index, self._refusal(answers.nodes[index], ask))

    def _refusal(self, node: str, ask: Ask) -> ConstgnnError:
        if self.network.obstacle:
            way = "to certify its direction" if self.network.before_unit else "for its exact answer"
            return NotApproximable(
                f"node {node!r} needs more than max_queries = {ask.max_queries} {way}, "
                f"and {self.network.obstacle}"
            )
        epsilon = self.smallest_epsilon(ask)
        advice = (
            "no epsilon is sure to fit so few"
            if epsilon is None
            else f"the smallest epsilon that is sure to fit is {epsilon:g}, or ask for best_effort"
        )
        return BudgetExceeded(
            f"node {node!r} needs more than max_queries = {ask.max_queries} "
            f"at epsilon {ask.epsilon:g}: {advice}",
            epsilon,
        )


def _lost_direction(node: str) -> ConstgnnError:
    return NotApproximable(
        f"the vector that is normalised at node {node!r} is so short that float32 rounding could turn it by "
        "more than epsilon: centre the features if they lie far from zero, or ask for epsilon 0"
    )


def _fail(answers: Embeddings, index: int, error: ConstgnnError) -> None:
    answers.errors[index] = error
    answers.values[index], answers.bounds[index], answers.exact[index] = np.nan, np.inf, False
