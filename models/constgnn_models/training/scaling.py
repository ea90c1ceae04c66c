"""Standard units for features of any scale, found from a fixed number of them."""

from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bools, Doubles, Floats

_TYPICAL = 0.9
_OUTLIER = 10.0
_ISOLATED_SPREADS = 2.0
_OF_THE_USUAL, _OF_THE_WIDEST, _OF_ONE = 1e-6, 1e-15, 1e-5
_JITTER = 2.0**-22
"""A few steps of float32, as a share of the number."""
_FAR = 2.0**12


class Scaling(NamedTuple):
    """A row x is learnt from as (x - centre) / unit."""

    centre: Doubles
    unit: Doubles
    damping: Doubles
    """A neighbour mean m, in standard units, is read as m - (m . damping) damping.

    An isolated node's mean is zero in raw units, which may be thousands of spreads from all real means.
    Damping that one direction brings it near them. Otherwise such a node would get a huge embedding, and
    every answer would pay for it, since the radii must hold it.
    """
    spread: float
    """The root mean square length of a row in standard units."""

    @staticmethod
    def fit(rows: Floats, least_unit: float = 0.0) -> "Scaling":
        middle, unit = np.array([_middle_and_unit(column.astype(np.float64)) for column in rows.T]).T
        unit[_dead(middle, unit)] = 0
        # A column that is constant in the sample may vary elsewhere, so it gets the most cautious unit. If it
        # is huge, that also keeps it from cancelling against the bias.
        cautious = np.maximum(unit.max() or 1.0, np.abs(middle))
        unit = np.maximum(np.where(unit > 0, unit, cautious), least_unit)
        standard = np.clip((rows - middle) / unit, -_OUTLIER, _OUTLIER)
        centre, spread = middle + standard.mean(axis=0) * unit, np.sqrt(standard.var(axis=0).sum()) or 1.0
        near = _ISOLATED_SPREADS * spread
        far = max(near, float(np.linalg.norm(centre / unit)))
        return Scaling(centre, unit, centre / unit / far * np.sqrt(1 - near / far), float(spread))

    @property
    def needs_float64(self) -> bool:
        """Whether a column lies so far from zero, for its spread, that float32 cannot fold the shift."""
        return bool((np.abs(self.centre) > _FAR * self.unit).any())


def _dead(middles: Doubles, units: Doubles) -> Bools:
    """The columns that vary so little that they count as constant, like the dead units of a text encoder.

    Scaling one up would take weights so large that no bound could be worked out. However many they are, they
    do not set the standard: the widest column does, unless it is wider than 1, as a price or a time may be.
    """
    widest = units.max()
    dead = units <= max(_OF_ONE * min(widest, 1), _OF_THE_WIDEST * widest)
    dead |= (units <= _JITTER * np.abs(middles)) & (units < min(widest, 1) / 16)
    others = np.sort(units[~dead])
    return np.asarray(
        dead | (units < _OF_THE_USUAL * others[(len(others) - 1) // 2]) if len(others) else dead
    )


def _middle_and_unit(column: Doubles) -> tuple[float, float]:
    """The median, and a typical distance from it among the values that differ from it.

    A standard deviation would follow one outlier, and would blow up a 0/1 column that is rarely 1.
    """
    middle = float(np.sort(column)[len(column) // 2])
    distances = np.sort(np.abs(column[column != middle] - middle))
    return middle, float(distances[int(_TYPICAL * (len(distances) - 1))]) if len(distances) else 0.0
