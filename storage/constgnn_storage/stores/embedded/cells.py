"""A hash table of integers that keeps its past: a reader sees only the entries before its horizon.

One array holds it, which keeps calls into kernels cheap. The first quarter is an open-addressing index of
each key's newest entry. Entries follow: the key, the value, and the key's previous entry or 0. One thread
appends while any number read, with no lock.
"""

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.streams import mix
from constgnn_storage.jit import fence, kernel, prefetch

_ENTRY = 3
_COPIES_FOR_A_KEY = 5
_AHEAD = 16


class Cells:
    def __init__(self) -> None:
        self.array: Ints = np.zeros(4, np.int64)
        self.horizon = 0
        """Where the entries end, or 0 while there are none."""
        self._next: Ints = np.empty(0, np.int64)
        self._next_end = self._copied = 0

    def put(self, keys: Ints, values: Ints) -> None:
        """A table that is half full is copied into a larger one, a little at each call, so that none pauses.

        It is then left to its readers.
        """
        size = len(self.array) // 4
        end = self.horizon or size
        if 2 * (entries := (end - size) // _ENTRY + len(keys)) > size:
            if 2 * entries > len(self._next) // 4:
                self._next_end, self._copied = 1 << (4 * entries).bit_length(), size
                self._next = np.zeros(4 * self._next_end, np.int64)
            pace = end if 4 * entries > 3 * size else _ENTRY * _COPIES_FOR_A_KEY * len(keys)
            part = self.array[self._copied : min(self._copied + pace, end)]
            self._next_end = _append(
                self._next, self._next_end, part[::_ENTRY].copy(), part[1::_ENTRY].copy()
            )
            self._copied += len(part)
            if self._copied == end:
                self.array, self.horizon, self._next = self._next, self._next_end, np.empty(0, np.int64)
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
        if i + _AHEAD < len(keys):
            prefetch(cells.ctypes.data + 8 * np.int64(mix(np.uint64(keys[i + _AHEAD])) & np.uint64(mask)))
            near = np.int64(mix(np.uint64(keys[i + _AHEAD // 2])) & np.uint64(mask))
            prefetch(cells.ctypes.data + 8 * cells[near])
        place = np.int64(mix(np.uint64(key)) & np.uint64(mask))
        while cells[place] and cells[cells[place]] != key:
            place = (place + 1) & mask
        cells[end], cells[end + 1], cells[end + 2] = key, values[i], cells[place]
        fence()  # a reader that finds the entry must find it whole
        cells[place] = end
        end += _ENTRY
    return end
