"""Sample sizes and shares of epsilon and delta, fixed before any draw. "The plan" in docs/design/proof.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from constgnn_models.sampler import concentration as bounds
from constgnn_models.sampler.radii import Radii
from constgnn_storage.arrays import SAFE_SIDE, Doubles, Ints
from constgnn_storage.graph.reads import WHOLE

_FIRST_CHECK = 64
_GROWTH = 1.5
_OWN_SHARE = 0.25


class Check(NamedTuple):
    """After this many draws at the last layer, Bound 2 is tried with this share of delta."""

    draws: int
    log_term: float


@dataclass(frozen=True)
class SecondLast:
    """How layer L-1 samples. Its constants include every gain on the way to the output."""

    own_draws: int
    """For the node asked for, if it has more neighbours than the first check draws."""
    draws: int
    """For such a node's neighbours."""
    error: float
    """The error of those two together."""
    allowance: float
    """For a node with fewer neighbours: the last layer is exact, and leaves its share of epsilon here."""
    radius: float
    skew: float
    log_term: float

    def constant(self, sampling: Doubles, degree: int) -> Doubles:
        return bounds.neighbors_constant(self.radius, self.skew, sampling, degree, self.log_term)

    def most_draws(self, degree: int) -> int:
        """The largest size that `fit` can choose for a list of this length."""
        if not degree:
            return 1
        return bounds.draws_needed(self.constant(np.array([float(degree)]), degree)[0], self.allowance)

    def fit(self, degrees: Ints, degree: int) -> tuple[int, float]:
        """The fewest draws, and their error, for neighbours of these degrees in a list that is read whole."""
        longest_whole = np.append(np.sort(degrees)[::-1], 1)
        constants = self.constant(np.arange(len(longest_whole), dtype=np.float64), max(degree, 1))
        draws = max(1, int(np.maximum(np.ceil((constants / self.allowance) ** 2), longest_whole).min()))
        return draws, constants[np.count_nonzero(degrees > draws)] / math.sqrt(draws)


@dataclass(frozen=True)
class Plan:
    epsilon: float
    """Zero for an exact plan."""
    slots: tuple[int, ...]
    """The most slots that each of layers 1 to L touches in one list, in its first round."""
    checks: tuple[Check, ...]
    last_error: float = 0.0
    """Bound 1 at the final check."""
    second_last: SecondLast | None = None
    """None where layer L-1 is exact."""
    deep_error: float = 0.0
    """The error of all layers under L-1."""
    on_residuals: bool = False
    """Whether it was made for the radii of an index."""

    @cached_property
    def budget(self) -> int | None:
        """The most queries that an answer can make on any graph with the same feature ball."""
        if not self.epsilon:
            return None
        first, last = self.checks[0].draws, self.checks[-1].draws
        if first == WHOLE:
            return self.first_round(WHOLE)
        discarded = self.checks[-2].draws if len(self.checks) > 1 else 0
        # A short list's cost, degree * most_draws(degree), is largest at its end but for rounding up.
        return max(self.first_round(first, margin=1), self._long(last + discarded))

    def first_round(self, degree: int, margin: int = 0) -> int:
        """The most queries that the first round can make for a node of this degree."""
        if degree > self.checks[0].draws:
            return self._long(self.checks[0].draws)
        if self.second_last is None:
            return self._cost(min(degree, self.slots[-1]))
        return self._cost(degree, degree, self.second_last.most_draws(degree) + margin)

    def most_rows(self, degrees: Ints, nodes: int) -> Doubles:
        """About the most vectors that an answer holds at once, for nodes of these degrees."""
        rows = 1.0 + np.minimum(degrees, min(self.checks[-1].draws, WHOLE))
        for size in self.slots[1:-1]:
            rows = np.minimum(rows * (1.0 + min(size, nodes)), 2.0**62)
        return rows

    def _long(self, slots: int) -> int:
        return self._cost(slots, self.second_last.own_draws if self.second_last else None)

    def _cost(self, slots: int, own: int | None = None, others: int | None = None) -> int:
        """Q_l = 1 + Q_{l-1} + s_l (1 + Q_{l-1}). At layer L-1 the node and the others may differ in s."""
        if len(self.slots) == 1:
            return 2 + 2 * slots
        under = 1
        for touched in self.slots[:-2]:
            under = 1 + under + touched * (1 + under)
        own_cost, other_cost = (
            1 + under + (self.slots[-2] if size is None else size) * (1 + under) for size in (own, others)
        )
        return 1 + own_cost + slots * (1 + other_cost)


