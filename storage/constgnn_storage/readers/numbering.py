"""Numbering ids by first appearance.

One table lasts the whole load. pyarrow's `index_in` would hash every known id again for each batch, and a
dict takes several times the memory and slows down as it outgrows the cache.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Ints, Ints32, Words
from constgnn_storage.errors import TooLarge
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.jit import kernel, prefetch

_AHEAD = 8


class Numbering:
    def __init__(self, ids: pa.LargeStringArray | None = None) -> None:
        self._count = 0
        self._offsets: Ints = np.zeros(1, np.int64)
        self._text: Bytes = np.zeros(1, np.uint8)
        self._table: Ints32 = np.full(1, -1, np.int32)
        if ids is not None:
            self.add(ids)

    def __len__(self) -> int:
        return self._count

    def __contains__(self, node: object) -> bool:
        return bool(self.find(pa.array([node], pa.large_string()))[0] >= 0)

    def add(self, ids: pa.LargeStringArray) -> Ints32:
        offsets, text = _buffers(ids)
        most = self._count + len(ids)
        if most > MAX_NODES:
            raise TooLarge(f"a graph holds at most {MAX_NODES:,} nodes.")
        self._offsets = _with_room(self._offsets, most + 1)
        self._text = _with_room(self._text, self._offsets[self._count] + offsets[-1] - offsets[0])
        if 2 * most >= len(self._table):
            self._table = _table(
                _hashes(self._offsets[: self._count + 1], self._text), 2 << most.bit_length()
            )
        return self._number(offsets, text, True)

    def find(self, ids: pa.LargeStringArray) -> Ints32:
        """-1 for an id that was never added."""
        return self._number(*_buffers(ids), False)

    def ids(self) -> pa.LargeStringArray:
        offsets = self._offsets[: self._count + 1].copy()
        text = self._text[: offsets[-1]].copy()
        return pa.LargeStringArray.from_buffers(self._count, pa.py_buffer(offsets), pa.py_buffer(text))

    def _number(self, offsets: Ints, text: Bytes, add: bool) -> Ints32:
        known = self._table, self._offsets, self._text, self._count
        numbers, self._count = _look_up(*known, offsets, text, _hashes(offsets, text), add)
        return numbers


def _buffers(ids: pa.LargeStringArray) -> tuple[Ints, Bytes]:
    """Copies, since kernels are compiled anew for a read-only array."""
    _, offsets, text = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    return bounds - bounds[0], np.frombuffer(text or b"", np.uint8)[bounds[0] : bounds[-1]].copy()


def _with_room(array: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _hashes(offsets: Ints, text: Bytes) -> Words:
    """FNV-1a, mixed once more since the table goes by the low bits."""
    out = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(out)):
        hashed = np.uint64(0xCBF29CE484222325)
        for j in range(offsets[i], offsets[i + 1]):
            hashed = (hashed ^ np.uint64(text[j])) * np.uint64(0x100000001B3)
        hashed = (hashed ^ (hashed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        out[i] = hashed ^ (hashed >> np.uint64(32))
    return out


@kernel
def _table(hashes: Words, size: int) -> Ints32:
    table = np.full(size, -1, np.int32)
    for vertex in range(len(hashes)):
        place = np.int64(hashes[vertex] & np.uint64(size - 1))
        while table[place] >= 0:
            place = (place + 1) & (size - 1)
        table[place] = vertex
    return table


@kernel
def _look_up(
    table: Ints32,
    bounds: Ints,
    known: Bytes,
    count: int,
    offsets: Ints,
    text: Bytes,
    hashes: Words,
    add: bool,
) -> tuple[Ints32, int]:
    homes = (hashes & np.uint64(len(table) - 1)).astype(np.int64)
    out = np.empty(len(homes), np.int32)
    for i in range(len(homes)):
        if i + 3 * _AHEAD < len(homes):
            prefetch(table.ctypes.data + 4 * homes[i + 3 * _AHEAD])
            prefetch(bounds.ctypes.data + 8 * np.int64(table[homes[i + 2 * _AHEAD]]))
            prefetch(known.ctypes.data + bounds[table[homes[i + _AHEAD]]])
        place, start, size = homes[i], offsets[i], offsets[i + 1] - offsets[i]
        while table[place] >= 0:
            stored = bounds[table[place]]
            same = bounds[table[place] + 1] - stored == size
            for j in range(size):
                same = same and known[stored + j] == text[start + j]
            if same:
                break
            place = (place + 1) & (len(table) - 1)
        if add and table[place] < 0:
            for j in range(size):
                known[bounds[count] + j] = text[start + j]
            bounds[count + 1] = bounds[count] + size
            table[place] = count
            count += 1
        out[i] = table[place]
    return out, count
