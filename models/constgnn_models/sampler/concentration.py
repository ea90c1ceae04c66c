"""Concentration bounds, as functions of numbers. Each names its section of docs/design/proof.md.

A failure probability d is passed as its `log_term`, ln(1/d), so that small shares cannot underflow.
"""

import math

import numpy as np

from constgnn_storage.arrays import Doubles
from constgnn_storage.jit import kernel

_REFINEMENTS = 8


def mean_constant(radius: float, log_term: float) -> float:
    """ "Bound 1": the mean of n draws from a ball errs by at most this over sqrt(n)."""
    return radius * (1 + math.sqrt(2 * log_term))


def neighbors_constant(
    radius: float, skew: float, sampling: Doubles, degree: float, log_term: float
) -> Doubles:
    """ "The layer below the last": `sampling` of `degree` neighbours each take r draws from a ball.

    The mean of their outputs then errs by at most K times this over sqrt(r). Their errors are independent,
    so only the share `skew` of each fails to cancel.
    """
    share, scatter = sampling / degree, np.sqrt(sampling) / degree
    return radius * (np.minimum(share, skew * share + scatter) + math.sqrt(2 * log_term) * scatter)


def draws_needed(constant: float, error: float) -> int:
    """The fewest draws n with constant / sqrt(n) <= error."""
    return max(1, math.ceil(min(constant / error, 1e100) ** 2))


@kernel
def empirical_error(radius: float, offset: float, variance: float, draws: int, log_term: float) -> float:
    """ "Bound 2": how far the mean of `draws` >= 2 vectors from a ball can be from its expectation.

    `offset` is the distance from that mean to the ball's centre, and `variance` the sample variance.
    """
    k = (math.log(3) + log_term) / draws
    error = 2 * radius
    for _ in range(_REFINEMENTS):
        reach = min(2 * radius, radius + offset + error)
        deviation = min(radius, reach * math.sqrt(k / 2) + math.sqrt(reach**2 * k / 2 + variance + error**2))
        error = min(error, reach * k / 3 + math.sqrt((reach * k / 3) ** 2 + 2 * k * deviation**2))
    return error


def first_useful_check(radius: float, error: float, log_term: float) -> int:
    """Even at zero variance Bound 2 gives about 2.4 R ln(3/d) / n, so checking much earlier is wasted.

    Any choice made before drawing is sound; this one affects only the cost.
    """
    return math.ceil(min(3 * radius * (math.log(3) + log_term) / error, 1e100))
