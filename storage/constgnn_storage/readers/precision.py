"""Naming the whole numbers that float32 cannot tell from their neighbours, such as codes and times."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.readers.table import Caution, first

_EXACT = 2**24
_LARGEST_INTEGER = 2.0**64
"""Every double is whole from 2^53 on. Past this one, none was ever an integer."""


def rounding_warning(values: NDArray[Any], place: Callable[[int], str]) -> list[Caution]:
    """Of the first such number, if there is one. `place` names the value at a position of `values.flat`."""
    if np.can_cast(values.dtype, np.float32) or not values.size:
        return []
    width = values.size // len(values)
    step = block_rows(width)
    for start in range(0, len(values), step):
        block = np.ravel(values[start : start + step])
        sizes = np.abs(block, dtype=np.float64)
        large = np.flatnonzero((sizes > _EXACT) & (sizes <= _LARGEST_INTEGER))
        given = block[large]
        stored = given.astype(np.float32)
        with np.errstate(invalid="ignore"):  # The largest integers round up, out of their type.
            at = first((given % 1 == 0) & (stored.astype(given.dtype) != given))
        if at is not None:
            return [
                Caution(
                    f"{place(start * width + int(large[at]))}: {int(given[at])} is stored as "
                    f"{int(stored[at])}, because float32 rounds whole numbers above {_EXACT:,}, so close "
                    "ones become equal. If their differences matter, subtract an offset or encode them first."
                )
            ]
    return []


def matrix_warning(matrix: Any, name: str) -> list[Caution]:
    """For features as a numpy array or a scipy sparse one."""
    if np.can_cast(matrix.dtype, np.float32):
        return []
    if isinstance(matrix, np.ndarray):
        return rounding_warning(matrix, lambda at: f"{name}, feature {at % matrix.shape[1]}")
    entries = matrix.tocoo()
    return rounding_warning(entries.data, lambda at: f"{name}, feature {entries.col[at]}")
