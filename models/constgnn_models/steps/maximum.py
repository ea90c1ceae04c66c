"""Max pooling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.aggregation import COUNT, TALLY, Arcs, Around, fetch_ahead, worst_rounding
from constgnn_models.steps.stage_aggregation import Lists, Messages, StageAggregation
from constgnn_models.steps.step import NO_ALGORITHM, Bounded, Step
from constgnn_storage.arrays import Bools, Doubles, Ints
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

if TYPE_CHECKING:
    from torch import Tensor


class Maximum(StageAggregation):
    """max_w h(w), coordinate by coordinate.

    Its state has each maximum, and how many messages attain it. Only when the last of those leaves is the
    list read again.
    """

    name, title, tolerant = "pool", "GraphSAGE-pool", False

    def state_width(self, width: int) -> int:
        return TALLY + 2 * width

    def worn(self, state: Doubles) -> Bools:
        unattained = (np.hsplit(state[:, TALLY:], 2)[1] == 0).any(axis=1) & (state[:, COUNT] > 0)
        return np.asarray(super().worn(state) | unattained)

    def finish(self, state: Doubles, around: Around, own: Sequence[Bounded]) -> Bounded:
        maxima = np.hsplit(state[:, TALLY:], 2)[0] * (state[:, [COUNT]] > 0)
        return Bounded(maxima, np.stack([np.zeros(len(state)), worst_rounding(state)]))

    def _add_vectors(self, state: Doubles, arcs: Arcs, queries: NDArray[Any] | None) -> None:
        _follow_maxima(state, *arcs[:6])

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return NO_ALGORITHM.format("max pooling", 8)

    def coefficients(self, lists: Lists, meter: Meter, owners: Ints) -> Doubles:
        return np.zeros(len(owners))

    def forward(
        self, lists: Lists, weights: Doubles, part: slice, own: NDArray[Any], messages: Messages
    ) -> Doubles:
        total = np.full(own.shape, -np.inf)
        for run, readers in lists.edges(part):
            _add_maxima(readers, messages(run), total)
        return np.where(total == -np.inf, 0, total)

    def backward(
        self, weights: Tensor, readers: Tensor, messages: Tensor, total: Tensor, pull: Tensor
    ) -> Tensor:
        """Neighbours that tie share a coordinate's gradient, within the first run that holds its maximum."""
        wins = messages.isclose(total[readers], rtol=1e-12, atol=0).double()
        winners = total.new_zeros(total.shape).index_add_(0, readers, wins)
        shares = wins * (pull / winners.clamp(min=1))[readers]
        pull *= winners == 0
        return shares


@kernel
def _add_maxima(readers: Ints, rows: NDArray[Any], maxima: Doubles) -> None:
    for i, reader in enumerate(readers):
        for j in range(rows.shape[1]):
            maxima[reader, j] = max(maxima[reader, j], rows[i, j])


@kernel
def _follow_maxima(
    state: Doubles, targets: Ints, sources: Ints, copies: Doubles, table: NDArray[Any], first: int, width: int
) -> None:
    empty = state[:, COUNT] == 0
    for arc, target in enumerate(targets):
        fetch_ahead(table, sources, arc, first, width)
        maxima, counts, message = (
            state[target, TALLY:],
            state[target, TALLY + width :],
            table[sources[arc], first:],
        )
        if empty[target]:
            maxima[:width], empty[target] = -np.inf, False
        for j in range(width):
            counts[j] = (
                copies[arc] if message[j] > maxima[j] else counts[j] + copies[arc] * (message[j] == maxima[j])
            )
            maxima[j] = max(maxima[j], message[j])
