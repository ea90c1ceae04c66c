"""What a store derives from features when it loads them: the ball and the neighbour sums."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import SAFE_SIDE, Doubles, Floats, Ints, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.graph.lists import Lists
from constgnn_storage.graph.oracles import Ball, block_rows
from constgnn_storage.jit import kernel


def checked_blocks(data: GraphData, progress: Progress) -> Iterator[Floats]:
    """The features as finite float32 rows, a bounded block at a time."""
    nodes, width = data.features.shape
    step = 8 * block_rows(width)
    for start in range(0, nodes, step):
        with np.errstate(over="ignore"):
            block = np.ascontiguousarray(data.features[start : start + step], np.float32)
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InvalidRequest(
                f"feature {column} of node {data.ids[start + int(row)].as_py()!r} is "
                f"{data.features[start + row, column]}: features must be finite float32 numbers"
            )
        yield block
        progress("Checking features", start + len(block), nodes)


def checked_features(data: GraphData, scratch: Path | None, progress: Progress) -> Floats:
    """The features as one finite float32 array. Any that need converting go through a file in `scratch`."""
    blocks = checked_blocks(data, progress)
    if data.features.dtype != np.float32 or not data.features.flags.c_contiguous:
        return spill(blocks, data.features.shape, scratch)
    deque(blocks, maxlen=0)
    return _read_only(data.features)


def spill(
    blocks: Iterable[NDArray[Any]], shape: tuple[int, ...], scratch: Path | None, dtype: str = "<f4"
) -> NDArray[Any]:
    """The blocks as one array, mapped from a nameless file so that it may be larger than memory."""
    if not all(shape):
        return _read_only(np.empty(shape, dtype))
    with tempfile.TemporaryFile(dir=scratch) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r", shape=shape))


def distances(features: Floats, centre: Doubles) -> Doubles:
    """From each row to the centre, rounded up."""
    return _distances(_read_only(features), centre) * SAFE_SIDE


def enclosing_ball(features: Floats) -> Ball:
    """The smaller of the balls around the features' mean and around the middle of their bounding box."""
    if not features.size:
        return Ball(np.zeros(features.shape[1]), 0.0)
    centres = _centres(_read_only(features))
    balls = [Ball(centre, float(distances(features, centre).max())) for centre in centres]
    return min(balls, key=lambda ball: ball.radius)


def neighbor_sums(features: Floats, lists: Lists, vertices: Ints, progress: Progress) -> Iterator[Doubles]:
    step = block_rows(2 * features.shape[1])
    for start in range(0, len(vertices), step):
        yield _sums(features, lists.offsets, lists.items, vertices[start : start + step])
        progress("Summing neighbours", min(start + step, len(vertices)), len(vertices))


def _read_only(features: Floats) -> Floats:
    """Kernels are compiled anew for a writable array."""
    view = np.asarray(features).view()
    view.flags.writeable = False
    return view


@kernel
def _centres(features: Floats) -> tuple[Doubles, Doubles]:
    total = np.zeros(features.shape[1])
    low, high = features[0].astype(np.float64), features[0].astype(np.float64)
    for row in features:
        for j in range(len(row)):
            total[j] += row[j]
            low[j] = min(low[j], row[j])
            high[j] = max(high[j], row[j])
    return total / len(features), (low + high) / 2


@kernel
def _distances(features: Floats, centre: Doubles) -> Doubles:
    out = np.empty(len(features))
    for i, row in enumerate(features):
        square = 0.0
        for j in range(len(row)):
            square += (row[j] - centre[j]) ** 2
        out[i] = np.sqrt(square)
    return out


@kernel
def _sums(features: Floats, offsets: Ints, items: Ints32, vertices: Ints) -> Doubles:
    out = np.zeros((len(vertices), features.shape[1]))
    for i, vertex in enumerate(vertices):
        total = out[i]
        for item in items[offsets[vertex] : offsets[vertex + 1]]:
            row = features[item]
            for j in range(len(row)):
                total[j] += row[j]
    return out
