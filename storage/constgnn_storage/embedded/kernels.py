"""Oracles, plain and fused, over a generation's arrays."""

import numpy as np

from constgnn_storage.arrays import Bools, Doubles, Floats, Ints, Ints32, Words
from constgnn_storage.jit import kernel, prefetch
from constgnn_storage.reads import list_offsets, slot_at, slot_count
from constgnn_storage.streams import word

_QUEUE = 1024
_RUN = 32
_ROWS_AHEAD = 8
_LINE = 64
_PREFETCHED_BYTES = 1024


@kernel
def degree(offsets: Ints, vertices: Ints) -> Ints:
    out = np.empty(len(vertices), np.int64)
    for i, vertex in enumerate(vertices):
        out[i] = offsets[vertex + 1] - offsets[vertex]
    return out


@kernel
def adjacency(offsets: Ints, items: Ints32, order: Ints32, sources: Ints, targets: Ints) -> Bools:
    """Binary search through `order`, which holds each list's slots by rising neighbour."""
    out = np.empty(len(sources), np.bool_)
    for i in range(len(sources)):
        start, end = offsets[targets[i]], offsets[targets[i] + 1]
        low, high = start, end
        while low < high:
            middle = (low + high) // 2
            if items[start + order[middle]] < sources[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = low < end and items[start + order[low]] == sources[i]
    return out


@kernel
def draw(
    offsets: Ints,
    items: Ints32,
    hashes: Words,
    vertices: Ints,
    degrees: Ints,
    limits: Ints,
    streams: Words,
    skip: int,
) -> tuple[Ints, Ints]:
    starts = list_offsets(degrees, limits, skip)
    out = np.empty(starts[-1], np.int64)
    for i, vertex in enumerate(vertices):
        key = word(streams[i], hashes[vertex]) if degrees[i] > limits[i] else np.uint64(0)
        for position in range(starts[i + 1] - starts[i]):
            out[starts[i] + position] = items[
                offsets[vertex] + slot_at(key, degrees[i], limits[i], skip, position)
            ]
    return starts, out


@kernel
def gather(
    offsets: Ints,
    items: Ints32,
    hashes: Words,
    features: Floats,
    sum_rows: Ints32,
    sums: Doubles,
    threshold: int,
    vertices: Ints,
    degrees: Ints,
    limits: Ints,
    streams: Words,
    skip: int,
) -> Floats:
    """Draw, gather and average in one pass.

    The time goes into waiting for scattered feature rows. So the rows to read are first put in a queue of
    fixed size, which lets `_drain` ask for each well before it is needed, across the ends of short lists.
    """
    width = features.shape[1]
    halves = np.empty((2 * len(vertices), width), np.float32)
    queue, total = np.empty((_QUEUE, 4), np.int32), np.zeros(width)
    for i, vertex in enumerate(vertices):
        if degrees[i] > threshold:
            prefetch(sum_rows.ctypes.data + 4 * vertex)
        else:
            prefetch(items.ctypes.data + 4 * offsets[vertex])
            prefetch(items.ctypes.data + 4 * (offsets[vertex + 1] - 1))
    size = 0
    for i, vertex in enumerate(vertices):
        count = 0 if degrees[i] > threshold else slot_count(degrees[i], limits[i], skip)
        key = word(streams[i], hashes[vertex]) if degrees[i] > limits[i] else np.uint64(0)
        for position in range(-1, count):
            if size == _QUEUE:
                _drain(features, queue, size, total, halves)
                size = 0
            if position < 0:
                queue[size, 0], queue[size, 1], queue[size, 2], queue[size, 3] = vertex, 2 * i, 0, 1
            else:
                queue[size, 0] = items[offsets[vertex] + slot_at(key, degrees[i], limits[i], skip, position)]
                queue[size, 1], queue[size, 2], queue[size, 3] = 2 * i + 1, position, count
            size += 1
    _drain(features, queue, size, total, halves)
    ahead = 0
    for i, vertex in enumerate(vertices):
        while ahead < min(i + _ROWS_AHEAD, len(vertices)):
            if degrees[ahead] > threshold:
                _prefetch_row(sums.ctypes.data, sum_rows[vertices[ahead]], 8 * width)
            ahead += 1
        if degrees[i] > threshold:
            row, scale = sum_rows[vertex], 1 / degrees[i]
            for j in range(width):
                halves[2 * i + 1, j] = sums[row, j] * scale
        elif degrees[i] == 0:
            halves[2 * i + 1] = 0
    return halves.reshape(len(vertices), 2 * width)


@kernel
def _drain(features: Floats, queue: Ints32, size: int, total: Doubles, halves: Floats) -> None:
    """An entry is a feature row, the row of `halves` that it goes into, its position there, and the count.

    Runs of `_RUN` rows are summed in float32, which is twice as fast, and the runs in float64.
    """
    width = features.shape[1]
    for entry in range(-_ROWS_AHEAD, size):
        if entry + _ROWS_AHEAD < size:
            _prefetch_row(features.ctypes.data, queue[entry + _ROWS_AHEAD, 0], 4 * width)
        if entry < 0:
            continue
        row, place, position, count = queue[entry, 0], queue[entry, 1], queue[entry, 2], queue[entry, 3]
        if position % _RUN == 0:
            for j in range(width):
                halves[place, j] = features[row, j]
        else:
            for j in range(width):
                halves[place, j] += features[row, j]
        last = position == count - 1
        if count > _RUN and (last or position % _RUN == _RUN - 1):
            for j in range(width):
                total[j] += halves[place, j]
        if last and count > _RUN:
            for j in range(width):
                halves[place, j] = total[j] / count
                total[j] = 0
        elif last and count > 1:
            scale = np.float32(1 / count)
            for j in range(width):
                halves[place, j] *= scale


@kernel
def _prefetch_row(base: int, row: int, row_bytes: int) -> None:
    """The processor's own prefetcher takes over on rows longer than `_PREFETCHED_BYTES`."""
    for byte in range(0, min(row_bytes, _PREFETCHED_BYTES), _LINE):
        prefetch(base + row * row_bytes + byte)
