"""Loops over an index's rows. A row starts with three words: its degree, its version and its wear."""

import numpy as np

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints, Ints32
from constgnn_storage.jit import kernel, prefetch

_WEAR, _SUM = 2, 3
_AHEAD, _LINE = 8, 64
_RUN = 32
"""A fresh sum loses at most this many times 2^-53 of each term, however long its list."""
_WORN = 2.0**26
"""A sum whose wear is this many times its size may have lost digits that float32 would keep."""


@kernel
def read_rows(rows: Bytes, includes_self: bool, bias: Floats) -> tuple[Floats, Ints, Ints, int]:
    """Each row's value before its activation, its degree and its version, and the count of blank rows."""
    count, width, blank = len(rows), len(bias), 0
    words, doubles, floats = rows.view(np.int64), rows.view(np.float64), rows.view(np.float32)
    out, degrees, versions = np.empty((count, width), np.float32), words[:, 0].copy(), words[:, 1].copy()
    for i in range(count):
        blank += degrees[i] < 0
        share = 1 / max(degrees[i] + includes_self, 1)
        own_share = share if includes_self else 1.0
        total, own = doubles[i, _SUM:], floats[i, 2 * (_SUM + width) :]
        for j in range(width):
            out[i, j] = own_share * own[j] + share * total[j] + bias[j]
    return out, degrees, versions, blank


@kernel
def sum_lists(offsets: Ints, items: Ints32, table: Floats, first: int, width: int) -> Doubles:
    """Each list's sum of messages. One is `width` numbers, from place `first` of its row in `table`."""
    out, row_bytes = np.zeros((len(offsets) - 1, width)), 4 * table.shape[1]
    run, lost = np.empty(width), np.empty(width)
    for i in range(len(out)):
        total = out[i]
        lost[:] = 0
        for start in range(offsets[i], offsets[i + 1], _RUN):
            run[:] = 0
            for place in range(start, min(start + _RUN, offsets[i + 1])):
                later = table.ctypes.data + 4 * first + row_bytes * items[min(place + _AHEAD, len(items) - 1)]
                for byte in range(0, 4 * width + _LINE, _LINE):
                    prefetch(later + byte)
                message = table[items[place], first:]
                for j in range(width):
                    run[j] += message[j]
            for j in range(width):  # Knuth's two-sum: what each addition of a run rounds away is kept
                added = total[j] + run[j]
                taken = added - total[j]
                lost[j] += (total[j] - (added - taken)) + (run[j] - taken)
                total[j] = added
        for j in range(width):
            total[j] += lost[j]
    return out


@kernel
def add_terms(rows: Bytes, places: Ints, terms: Doubles, which: Ints) -> Ints:
    """Add `terms[which[i]]` to the sum of row `places[i]`. Returns the rows that must now be summed afresh.

    Each of n additions rounds by at most 2^-53 of the old sum's size plus all the terms' sizes. A term that
    is taken away may also leave behind what it cost the sum when that was fresh.
    """
    doubles, width = rows.view(np.float64), terms.shape[1]
    sizes, counts, masses = np.empty(len(terms)), np.zeros(len(rows)), np.empty(len(rows))
    for i in range(len(terms)):
        sizes[i] = _size(terms[i])
    for i in range(len(rows)):
        masses[i] = _size(doubles[i, _SUM : _SUM + width])
    for i, place in enumerate(places):
        total, term = doubles[place, _SUM:], terms[which[i]]
        for j in range(width):
            total[j] += term[j]
        counts[place] += 2  # a term that is a difference has been rounded too
        masses[place] += sizes[which[i]]
    worn = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        doubles[i, _WEAR] += (counts[i] + _RUN) * masses[i]
        worn[i] = doubles[i, _WEAR] > _WORN * _size(doubles[i, _SUM : _SUM + width])
    return np.flatnonzero(worn)


@kernel
def _size(vector: Doubles) -> float:
    """The largest magnitude. Without its sign, a float orders as its bits do, and integers vectorise."""
    largest = 0
    for bits in vector.view(np.int64):
        largest = max(largest, bits & 0x7FFFFFFFFFFFFFFF)
    return np.int64(largest).view(np.float64)
