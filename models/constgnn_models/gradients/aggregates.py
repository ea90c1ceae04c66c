"""The aggregations of a stack, forward and backward, over lists that pass in bounded blocks."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from constgnn_models.gradients.queries import Queried
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.jit import kernel


class Lists(NamedTuple):
    """The neighbours that some vertices read. Positions number those vertices, then all the neighbours."""

    vertices: Ints
    """At every position."""
    degrees: Ints
    offsets: Ints
    step: int
    """The most rows to hold at once."""

    def edges(self, part: slice) -> Iterator[tuple[slice, Ints]]:
        """Runs of the positions that this part of the vertices reads, and which of the part reads each."""
        count, offsets = len(self.degrees), self.offsets[part.start : part.stop + 1]
        for first in range(offsets[0], offsets[-1], self.step):
            last = min(first + self.step, offsets[-1])
            readers = np.searchsorted(offsets, np.arange(first, last), "right") - 1
            yield slice(count + first, count + last), readers


def coefficients(step: Aggregation, lists: Lists, store: Queried) -> Doubles:
    """The weight of each position. A mean never samples the node's own term, and the draws share the rest."""
    vertices, count, counts = lists.vertices, len(lists.degrees), np.diff(lists.offsets)
    if not step.scales_by_degree:
        own = step.includes_self / (lists.degrees + 1)
        return np.append(own, np.repeat((1 - own) / np.maximum(counts, 1), counts))
    scales = 1 / np.sqrt(store.degree(vertices) + ~store.looped(vertices))
    readers = np.repeat(np.arange(count), counts)
    return np.append(
        scales[:count] ** 2, scales[readers] * scales[count:] * (vertices[readers] != vertices[count:])
    )


def forward(
    step: Aggregation, lists: Lists, weights: Doubles, part: slice, own: Any, messages: Callable[[slice], Any]
) -> Doubles:
    """The aggregates of a part of the vertices, whose vectors are `own`."""
    total = weights[part, None] * own if step.linear else np.full(own.shape, -np.inf)
    for run, readers in lists.edges(part):
        _add(readers, messages(run), weights[run], total, step.linear)
    return np.where(total == -np.inf, 0, total)


def backward(
    step: Aggregation, weights: Tensor, readers: Tensor, messages: Tensor, total: Tensor, pull: Tensor
) -> Tensor:
    """The gradient of a run of messages, given that of the aggregates `total`, which it may use up.

    Neighbours that tie for a maximum share its gradient, within the first run that holds it.
    """
    if step.linear:
        return weights * pull[readers]
    wins = messages.isclose(total[readers], rtol=1e-12, atol=0).double()
    winners = total.new_zeros(total.shape).index_add_(0, readers, wins)
    shares = wins * (pull / winners.clamp(min=1))[readers]
    pull *= winners == 0
    return shares


@kernel
def _add(readers: Ints, rows: NDArray[Any], weights: Doubles, totals: Doubles, linear: bool) -> None:
    for i, reader in enumerate(readers):
        for j in range(rows.shape[1]):
            old = totals[reader, j]
            totals[reader, j] = old + weights[i] * rows[i, j] if linear else max(old, rows[i, j])
