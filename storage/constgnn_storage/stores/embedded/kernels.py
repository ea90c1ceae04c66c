"""Oracles, plain and fused, over a generation's arrays and the `overlay.Patch` of changes since.

Every kernel serves fresh and changed graphs alike, so that no write causes a compilation. A fresh graph has
horizon 0 and skips the patch. On a changed one, a mark is tested before a cell is looked up.
"""

import numpy as np

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints, Ints32, Words
from constgnn_storage.graph.reads import list_offsets, slot_at, slot_count
from constgnn_storage.graph.streams import word
from constgnn_storage.jit import kernel, prefetch
from constgnn_storage.stores.embedded.cells import entry
from constgnn_storage.stores.embedded.overlay import (
    DEGREE,
    FEATURE_ROW,
    ID_HASH,
    SUM_ROW,
    fact_key,
    holder_key,
    slot_key,
)

_QUEUE = 1024
_RUN = 32
_ROWS_AHEAD = 8
_LINE = 64
_PREFETCHED_BYTES = 1024


@kernel
def _marked(marks: Bytes, nodes: int, vertex: int, fact: int) -> bool:
    """A vertex past the generation's has no mark: all of it is in the patch."""
    return bool((vertex >= nodes) | (marks[min(vertex, nodes)] >> fact & 1))


@kernel
def _moved(marks: Bytes, nodes: int, place: int, end: int) -> bool:
    """Whether a place in the generation's lists may have another holder, or is past its list's end."""
    return bool((place >= end) | (marks[nodes + (min(place, end) >> 3)] >> (place & 7) & 1))


@kernel
def _span(offsets: Ints, vertex: int) -> tuple[int, int]:
    nodes = len(offsets) - 1
    return offsets[min(vertex, nodes)], offsets[min(vertex + 1, nodes)]


@kernel
def patched(cells: Ints, horizon: int, fact: int, subjects: Ints) -> tuple[Ints, Ints]:
    """The positions of the subjects that have this fact in the patch, and its values."""
    positions, values, size = np.empty(len(subjects), np.int64), np.empty(len(subjects), np.int64), 0
    for i, subject in enumerate(subjects):
        found = entry(cells, horizon, fact_key(subject, fact))
        if found:
            positions[size], values[size] = i, cells[found]
            size += 1
    return positions[:size], values[:size]


@kernel
def degree(offsets: Ints, cells: Ints, horizon: int, marks: Bytes, vertices: Ints) -> Ints:
    out, nodes = np.empty(len(vertices), np.int64), len(offsets) - 1
    for i, vertex in enumerate(vertices):
        start, end = _span(offsets, vertex)
        out[i] = end - start
    for i in range(len(vertices) if horizon else 0):
        if _marked(marks, nodes, vertices[i], DEGREE):
            found = entry(cells, horizon, fact_key(vertices[i], DEGREE))
            out[i] = cells[found] if found else out[i]
    return out


@kernel
def neighbor(
    offsets: Ints, items: Ints32, cells: Ints, horizon: int, marks: Bytes, vertices: Ints, slots: Ints
) -> Ints:
    out, nodes = np.empty(len(vertices), np.int64), len(offsets) - 1
    for i, vertex in enumerate(vertices):
        start, end = _span(offsets, vertex)
        place, found = start + slots[i], 0
        if horizon and _moved(marks, nodes, place, end):
            found = entry(cells, horizon, holder_key(vertex, slots[i]))
        out[i] = cells[found] if found else items[place] if place < end else -1
    return out


