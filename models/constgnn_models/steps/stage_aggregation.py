"""What an aggregation needs besides to stand in a `Stage`, where gradients and a GPU can go through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.aggregation import Aggregation
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

if TYPE_CHECKING:
    from torch import Tensor

Messages = Callable[[slice], NDArray[Any]]
"""Gives the rows at a run of positions."""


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


class StageAggregation(Aggregation, ABC):
    """Unless it `includes_self`, the node's own vector goes on beside the aggregate."""

    @abstractmethod
    def coefficients(self, lists: Lists, meter: Meter, owners: Ints) -> Doubles:
        """The weight of each position. Any queries are charged to `owners`, one for each position."""

    def inputs_on_host(self, block: Floats, degrees: Ints) -> Floats:
        """What the layer's matrix multiplies, from rows [h(u) | mean_w h(w)]. Asked only of a mean."""
        return block

    def forward(
        self, lists: Lists, weights: Doubles, part: slice, own: NDArray[Any], messages: Messages
    ) -> Doubles:
        """The aggregates of a part of the vertices, whose vectors are `own`."""
        total: Doubles = weights[part, None] * own
        for run, readers in lists.edges(part):
            _add_weighted(readers, messages(run), weights[run], total)
        return total

    def backward(
        self, weights: Tensor, readers: Tensor, messages: Tensor, total: Tensor, pull: Tensor
    ) -> Tensor:
        """The gradient of a run of messages, given that of the aggregates `total`, which it may use up."""
        return weights * pull[readers]

    def growth(self, degrees: Ints) -> Doubles:
        """How many times longer than its messages an aggregate can be."""
        return np.ones(len(degrees))


@kernel
def _add_weighted(readers: Ints, rows: NDArray[Any], weights: Doubles, sums: Doubles) -> None:
    for i, reader in enumerate(readers):
        for j in range(rows.shape[1]):
            sums[reader, j] += weights[i] * rows[i, j]
