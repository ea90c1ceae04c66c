"""Names for the array types that cross module boundaries, and allowances for their precision."""

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Ints32 = NDArray[np.int32]
Words = NDArray[np.uint64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

SAFE_SIDE = 1 + 1e-9
"""A bound that is worked out in float64 is multiplied by this, so that its own rounding cannot lower it."""
ROUNDING = 8 * float(np.finfo(np.float32).eps)
"""A generous share of a vector's length for what one float32 operation on it can lose."""
