"""A layer's aggregate over neighbour lists, and its transpose, a bounded block of edges at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from constgnn_storage.arrays import Doubles, Ints

Give = Callable[[slice, Tensor], None]
"""Takes the gradient with respect to the vectors at a run of positions."""


@dataclass(frozen=True)
class Lists:
    """Positions number a layer's vertices first, then all the neighbours that they read."""

    offsets: Ints
    vectors: Callable[[slice], Tensor]
    step: int

    def edges(self, part: slice) -> Iterator[tuple[slice, Tensor]]:
        """Runs of the positions that these vertices read, and which of the vertices reads each."""
        count, offsets = len(self.offsets) - 1, self.offsets[part.start : part.stop + 1]
        for first in range(offsets[0], offsets[-1], self.step):
            last = min(first + self.step, offsets[-1])
            readers = np.searchsorted(offsets, np.arange(first, last), "right") - 1
            yield slice(count + first, count + last), torch.from_numpy(readers)


class WeightedSum:
    """With one weight a position: both means, and GCN's sum."""

    def __init__(self, lists: Lists, weights: Doubles) -> None:
        self._lists, self._weights = lists, torch.from_numpy(weights)[:, None]

    def forward(self, part: slice, own: Tensor) -> Tensor:
        total = self._weights[part] * own
        for run, readers in self._lists.edges(part):
            total.index_add_(0, readers, self._weights[run] * self._lists.vectors(run))
        return total

    def backward(self, part: slice, total: Tensor, pull: Tensor, give: Give) -> None:
        give(part, self._weights[part] * pull)
        for run, readers in self._lists.edges(part):
            give(run, self._weights[run] * pull[readers])


class Maximum:
    def __init__(self, lists: Lists, project: Callable[[Tensor], Tensor]) -> None:
        self._lists, self._project = lists, project

    def forward(self, part: slice, own: Tensor) -> Tensor:
        total = torch.full_like(own, -torch.inf)
        for run, readers in self._lists.edges(part):
            offered = self._project(self._lists.vectors(run)).detach()
            total.scatter_reduce_(0, readers[:, None].expand_as(offered), offered, "amax")
        return total.masked_fill_(total == -torch.inf, 0)

    def backward(self, part: slice, total: Tensor, pull: Tensor, give: Give) -> None:
        """Neighbours that tie share a coordinate's gradient, within the first run that holds its maximum."""
        for run, readers in self._lists.edges(part):
            vectors = self._lists.vectors(run).requires_grad_()
            offered = self._project(vectors)
            wins = torch.isclose(offered, total[readers], rtol=1e-12, atol=0).double()
            winners = torch.zeros_like(total).index_add_(0, readers, wins)
            torch.autograd.backward(offered, wins * (pull / winners.clamp(min=1))[readers])
            assert vectors.grad is not None
            give(run, vectors.grad)
            pull = pull * (winners == 0)


def mean_weights(degrees: Ints, offsets: Ints, includes_self: bool) -> Doubles:
    """A node's own term is never sampled. Its draws share the rest equally."""
    own, counts = includes_self / (degrees + 1), np.diff(offsets)
    return np.append(own, np.repeat((1 - own) / np.maximum(counts, 1), counts))
