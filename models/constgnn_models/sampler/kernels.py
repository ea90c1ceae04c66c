"""Loops over the rows that a request has reached. Sums are accumulated in float64."""

import numpy as np

from constgnn_models.sampler.concentration import empirical_error
from constgnn_storage.arrays import Bools, Doubles, Floats, Ints
from constgnn_storage.graph.streams import mix
from constgnn_storage.jit import kernel, reordering_kernel


@kernel
def intern(
    known: Ints, owners: Ints, vertices: Ints, offsets: Ints, neighbors: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """Give a row to each distinct (owner, vertex) pair among the vertices and then all their neighbours.

    The packed pairs in `known` have the first rows. Returns each pair's row, `known` with the new pairs
    added, and the new pairs' owners and vertices.
    """
    pairs = np.concatenate((known, vertices, neighbors))
    own, drawn = pairs[len(known) :], pairs[len(known) + len(vertices) :]
    for i, owner in enumerate(owners):
        own[i] |= owner << 32
        for position in range(offsets[i], offsets[i + 1]):
            drawn[position] |= owner << 32
    rows, firsts = number(pairs)
    pairs = pairs[firsts]
    new = pairs[len(known) :]
    return rows[len(known) :], pairs, new >> 32, new & 0xFFFFFFFF


def distinct(vertices: Ints, refused: Bools) -> tuple[Ints, Ints]:
    """`number` for vertices. Refused entries get no value, so they cannot stand in for others."""
    return number(np.where(refused, -1, vertices))


@kernel
def number(keys: Ints) -> tuple[Ints, Ints]:
    """Number distinct keys as they appear. Returns each key's number, and each number's first place."""
    size = 16
    while size < 3 * len(keys):
        size *= 2
    table = np.full(size, -1, np.int32)
    numbers, firsts, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 0
    for i, key in enumerate(keys):
        place = np.int64(mix(np.uint64(key)) & np.uint64(size - 1))
        while table[place] >= 0 and keys[table[place]] != key:
            place = (place + 1) & (size - 1)
        if table[place] < 0:
            table[place], firsts[count], numbers[i] = i, i, count
            count += 1
        else:
            numbers[i] = numbers[table[place]]
    return numbers, firsts[:count]


@kernel
def with_self(block: Floats, degrees: Ints) -> Floats:
    """From rows [h(u) | mean_w h(w)], the mean that includes u."""
    width = block.shape[1] // 2
    out = np.empty((len(block), width), np.float32)
    for i in range(len(block)):
        share, own, mean = 1 / (degrees[i] + 1), block[i], block[i, width:]
        for j in range(width):
            out[i, j] = share * own[j] + (1 - share) * mean[j]
    return out


@reordering_kernel
def small_product(block: Floats, weight: Floats, bias: Floats) -> Floats:
    """block weight^T + bias, in tiles of two rows and four columns that stay in registers."""
    rows, columns = len(block), len(weight)
    out = np.empty((rows, columns), np.float32)
    for i in range(0, rows, 2):
        j = min(i + 1, rows - 1)
        for a in range(0, columns, 4):
            b, c, d = min(a + 1, columns - 1), min(a + 2, columns - 1), min(a + 3, columns - 1)
            ia = ib = ic = id_ = ja = jb = jc = jd = np.float32(0)
            for k in range(block.shape[1]):
                x, y = block[i, k], block[j, k]
                wa, wb, wc, wd = weight[a, k], weight[b, k], weight[c, k], weight[d, k]
                ia, ib, ic, id_ = ia + x * wa, ib + x * wb, ic + x * wc, id_ + x * wd
                ja, jb, jc, jd = ja + y * wa, jb + y * wb, jc + y * wc, jd + y * wd
            out[i, a], out[i, b], out[i, c], out[i, d] = ia, ib, ic, id_
            out[j, a], out[j, b], out[j, c], out[j, d] = ja, jb, jc, jd
    for i in range(rows):
        for a in range(columns):
            out[i, a] += bias[a]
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
    owners: Ints, firsts: Doubles, seconds: Doubles, radius: float, draws: int, log_term: float
) -> Doubles:
    out = np.empty(len(owners))
    for i, owner in enumerate(owners):
        square = np.sum((firsts[owner] / draws) ** 2)
        variance = max(0.0, (np.sum(seconds[owner]) - draws * square) / (draws - 1))
        out[i] = empirical_error(radius, np.sqrt(square), variance, draws, log_term)
    return out
