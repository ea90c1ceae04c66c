"""Sample sizes, fixed before any draw. "The plan and the budget" in docs/design/proof-gradients.md."""

import math

from constgnn_models.gradients.constants import Constants
from constgnn_models.sampler import concentration as bounds
from constgnn_models.sampler.plan import Check, Plan, series
from constgnn_storage.arrays import SAFE_SIDE
from constgnn_storage.graph.reads import WHOLE

_MEANT_AS_EXACT = 1e-30


def exact_plan(depth: int) -> Plan:
    return Plan(0.0, (WHOLE,) * depth, (Check(WHOLE, 0.0),))


def make_plan(constants: Constants, mean_threshold: int | None, epsilon: float, delta: float) -> Plan:
    scales = constants.scales
    if epsilon <= max(constants.rounding, _MEANT_AS_EXACT):
        return exact_plan(len(scales))
    exact = () if mean_threshold is None else (max(1, mean_threshold),)
    if not (sampling := scales[len(exact) :]):
        return Plan(epsilon, exact, (Check(WHOLE, 0.0),))
    share, log_term = epsilon / len(sampling) / SAFE_SIDE, math.log(len(sampling)) - math.log(delta)
    inner = [bounds.mean_constant(scale, log_term) for scale in sampling[:-1]]
    sizes = [bounds.draws_needed(constant, share) for constant in inner]
    inner_error = sum(constant / math.sqrt(size) for constant, size in zip(inner, sizes, strict=True))
    checks, last_error = series(sampling[-1], share, log_term)
    return Plan(epsilon, (*exact, *sizes, checks[0].draws), checks, last_error, None, inner_error)


def budget(plan: Plan) -> int | None:
    """The backward pass may read the first layer's inputs once more."""
    return plan.budget and 2 * plan.budget
