"""How far an index may drift, and what that does to an answer. Proof: docs/proof-index.md."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from constgnn_models.bounds.radii import Gain, Radii
from constgnn_storage.arrays import SAFE_SIDE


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


def residual_radii(radii: Radii, tolerance: float) -> Radii:
    """ "Residuals": each layer draws from a ball around zero, of radius tau_l + w_l E_{l-1}."""
    error, messages = 0.0, []
    for gain, tau in zip(radii.gains, allowances(radii.gains, tolerance), strict=True):
        messages.append((tau + gain.neighbor * error) * SAFE_SIDE)
        error = gain.slope * (gain.root * error + messages[-1])
    return replace(radii, messages=tuple(messages), last_centre=np.zeros_like(radii.last_centre))
