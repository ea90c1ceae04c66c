"""How far a published message may drift: the index's policy. Proof: "Allowances" in
docs/design/proof-index.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.model.model import Model
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.degrees import ByDegree
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.total import Sum
from constgnn_models.sampler.radii import Gain
from constgnn_storage.arrays import SAFE_SIDE, Doubles, Ints

ALWAYS_PUBLISHES = 32
"""A node with no more neighbours than this publishes whenever its own edges change, which is cheap."""
MOST_DRIFT, _BLIND_DRIFT = 0.1, 1e-3


class Allowance(NamedTuple):
    """An index has one of these two settings, and the other is zero."""

    drift: float = 0.0
    """With a `Portion`, a share of each message's length. It adds to the message's own bound."""
    distances: tuple[float, ...] = ()
    """For the messages of each level. Together they keep every node within the tolerance."""

    def distance(self, level: int) -> float:
        return self.distances[level] if self.distances else 0.0


NONE = Allowance()


class Portion(NamedTuple):
    """How much of the drift the messages of one aggregation get. It decides the cost alone."""

    large: float
    small: float
    """For the nodes above `ALWAYS_PUBLISHES`, and for the others."""
    falls: bool
    """With the root of the degree. A sum grows with it, so the top hub would use up the whole tolerance."""

    def at(self, degrees: Ints) -> Doubles:
        fall = np.sqrt(ALWAYS_PUBLISHES / np.maximum(degrees, 1)) if self.falls else 1.0
        return np.where(degrees > ALWAYS_PUBLISHES, self.large * fall, self.small)


def portions(model: Model) -> dict[int, Portion]:
    """By aggregation. One whose messages change only with the features, which is seldom, has none.

    A message that depends on edges further away is moved more often, and by less. So it gets more, and some
    even at a small node, which would otherwise publish whenever a neighbour gained an edge.
    """
    hops, grows, found = [0], [False], {}
    for value, (step, inputs) in enumerate(model.steps, 1):
        far = max((hops[each] for each in inputs), default=0)
        if isinstance(step, Aggregation):
            if seen := max(far if step.program else hops[inputs[0]], step.scales_by_degree):
                found[value] = seen, grows[inputs[0]]
            far = max(far, seen + 1)
        levelled = isinstance(step, ByDegree | LayerNorm | Normalize)
        hops.append(far)
        grows.append(isinstance(step, Sum) or (any(grows[each] for each in inputs) and not levelled))
    most = max((seen for seen, _ in found.values()), default=0)
    return {
        value: Portion(large := 3.0 ** (seen - most), large / 7 * (seen > 1), falls)
        for value, (seen, falls) in found.items()
    }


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
    return float(f"{min(0.95 * drift, MOST_DRIFT):.2g}")  # the neighbours of one hub pass a limit together
