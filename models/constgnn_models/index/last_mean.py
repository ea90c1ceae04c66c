"""The embeddings of a model of plain means, which its last level does not keep."""

import numpy as np

from constgnn_models.index.layout import Row
from constgnn_models.model.steps.activations import Identity
from constgnn_models.model.steps.aggregation import COUNT, TALLY
from constgnn_models.model.steps.linear import Scale
from constgnn_models.model.steps.step import MapStep
from constgnn_storage.arrays import Bytes, Doubles, Floats
from constgnn_storage.jit import borrowing_kernel, copy_memory, from_place


class LastMean:
    """`Row.evaluate` for the last layer of a `Stack`, with its mean and the step after that in one kernel."""

    def __init__(self, row: Row) -> None:
        ((value, mean),), (own,), (embedding,) = row.gathered.items(), row.given, row.handed
        self._width, joined = row.model.sizes[value], row.model.depths.index(row.number, value + 1)
        join, *after = (step for step, _ in row.model.steps[joined - 1 : embedding])
        bias = join.bias if isinstance(join, Scale) else np.zeros(self._width)
        places = row.place("given", f"vector {own}"), row.place(f"state {value}") // 8
        self._terms = *places, mean.includes_self, np.array(bias, np.float32)
        self._after = [step for step in after if isinstance(step, MapStep) and not isinstance(step, Identity)]

    def __call__(self, rows: Bytes) -> Floats:
        _finish(rows.view(np.float64), *self._terms, out := np.empty((len(rows), self._width), np.float32))
        for step in self._after:
            out = step.on_host(out)
        return out


@borrowing_kernel
def _finish(
    rows: Doubles, own_at: int, state_at: int, includes_self: bool, bias: Floats, out: Floats
) -> None:
    """The node's own term is in float32, so it is first copied to `out`."""
    for i in range(len(rows)):
        embedding, total = from_place(out, i, 0), from_place(rows, i, state_at + TALLY)
        copy_memory(
            out.ctypes.data + 4 * i * len(bias),
            rows.ctypes.data + 8 * i * rows.shape[1] + own_at,
            4 * len(bias),
        )
        share = 1 / max(rows[i, state_at + COUNT] + includes_self, 1.0)
        own_share = share if includes_self else 1.0
        for j in range(len(bias)):
            embedding[j] = own_share * embedding[j] + share * total[j] + bias[j]
