"""A layer's input rows, from a table that holds each vector once."""

import numpy as np

from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.jit import kernel


@kernel
def own_and_mean(values: Floats, rows: Ints, offsets: Ints, start: int, stop: int) -> Floats:
    """Rows [h(u) | mean_w h(w)] for entries `start` to `stop`.

    `rows` are the places in `values` of the entries, and then of their neighbours.
    """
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
