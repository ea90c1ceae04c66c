"""Id to vertex: an open-addressing table, at most half full.

Its hash is far quicker than `hash_ids`. Each table has a secret key, so nobody can choose ids that collide.
"""

from collections.abc import Sequence

import numpy as np

from constgnn_storage.arrays import Bytes, Ints, Ints32
from constgnn_storage.graph.streams import mix
from constgnn_storage.jit import borrowing_kernel, kernel, prefetch

_NEVER_IN_UTF8 = 0xFF
_KEY = 2
"""The table's last entries hold its key."""


def build(offsets: Ints, text: Bytes) -> Ints32:
    table = np.full((1 << (2 * len(offsets) - 2).bit_length()) + _KEY, -1, np.int32)
    table[-_KEY:] = np.random.default_rng().integers(-(2**31), 2**31, _KEY)
    _fill(table, offsets, text)
    return table


def joined(ids: Sequence[str]) -> tuple[bytes, int]:
    """The ids end to end, and a byte that parts them.

    A lone surrogate is in no stored id. Passing it through makes it an unknown node, not a crash.
    """
    if (text := "\0".join(ids)).count("\0") < len(ids):
        return text.encode("utf-8", "surrogatepass"), 0
    return bytes([_NEVER_IN_UTF8]).join(node.encode("utf-8", "surrogatepass") for node in ids), _NEVER_IN_UTF8


@borrowing_kernel
def _home(table: Ints32, text: bytes | Bytes, start: int, end: int) -> int:
    """Where the search for an id starts."""
    state = np.uint64(np.int64(table[-1]) << 32 ^ np.int64(table[-2]))
    for first in range(start, end, 7):
        word = np.uint64(1)
        for at in range(first, min(first + 7, end)):
            word = word << np.uint64(8) | np.uint64(text[at])
        state = mix(state ^ word)
    return np.int64(mix(state)) & (len(table) - _KEY - 1)  # type: ignore[return-value]


@borrowing_kernel
def _fill(table: Ints32, offsets: Ints, text: Bytes) -> None:
    for vertex in range(len(offsets) - 1):
        place = _home(table, text, offsets[vertex], offsets[vertex + 1])
        while table[place] >= 0:
            place = (place + 1) & (len(table) - _KEY - 1)
        table[place] = vertex


@borrowing_kernel
def _same(text: Bytes, first: int, last: int, wanted: bytes, start: int, end: int) -> bool:
    same = last - first == end - start
    for j in range(end - start if same else 0):
        same &= text[first + j] == wanted[start + j]
    return same


@kernel
def find(
    table: Ints32,
    offsets: Ints,
    text: Bytes,
    marks: Bytes,
    mark: int,
    nodes: int,
    wanted: bytes,
    separator: int,
    out: Ints,
) -> bool:
    """Write each id's vertex, or -1, to `out`. Returns whether all were found, and are not in doubt.

    A vertex v is in doubt if it has the mark or is not below `nodes`. It is written as -2 - v.
    Each pass over the ids starts to load what the next one reads.
    """
    ends, end, sure = np.empty(len(out), np.int64), -1, True
    for i in range(len(out)):
        start = end = end + 1
        while end < len(wanted) and wanted[end] != separator:
            end += 1
        ends[i], out[i] = end, _home(table, wanted, start, end)
        prefetch(table.ctypes.data + 4 * out[i])
    for place in out:
        prefetch(offsets.ctypes.data + 8 * table[place])
        prefetch(marks.ctypes.data + table[place])
    for place in out:
        prefetch(text.ctypes.data + offsets[table[place]])
    for i in range(len(out)):
        place, start = out[i], ends[i - 1] + 1 if i else 0
        vertex = np.int64(table[place])
        while vertex >= 0 and not _same(text, offsets[vertex], offsets[vertex + 1], wanted, start, ends[i]):
            place = (place + 1) & (len(table) - _KEY - 1)
            vertex = np.int64(table[place])
        out[i] = -2 - vertex if vertex >= 0 and (marks[vertex] & mark or vertex >= nodes) else vertex
        sure &= out[i] >= 0
    return sure
