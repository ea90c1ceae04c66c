"""The aggregation of GCN (Kipf and Welling 2017)."""

from collections.abc import Iterable

import numpy as np

from constgnn_models.steps.aggregation import Aggregation, Lists
from constgnn_models.steps.step import NO_ALGORITHM, Step
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.sampling.meter import Meter


class Symmetric(Aggregation):
    """sum_w h(w) / sqrt(d(u) d(w)). Every node counts one self-loop, held or not, as in PyG's GCNConv."""

    name, title, includes_self = "symmetric", "GCN", True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return NO_ALGORITHM.format("GCN's symmetric normalisation", 9)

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
