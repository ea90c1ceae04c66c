"""Memory-mapped `.npy` arrays."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.files import file_format, reading


def read_matrix(path: Path) -> NDArray[Any]:
    """A read-only map of a 2-D array of real numbers. Nothing is ever unpickled."""
    if file_format(path) != "npy":
        raise InvalidRequest(f"{path}: expected a .npy file, as numpy.save writes it.")
    with reading(path):
        try:
            matrix: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
            raise InvalidRequest(
                f"{path}: truncated, corrupt, or not a .npy array of numbers ({error})."
            ) from error
    if matrix.dtype.kind not in "biuf":
        raise InvalidRequest(f"{path}: holds {matrix.dtype} values; expected real numbers.")
    if matrix.ndim != 2:
        raise InvalidRequest(f"{path}: has shape {matrix.shape}; expected a 2-D array.")
    return matrix
