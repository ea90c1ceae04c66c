"""How far an index may drift, and what that does to an answer. Proof: docs/proof-index.md."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from constgnn_models.bounds.plan import Plan, make_plan, smallest_fitting
from constgnn_models.bounds.radii import Gain, Radii
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE

_FIRST_LAYER = 1
"""A row gives the first layer exactly. It is planned as a mean kept above this degree, which costs more."""


def allowances(gains: Sequence[Gain], tolerance: float) -> list[float]:
    """ "One row": tau_1 to tau_L, the drift allowed in each layer's messages.

    The first layer gets none, and each of the others an equal share of the tolerance.
    """
    taus = [0.0]
    for at in range(1, len(gains)):
        later = math.prod(gain.slope * (gain.root + gain.neighbor) for gain in gains[at + 1 :])
        taus.append(tolerance / (len(gains) - 1) / max(gains[at].slope * later, 1e-30) / SAFE_SIDE)
    return taus


def row_error(layers: int, tolerance: float) -> float:
    """ "One row": the bound on an answer. A model of one layer has no message that may drift."""
    return tolerance if layers > 1 else 0.0


@lru_cache(maxsize=64)
def residual_radii(radii: Radii, tolerance: float) -> Radii:
    """ "Residuals": each layer draws from a ball around zero, of radius tau_l + w_l E_{l-1}."""
    error, messages = 0.0, []
    for gain, tau in zip(radii.gains, allowances(radii.gains, tolerance), strict=True):
        messages.append((tau + gain.neighbor * error) * SAFE_SIDE)
        error = gain.slope * (gain.root * error + messages[-1])
    return replace(radii, messages=tuple(messages), last_centre=np.zeros_like(radii.last_centre))


def residuals_help(radii: Radii, tolerance: float) -> bool:
    """Not at tolerance 0, which leaves none, nor where cancelling a stale message could round by too much."""
    return 0 < ROUNDING * len(radii.gains) * tolerance <= radii.rounding


@lru_cache(maxsize=1024)
def indexed_plan(
    radii: Radii, mean_threshold: int | None, tolerance: float, epsilon: float, delta: float
) -> Plan:
    """ "Residuals": the plan on residuals, unless the graph alone has the smaller budget."""
    plain = make_plan(radii, mean_threshold, epsilon, delta)
    if plain.budget is None or not residuals_help(radii, tolerance):
        return plain
    residual = replace(
        make_plan(residual_radii(radii, tolerance), _FIRST_LAYER, epsilon, delta), on_residuals=True
    )
    return min(residual, plain, key=lambda plan: plan.budget or 0)


@lru_cache(maxsize=256)
def smallest_indexed_epsilon(
    radii: Radii, mean_threshold: int | None, tolerance: float, delta: float, queries: int, gain: float
) -> float | None:
    def budget(epsilon: float) -> int | None:
        plan = partial(indexed_plan.__wrapped__, radii, mean_threshold, tolerance)
        return 1 if epsilon / gain >= tolerance else plan(epsilon / gain, delta).budget

    return smallest_fitting(budget, queries)
