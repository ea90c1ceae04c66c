"""Telling whether the copies of a self-loop share one weight, from their number and their total alone.

Weights are float32 and totals float64, so the total of equal weights is exactly their number times a float32.
Where different weights add up to such a total, it is stored one float64 step higher, which no answer shows.
"""

from typing import Any

import numpy as np

from constgnn_storage.arrays import Bools, Doubles


def uneven(copies: Doubles | float, totals: Doubles | float) -> Bools:
    """Whether each loop's copies differ in weight."""
    return np.asarray(np.divide(totals, copies).astype(np.float32).astype(np.float64) * copies != totals)


def marked_uneven(copies: Doubles | float, totals: Doubles | float) -> Any:
    """The totals to store for loops whose copies differ in weight."""
    return np.where(uneven(copies, totals), totals, np.nextafter(totals, np.inf))
