"""The aggregations of GCN (Kipf and Welling 2017) and LightGCN (He et al. 2020)."""

from collections.abc import Iterable

import numpy as np

from constgnn_models.steps.aggregation import Aggregation, Around
from constgnn_models.steps.stage_aggregation import Lists, StageAggregation
from constgnn_models.steps.step import NO_ALGORITHM, Step
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.sampling.meter import Meter


class Symmetric(StageAggregation):
    """sum_w h(w) / sqrt(d(u) d(w)). Every node counts one self-loop, held or not, as in PyG's GCNConv."""

    name, title, includes_self = "symmetric", "GCN", True
    skips_loops = scales_by_degree = takes_weights = True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return NO_ALGORITHM.format("GCN's symmetric normalisation", 9)

    def scales(self, around: Around) -> Doubles:
        return np.asarray(1 / np.sqrt(around.degrees - around.looped + 1))

    def coefficients(self, lists: Lists, meter: Meter, owners: Ints) -> Doubles:
        vertices, count = lists.vertices, len(lists.degrees)
        looped = meter.adjacency(owners, vertices, vertices)
        sizes = meter.degree(owners, vertices) + ~looped
        scales = 1 / np.sqrt(np.maximum(sizes, 1))  # the meter gives a refused answer degree 0
        readers = np.repeat(np.arange(count), np.diff(lists.offsets))
        others = scales[readers] * scales[count:] * (vertices[readers] != vertices[count:])
        return np.append(scales[:count] ** 2, others)

    def growth(self, degrees: Ints) -> Doubles:
        return np.asarray(np.sqrt(1 + degrees))


class Light(Aggregation):
    """The same with no added self-loop, as in PyG's LGConv. A node with no neighbours sends zero."""

    name, title, scales_by_degree, takes_weights = "light", "LightGCN", True, True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return Symmetric().obstacle(neighbors)

    def scales(self, around: Around) -> Doubles:
        return np.asarray((around.degrees > 0) / np.sqrt(np.maximum(around.degrees, 1)))
