"""The means of GraphSAGE (Hamilton, Ying and Leskovec 2017): the aggregations that a sample can estimate."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from constgnn_models.steps.aggregation import Around
from constgnn_models.steps.stage_aggregation import Lists, StageAggregation
from constgnn_models.steps.step import Step
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

if TYPE_CHECKING:
    from torch import Tensor


class Mean(StageAggregation):
    """mean_w h(w). With weights, it is their weighted sum over the number of edges, as in GraphConv."""

    name, title, takes_weights = "mean", "GraphSAGE-mean", True

    def obstacle(self, neighbors: Iterable[Step]) -> None:
        return None

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        share = 1 / np.maximum(around.degrees + self.includes_self, 1)
        return share, share

    def coefficients(self, lists: Lists, meter: Meter, owners: Ints) -> Doubles:
        """A node's own term is never sampled. Its draws share the rest equally."""
        own, counts = self.includes_self / (lists.degrees + 1), np.diff(lists.offsets)
        return np.append(own, np.repeat((1 - own) / np.maximum(counts, 1), counts))

    def inputs(self, own: Tensor, mean: Tensor, degrees: Tensor) -> tuple[Tensor, ...]:
        """What the layer's matrix multiplies, given h(u) and mean_w h(w)."""
        return own, mean


class MeanWithSelf(Mean):
    """(h(u) + sum_w h(w)) / (degree + 1)."""

    name, title, includes_self = "gcn", "GraphSAGE-gcn", True

    def inputs(self, own: Tensor, mean: Tensor, degrees: Tensor) -> tuple[Tensor, ...]:
        return (mean.lerp(own, 1 / (1 + degrees)[:, None]),)

    def inputs_on_host(self, block: Floats, degrees: Ints) -> Floats:
        return _with_self(block, degrees)


@kernel
def _with_self(block: Floats, degrees: Ints) -> Floats:
    width = block.shape[1] // 2
    out = np.empty((len(block), width), np.float32)
    for i in range(len(block)):
        share, own, mean = 1 / (degrees[i] + 1), block[i], block[i, width:]
        for j in range(width):
            out[i, j] = share * own[j] + (1 - share) * mean[j]
    return out
