"""A hash table of integers that keeps its past: a reader sees only the entries before its horizon.

One array holds it, which keeps calls into kernels cheap. The first quarter is an open-addressing index of
each key's newest entry. Entries follow: the key, the value, and the key's previous entry or 0. One thread
appends while any number read, with no lock.
"""

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.streams import mix
from constgnn_storage.jit import fence, kernel

_ENTRY = 3


class Cells:
    def __init__(self) -> None:
        self.array: Ints = np.zeros(4, np.int64)
        self.horizon = 0
        """Where the entries end, or 0 while there are none."""

    def put(self, keys: Ints, values: Ints) -> None:
        """A table that runs out of room is left to its readers, and its newest entries go into another."""
        size = len(self.array) // 4
        if 2 * (max(self.horizon - size, 0) // _ENTRY + len(keys)) > size:
            newest = self.array[:size][self.array[:size] > 0]
            size = 1 << (4 * (len(newest) + len(keys))).bit_length()
            old, self.array = self.array, np.zeros(4 * size, np.int64)
            self.horizon = _append(self.array, size, old[newest], old[newest + 1])
        self.horizon = _append(self.array, self.horizon, keys, values)


@kernel
def entry(cells: Ints, horizon: int, key: int) -> int:
    """The place of the key's value, or 0 if it had none before the horizon."""
    mask = len(cells) // 4 - 1
    place = np.int64(mix(np.uint64(key)) & np.uint64(mask))
    found: int = cells[place]
    while found and cells[found] != key:
        place = (place + 1) & mask
        found = cells[place]
    while found and found >= horizon:
        found = cells[found + 2]
    return found + 1 if found else 0


@kernel
def _append(cells: Ints, end: int, keys: Ints, values: Ints) -> int:
    mask = len(cells) // 4 - 1
    for i, key in enumerate(keys):
        place = np.int64(mix(np.uint64(key)) & np.uint64(mask))
        while cells[place] and cells[cells[place]] != key:
            place = (place + 1) & mask
        cells[end], cells[end + 1], cells[end + 2] = key, values[i], cells[place]
        fence()  # a reader that finds the entry must find it whole
        cells[place] = end
        end += _ENTRY
    return end
