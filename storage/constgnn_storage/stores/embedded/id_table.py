"""Id to vertex: an open-addressing table on the ids' hashes, at most half full."""

import numpy as np

from constgnn_storage.arrays import Bytes, Ints, Ints32, Words
from constgnn_storage.jit import kernel, prefetch

_NEVER_IN_UTF8 = 0xFF
SEPARATOR = bytes([_NEVER_IN_UTF8])


@kernel
def build(hashes: Words) -> Ints32:
    size = 1
    while size <= 2 * len(hashes):
        size *= 2
    table = np.full(size, -1, np.int32)
    for vertex in range(len(hashes)):
        place = np.int64(hashes[vertex] & np.uint64(size - 1))
        while table[place] >= 0:
            place = (place + 1) & (size - 1)
        table[place] = vertex
    return table


@kernel
def find(table: Ints32, offsets: Ints, text: Bytes, hashes: Words, wanted: Bytes) -> Ints:
    """Look up ids joined by `SEPARATOR`. The text decides, so colliding hashes are safe."""
    out = np.full(len(hashes), -1, np.int64)
    for hashed in hashes:
        prefetch(table.ctypes.data + 4 * np.int64(hashed & np.uint64(len(table) - 1)))
    for hashed in hashes:
        prefetch(text.ctypes.data + offsets[table[np.int64(hashed & np.uint64(len(table) - 1))]])
    start = 0
    for i in range(len(hashes)):
        end = start
        while end < len(wanted) and wanted[end] != _NEVER_IN_UTF8:
            end += 1
        place = np.int64(hashes[i] & np.uint64(len(table) - 1))
        while table[place] >= 0:
            stored = text[offsets[table[place]] : offsets[table[place] + 1]]
            same = len(stored) == end - start
            for j in range(len(stored)):
                same = same and stored[j] == wanted[start + j]
            if same:
                out[i] = table[place]
                break
            place = (place + 1) & (len(table) - 1)
        start = end + 1
    return out
