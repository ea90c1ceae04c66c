"""Max pooling."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.aggregation import Aggregation, Lists, Messages
from constgnn_models.steps.step import NO_ALGORITHM, Step
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

if TYPE_CHECKING:
    from torch import Tensor


class Maximum(Aggregation):
    """max_w h(w), coordinate by coordinate."""

    name, title = "pool", "GraphSAGE-pool"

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
