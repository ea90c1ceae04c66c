"""How far a published message may drift: the index's policy. Proof: "Allowances" in docs/proof-index.md."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.sampler.radii import Gain
from constgnn_storage.arrays import SAFE_SIDE, Doubles, Ints

ALWAYS_PUBLISHES = 32
"""A node with no more neighbours than this gets no `drift`. It is cheap to publish, and there are many."""
_MOST_DRIFT, _BLIND_DRIFT = 0.1, 1e-3


class Allowance(NamedTuple):
    """An index has one of these two settings, and the other is zero."""

    drift: float = 0.0
    """A share of each message's length. It becomes part of the message's bound, so each row has its own."""
    distances: tuple[float, ...] = ()
    """For the messages of each level. Together they keep every node within the tolerance."""

    def shares(self, degrees: Ints) -> Doubles:
        return np.asarray(self.drift * (degrees > ALWAYS_PUBLISHES))

    def distance(self, level: int) -> float:
        return self.distances[level] if self.distances else 0.0


NONE = Allowance()


def distances(gains: Sequence[Gain], tolerance: float) -> tuple[float, ...]:
    """tau_1 to tau_L. The first layer gets none, and each of the others an equal share of the tolerance."""
    taus = [0.0]
    for at in range(1, len(gains)):
        later = math.prod(gain.slope * (gain.root + gain.neighbor) for gain in gains[at + 1 :])
        taus.append(tolerance / (len(gains) - 1) / max(gains[at].slope * later, 1e-30) / SAFE_SIDE)
    return tuple(taus)


def drift_for(tolerance: float, norm: float, cost: float) -> float:
    """`cost` is the tolerance that a unit of drift takes. On a graph with no hubs yet, this is a guess."""
    if not tolerance:
        return 0.0
    drift = tolerance / cost if cost else tolerance / norm / 10 if norm else _BLIND_DRIFT
    return float(f"{min(drift, _MOST_DRIFT):.2g}")