@lru_cache(maxsize=1024)
def make_plan(radii: Radii, mean_threshold: int | None, epsilon: float, delta: float) -> Plan:
    depth = len(radii.gains)
    exact = () if mean_threshold is None else (max(1, mean_threshold),)
    if epsilon <= radii.rounding:
        return Plan(0.0, exact + (WHOLE,) * (depth - len(exact)), (Check(WHOLE, 0.0),))
    if depth == len(exact):
        return Plan(epsilon, exact, (Check(WHOLE, 0.0),))

    share = epsilon / (depth - len(exact)) / SAFE_SIDE
    log_term = math.log(depth - len(exact)) - math.log(delta)
    checks, last_error = series(radii.gains[-1].slope * radii.messages[-1], share, log_term)
    slots, deep_error = list(exact), 0.0
    for index in range(len(exact), depth - 2):
        later = math.prod(gain.slope * (gain.root + gain.neighbor) for gain in radii.gains[index + 1 :])
        constant = bounds.mean_constant(later * radii.gains[index].slope * radii.messages[index], log_term)
        slots.append(bounds.draws_needed(constant, share))
        deep_error += constant / math.sqrt(slots[-1])
    below = _second_last(radii, checks[0].draws, share, log_term) if depth - len(exact) > 1 else None
    slots += [below.draws] if below else []
    return Plan(epsilon, (*slots, checks[0].draws), checks, last_error, below, deep_error)


@lru_cache(maxsize=256)
def smallest_epsilon(
    radii: Radii, mean_threshold: int | None, delta: float, queries: int, gain: float = 1.0
) -> float | None:
    plan = partial(make_plan.__wrapped__, radii, mean_threshold)
    return smallest_fitting(lambda epsilon: plan(epsilon / gain, delta).budget, queries)


def smallest_fitting(budget_at: Callable[[float], int | None], queries: int) -> float | None:
    """The smallest epsilon of three digits whose budget is at most `queries`. None if there is none."""

    def epsilon(step: int) -> float:
        exponent, digits = divmod(step, 900)
        return float(f"{100 + digits}e{exponent}")

    def fits(step: int) -> bool:
        budget = budget_at(epsilon(step))
        return budget is not None and budget <= queries

    low, high = -60 * 900, 60 * 900
    if not fits(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return epsilon(high)


def series(radius: float, error: float, log_term: float) -> tuple[tuple[Check, ...], float]:
    """Half of the layer's delta goes to Bound 1 at the end, and 1 / ((j+1)(j+2)) of the rest to check j."""
    half = log_term + math.log(2)
    constant = bounds.mean_constant(radius, half)
    last = max(2, bounds.draws_needed(constant, error))
    draws = [min(last, max(_FIRST_CHECK, bounds.first_useful_check(radius, error, half + math.log(2))))]
    while draws[-1] < last:
        draws.append(min(last, math.ceil(draws[-1] * _GROWTH)))
    checks = tuple(Check(n, half + math.log((j + 1) * (j + 2))) for j, n in enumerate(draws))
    return checks, constant / math.sqrt(last)


def _second_last(radii: Radii, first_check: int, share: float, log_term: float) -> SecondLast:
    last = radii.gains[-1]
    reach = last.slope * radii.gains[-2].slope * radii.messages[-2]
    degree = first_check + 1
    own_gain = last.neighbor / (degree + 1) if radii.includes_self else last.root
    own = bounds.mean_constant(own_gain * reach, log_term)
    radius, skew = last.neighbor * reach, radii.gains[-2].skew
    others = bounds.neighbors_constant(radius, skew, np.array([float(degree)]), degree, log_term)[0]
    draws = bounds.draws_needed(others, (1 - _OWN_SHARE) * share)
    own_draws = max(draws, bounds.draws_needed(own, _OWN_SHARE * share))
    error = own / math.sqrt(own_draws) + others / math.sqrt(draws)
    return SecondLast(own_draws, draws, error, 2 * share, radius, skew, log_term)