@kernel
def slot(
    offsets: Ints, items: Ints32, order: Ints32, cells: Ints, horizon: int, vertices: Ints, neighbors: Ints
) -> Ints:
    """Binary search through `order`, which holds each stored list's slots by rising neighbour."""
    out = np.empty(len(vertices), np.int64)
    for i, vertex in enumerate(vertices):
        found = entry(cells, horizon, slot_key(vertex, neighbors[i]))
        if found:
            out[i] = cells[found]
            continue
        start, end = _span(offsets, vertex)
        low, high = start, end
        while low < high:
            middle = (low + high) // 2
            if items[start + order[middle]] < neighbors[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = order[low] if low < end and items[start + order[low]] == neighbors[i] else -1
    return out


@kernel
def _stream_key(
    hashes: Words, cells: Ints, horizon: int, marks: Bytes, vertex: int, stream: np.uint64
) -> np.uint64:
    found = 0
    if horizon and _marked(marks, len(hashes), vertex, ID_HASH):
        found = entry(cells, horizon, fact_key(vertex, ID_HASH))
    return word(stream, np.uint64(cells[found]) if found else hashes[vertex])


@kernel
def draw(
    offsets: Ints,
    items: Ints32,
    hashes: Words,
    cells: Ints,
    horizon: int,
    marks: Bytes,
    vertices: Ints,
    degrees: Ints,
    limits: Ints,
    streams: Words,
    skip: int,
) -> tuple[Ints, Ints]:
    starts = list_offsets(degrees, limits, skip)
    out, nodes = np.empty(starts[-1], np.int64), len(hashes)
    for i, vertex in enumerate(vertices):
        key = np.uint64(0)
        if degrees[i] > limits[i]:
            key = _stream_key(hashes, cells, horizon, marks, vertex, streams[i])
        start, end = _span(offsets, vertex)
        for position in range(starts[i + 1] - starts[i]):
            place, found = start + slot_at(key, degrees[i], limits[i], skip, position), 0
            if horizon and _moved(marks, nodes, place, end):
                found = entry(cells, horizon, holder_key(vertex, place - start))
            out[starts[i] + position] = cells[found] if found else items[place]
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
    cells: Ints,
    horizon: int,
    marks: Bytes,
    new_features: Floats,
    new_sums: Doubles,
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
    nodes, width = features.shape
    halves = np.empty((2 * len(vertices), width), np.float32)
    queue, total = np.empty((_QUEUE, 4), np.int32), np.zeros(width)
    for i, vertex in enumerate(vertices):
        if degrees[i] > threshold:
            prefetch(sum_rows.ctypes.data + 4 * vertex)
        else:
            start, end = _span(offsets, vertex)
            prefetch(items.ctypes.data + 4 * start)
            prefetch(items.ctypes.data + 4 * (end - 1))
    size = 0
    for i, vertex in enumerate(vertices):
        count = 0 if degrees[i] > threshold else slot_count(degrees[i], limits[i], skip)
        key = np.uint64(0)
        if degrees[i] > limits[i]:
            key = _stream_key(hashes, cells, horizon, marks, vertex, streams[i])
        start, end = _span(offsets, vertex) if count else (0, 0)
        for position in range(-1, count):
            if size == _QUEUE:
                _drain(features, new_features, queue, size, total, halves)
                size = 0
            if position < 0:
                row = vertex
                queue[size, 1], queue[size, 2], queue[size, 3] = 2 * i, 0, 1
            else:
                place, found = start + slot_at(key, degrees[i], limits[i], skip, position), 0
                if horizon and _moved(marks, nodes, place, end):
                    found = entry(cells, horizon, holder_key(vertex, place - start))
                row = cells[found] if found else items[place]
                queue[size, 1], queue[size, 2], queue[size, 3] = 2 * i + 1, position, count
            if len(new_features) and _marked(marks, nodes, row, FEATURE_ROW):
                found = entry(cells, horizon, fact_key(row, FEATURE_ROW))
                row = ~cells[found] if found else row
            queue[size, 0] = row
            size += 1
    _drain(features, new_features, queue, size, total, halves)
    kept = np.empty(len(vertices), np.int64)
    for i, vertex in enumerate(vertices):
        if degrees[i] > threshold:
            found = 0
            if horizon and _marked(marks, nodes, vertex, SUM_ROW):
                found = entry(cells, horizon, fact_key(vertex, SUM_ROW))
            kept[i] = ~cells[found] if found else sum_rows[vertex]
    _kept_means(sums, new_sums, kept, degrees, threshold, halves)
    return halves.reshape(len(vertices), 2 * width)


@kernel
def _kept_means(
    sums: Doubles, new_sums: Doubles, rows: Ints, degrees: Ints, threshold: int, halves: Floats
) -> None:
    """A negative row is the complement of one in `new_sums`. The mean of an empty list is set here too."""
    width, ahead = sums.shape[1], 0
    for i, row in enumerate(rows):
        while ahead < min(i + _ROWS_AHEAD, len(rows)):
            if degrees[ahead] > threshold:
                _prefetch_row(sums.ctypes.data, new_sums.ctypes.data, rows[ahead], 8 * width)
            ahead += 1
        if degrees[i] > threshold:
            scale = 1 / degrees[i]
            if row >= 0:
                for j in range(width):
                    halves[2 * i + 1, j] = sums[row, j] * scale
            else:
                for j in range(width):
                    halves[2 * i + 1, j] = new_sums[~row, j] * scale
        elif degrees[i] == 0:
            halves[2 * i + 1] = 0


@kernel
def _drain(
    features: Floats, new_features: Floats, queue: Ints32, size: int, total: Doubles, halves: Floats
) -> None:
    """An entry is a feature row, the row of `halves` that it goes into, its position there, and the count.

    A negative row is the complement of one in `new_features`.
    Runs of `_RUN` rows are summed in float32, which is twice as fast, and the runs in float64.
    """
    width = features.shape[1]
    for index in range(-_ROWS_AHEAD, size):
        if index + _ROWS_AHEAD < size:
            _prefetch_row(
                features.ctypes.data, new_features.ctypes.data, queue[index + _ROWS_AHEAD, 0], 4 * width
            )
        if index < 0:
            continue
        row, place, position, count = queue[index, 0], queue[index, 1], queue[index, 2], queue[index, 3]
        if row < 0:
            for j in range(width):
                halves[place, j] = new_features[~row, j] + (
                    halves[place, j] if position % _RUN else np.float32(0)
                )
        elif position % _RUN == 0:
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
def _prefetch_row(base: int, new_base: int, row: int, row_bytes: int) -> None:
    """The processor's own prefetcher takes over on rows longer than `_PREFETCHED_BYTES`."""
    start = np.int64(base) + row * row_bytes if row >= 0 else np.int64(new_base) + ~row * row_bytes
    for byte in range(0, min(row_bytes, _PREFETCHED_BYTES), _LINE):
        prefetch(start + byte)
