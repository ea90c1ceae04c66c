"""Loops over the rows that a request has reached. Sums are accumulated in float64."""

import numpy as np

from constgnn_models.bounds import empirical_error
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.jit import kernel
from constgnn_storage.streams import mix


@kernel
def with_neighbors(owners: Ints, vertices: Ints, offsets: Ints, neighbors: Ints) -> tuple[Ints, Ints]:
    """The (owner, vertex) pairs that the layer below must supply: the vertices, then all their neighbours."""
    out = np.empty(len(owners) + len(neighbors), np.int64)
    for i, owner in enumerate(owners):
        out[i] = owner
        out[len(owners) + offsets[i] : len(owners) + offsets[i + 1]] = owner
    return out, np.concatenate((vertices, neighbors))


@kernel
def intern(known: Ints, owners: Ints, vertices: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Give each distinct (owner, vertex) pair a row, after those of the packed pairs in `known`.

    Returns each pair's row, `known` with the new pairs added, and the new pairs' owners and vertices.
    """
    size = 16
    while size < 2 * (len(known) + len(owners)):
        size *= 2
    table = np.full(size, -1, np.int32)
    pairs = np.concatenate((known, (owners << 32) | vertices))
    rows, count = np.empty(len(pairs), np.int64), 0
    for i in range(len(pairs)):
        place = np.int64(mix(np.uint64(pairs[i])) & np.uint64(size - 1))
        while table[place] >= 0 and pairs[table[place]] != pairs[i]:
            place = (place + 1) & (size - 1)
        if table[place] < 0:
            table[place], pairs[count] = count, pairs[i]
            count += 1
        rows[i] = table[place]
    new = pairs[len(known) : count]
    return rows[len(known) :], pairs[:count], new >> 32, new & 0xFFFFFFFF


@kernel
def own_and_mean(values: Floats, rows: Ints, offsets: Ints, start: int, stop: int) -> Floats:
    """Rows [h(u) | mean_w h(w)] for entries `start` to `stop`, from the rows of `with_neighbors`' pairs."""
    entries, width = len(offsets) - 1, values.shape[1]
    stop = min(stop, entries)
    out, total = np.empty((stop - start, 2 * width), np.float32), np.empty(width)
    for i in range(start, stop):
        total[:] = 0
        for row in rows[entries + offsets[i] : entries + offsets[i + 1]]:
            for j in range(width):
                total[j] += values[row, j]
        scale, own, mean = 1 / max(1, offsets[i + 1] - offsets[i]), out[i - start], out[i - start, width:]
        for j in range(width):
            own[j] = values[rows[i], j]
        for j in range(width):
            mean[j] = total[j] * scale
    return out


@kernel
def add_draws(
    owners: Ints,
    inputs: Floats,
    messages: Floats,
    centre: Doubles,
    sums: Doubles,
    firsts: Doubles,
    seconds: Doubles,
) -> None:
    """Add draws to their owners' sums of inputs, of centred messages, and of those messages' squares."""
    for i, owner in enumerate(owners):
        for j in range(inputs.shape[1]):
            sums[owner, j] += inputs[i, j]
        for j in range(len(centre)):
            centred = messages[i, j] - centre[j]
            firsts[owner, j] += centred
            seconds[owner, j] += centred * centred


@kernel
def empirical_errors(
    owners: Ints, firsts: Doubles, seconds: Doubles, radius: float, draws: int, surprise: float
) -> Doubles:
    out = np.empty(len(owners))
    for i, owner in enumerate(owners):
        square = np.sum((firsts[owner] / draws) ** 2)
        variance = max(0.0, (np.sum(seconds[owner]) - draws * square) / (draws - 1))
        out[i] = empirical_error(radius, np.sqrt(square), variance, draws, surprise)
    return out
