"""Standard units for features of any scale, found from a fixed number of them."""

from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Doubles, Floats

_TYPICAL = 0.9
_OUTLIER = 10.0
_ISOLATED_SPREADS = 2.0
_OF_THE_USUAL, _OF_THE_WIDEST = 1e-6, 1e-15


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
        unit[unit < _noise(unit)] = 0
        # A column that is constant in the sample may vary elsewhere, so it gets the most cautious unit.
        unit = np.maximum(np.where(unit > 0, unit, unit.max() or 1.0), least_unit)
        standard = np.clip((rows - middle) / unit, -_OUTLIER, _OUTLIER)
        centre, spread = middle + standard.mean(axis=0) * unit, np.sqrt(standard.var(axis=0).sum()) or 1.0
        near = _ISOLATED_SPREADS * spread
        far = max(near, float(np.linalg.norm(centre / unit)))
        return Scaling(centre, unit, centre / unit / far * np.sqrt(1 - near / far), float(spread))


def _noise(units: Doubles) -> float:
    """A column that varies by less counts as constant, as the dead units of a text encoder should.

    Scaling it up would take weights so large that no bound could be worked out.
    """
    varying = np.sort(units[units > 0])
    return (
        max(_OF_THE_USUAL * varying[(len(varying) - 1) // 2], _OF_THE_WIDEST * varying[-1])
        if len(varying)
        else 0
    )


def _middle_and_unit(column: Doubles) -> tuple[float, float]:
    """The median, and a typical distance from it among the values that differ from it.

    A standard deviation would follow one outlier, and would blow up a 0/1 column that is rarely 1.
    """
    middle = float(np.sort(column)[len(column) // 2])
    distances = np.sort(np.abs(column[column != middle] - middle))
    return middle, float(distances[int(_TYPICAL * (len(distances) - 1))]) if len(distances) else 0.0
