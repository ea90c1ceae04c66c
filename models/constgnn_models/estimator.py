"""Certified embeddings for batches of nodes: plan, sample and gather, forward, certify."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from constgnn_models.answers import Ask, Embeddings
from constgnn_models.network import Network
from constgnn_models.plan import Plan, make_plan, smallest_epsilon
from constgnn_models.radii import radii
from constgnn_models.rounds import Rounds
from constgnn_storage.arrays import Ints, Words
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, InvalidRequest, UnknownNode
from constgnn_storage.graph import Graph
from constgnn_storage.meter import Meter

_GROUP_ROWS = 1 << 17
"""Nodes are answered together only while all that they could reach stays near this many hidden vectors."""
_DEFAULT = Ask()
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
        return make_plan(self.radii, self.graph.info.mean_threshold, epsilon, delta)

    def embed(
        self, nodes: Sequence[str], ask: Ask = _DEFAULT, seeds: int | Sequence[int] | None = None
    ) -> Embeddings:
        """`seeds` is one seed, or one for each node. Without it the graph's own is used."""
        count, keys = len(nodes), self._seeds(seeds, len(nodes))
        roots = self.graph.find(nodes)
        meter = Meter(self.graph, count, ask.max_queries)
        errors: dict[int, ConstgnnError] = {}
        known = (roots >= 0).nonzero()[0]
        if len(known) < count:
            name = self.graph.info.name
            for index in np.flatnonzero(roots < 0).tolist():
                errors[index] = UnknownNode(f"graph {name!r} has no node {nodes[index][:600]!r}")
            roots = roots[known]
        degrees = meter.degree(known, roots)

        plan = self.plan(ask.epsilon, ask.delta)
        budgets = [plan.budget] * count
        values = np.zeros((count, self.network.widths[-1]), np.float32)
        bounds, exact = np.zeros(count), np.zeros(count, np.bool_)
        for chosen, group in self._groups(plan, ask, degrees):
            at, part = known[group], Meter(self.graph, len(known[group]), ask.max_queries - 1)
            rounds = Rounds(self.network, self.radii, part, chosen, keys[at], roots[group], degrees[group])
            values[at], bounds[at], exact[at] = rounds.run(ask.epsilon)
            meter.counts[at] += part.counts
            for index in at[part.over].tolist():
                if not ask.best_effort or bounds[index] == np.inf:
                    errors[index] = self._refusal(nodes[index], ask)
            if chosen is not plan:
                for index in at.tolist():
                    budgets[index] = chosen.budget
        if errors:
            values[list(errors)], bounds[list(errors)], exact[list(errors)] = np.nan, np.inf, False
        return Embeddings(nodes, values, bounds, exact, meter.counts, budgets, keys, errors)

    def _seeds(self, seeds: int | Sequence[int] | None, count: int) -> Words:
        keys = np.empty(count, np.uint64)
        try:
            keys[:] = self.graph.info.seed if seeds is None else seeds
        except OverflowError:
            raise InvalidRequest("seed must be an integer from 0 to 2^64 - 1") from None
        return keys

    def _groups(self, plan: Plan, ask: Ask, degrees: Ints) -> Iterator[tuple[Plan, Ints | slice]]:
        """Which plan answers which nodes, in groups of bounded memory. Decided before any draw."""
        if len(degrees) == 1 and not ask.best_effort:
            yield plan, slice(None)
            return
        parts = [(plan, np.arange(len(degrees)))]
        if ask.best_effort:
            risky = np.array(
                [plan.first_round(degree) > ask.max_queries for degree in degrees.tolist()], bool
            )
            if risky.any() and (epsilon := self.smallest_epsilon(ask)) is not None:
                parts = [
                    (plan, np.flatnonzero(~risky)),
                    (self.plan(epsilon, ask.delta), np.flatnonzero(risky)),
                ]
        for chosen, members in parts:
            if len(members):
                rows = chosen.most_rows(degrees[members], self.graph.info.nodes)
                ends = np.cumsum(np.minimum(rows, _GROUP_ROWS)) // _GROUP_ROWS
                yield from ((chosen, group) for group in np.split(members, np.flatnonzero(np.diff(ends)) + 1))

    def smallest_epsilon(self, ask: Ask) -> float | None:
        return smallest_epsilon(self.radii, self.graph.info.mean_threshold, ask.delta, ask.max_queries)

    def _refusal(self, node: str, ask: Ask) -> BudgetExceeded:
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
