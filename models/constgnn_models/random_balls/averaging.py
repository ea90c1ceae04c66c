"""Average independent draws from [0, 1] until the mean is certified: "Stopping" in
docs/design/proof-balls.md.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.answers.refusals import too_dear
from constgnn_models.sampler.concentration import empirical_error
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

_GROWTH = 1.5
_BISECTIONS = 50
_MOST_DRAWS = 2.0**62


class Schedule(NamedTuple):
    """Fixed before any draw. A log term is ln(1/d), for the share d of delta that one bound has."""

    checks: list[int]
    early_log_term: float
    last_log_term: float


class Source(NamedTuple):
    """`draw(first, count)` gives one row for each of these draws."""

    draw: Callable[[int, int], Doubles]
    means: int
    """How many columns need a bound of their own."""
    least_queries: int
    most_queries: int
    """Of one draw."""
    block: int


class Average(NamedTuple):
    """With probability 1 - delta, every one of `values` is within `error_bound` of its expectation."""

    values: Doubles
    error_bound: float
    draws: int
    query_budget: int


def hoeffding_error(draws: int, log_term: float) -> float:
    return math.sqrt((math.log(2) + log_term) / (2 * draws))


@kernel
def chernoff_error(mean: float, draws: int, log_term: float) -> float:
    """How far `mean` is from the farthest p with draws * KL(mean, p) <= ln(2/d). Sharp near 0 and 1."""
    error = 0.0
    for start in (mean, 1 - mean):
        inside, outside = start, 1.0
        for _ in range(_BISECTIONS):
            p = (inside + outside) / 2
            divergence = start * math.log(start / p) if start > 0 else 0.0
            divergence += (1 - start) * math.log((1 - start) / (1 - p)) if p < 1 else np.inf
            if draws * divergence <= math.log(2) + log_term:
                inside = p
            else:
                outside = p
        error = max(error, outside - start)
    return error


def schedule(means: int, epsilon: float, delta: float) -> Schedule:
    """Hoeffding's count ends the series and has half of delta, or all if no earlier check could pass."""
    if epsilon <= 0:
        raise InvalidRequest(
            "this answer is an average over random draws and is never exact: epsilon must be above 0"
        )

    def needed(log_term: float) -> int:
        return max(1, math.ceil(min(hoeffding_error(1, log_term) / epsilon, _MOST_DRAWS**0.5) ** 2))

    whole = math.log(means) - math.log(delta)
    half = whole + math.log(2)
    # Even unanimous draws cannot pass much sooner. The choice affects only the cost.
    early, draws = [], max(2, math.ceil(min((half + 3) / epsilon, _MOST_DRAWS)))
    while draws < needed(whole):
        early.append(draws)
        draws = math.ceil(_GROWTH * draws)
    if not early:
        return Schedule([needed(whole)], math.inf, whole)
    return Schedule([*early, needed(half)], half + math.log(2 * len(early)), half)


def smallest_epsilon(means: int, delta: float, draws: int) -> float | None:
    """The least epsilon, rounded up to three digits, whose schedule ends within `draws`."""
    if draws < 1 or (epsilon := hoeffding_error(draws, math.log(2 * means) - math.log(delta))) >= 1:
        return None
    digits = 2 - math.floor(math.log10(epsilon))
    return round(math.floor(epsilon * 10.0**digits + 1) / 10.0**digits, digits)


def average(source: Source, meter: Meter, ask: Ask, reserved: int = 0) -> Average:
    """`meter` counts what `source` asks, and holds it to `ask.max_queries` less the `reserved` ones."""
    room = ask.max_queries - reserved
    plan = schedule(source.means, ask.epsilon, ask.delta)
    fitting = smallest_epsilon(source.means, ask.delta, room // source.most_queries)
    if ask.best_effort and fitting is not None and plan.checks[0] * source.most_queries > room:
        plan = schedule(source.means, fitting, ask.delta)
    result: Average | None = None
    done, total, squares = 0, np.zeros(1), np.zeros(1)
    for check in plan.checks:
        if check * source.least_queries > room:
            break
        while done < check and not meter.refused:
            rows = source.draw(done, min(source.block, check - done))
            done, total, squares = done + len(rows), total + rows.sum(axis=0), squares + (rows**2).sum(axis=0)
        if meter.refused:
            break
        bound = _bound(plan, done, total / done, squares)
        result = Average(total / done, bound, done, plan.checks[-1] * source.most_queries)
        if bound <= ask.epsilon:
            return result
    if ask.best_effort and result is not None:
        return result
    raise too_dear("the answer", ask, fitting)


def _bound(plan: Schedule, draws: int, means: Doubles, squares: Doubles) -> float:
    if draws == plan.checks[-1]:
        return min(1.0, hoeffding_error(draws, plan.last_log_term))
    variances = np.maximum(squares - draws * means**2, 0) / (draws - 1)
    log_term = plan.early_log_term
    return max(
        min(
            empirical_error(0.5, abs(mean - 0.5), variance, draws, log_term),
            chernoff_error(mean, draws, log_term),
        )
        for mean, variance in zip(means.tolist(), variances.tolist(), strict=True)
    )
