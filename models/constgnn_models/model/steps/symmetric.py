"""The aggregations of GCN (Kipf and Welling 2017) and LightGCN (He et al. 2020)."""

from collections.abc import Iterable

import numpy as np

from constgnn_models.model.steps.aggregation import Aggregation, Around
from constgnn_models.model.steps.step import NO_ALGORITHM, Step
from constgnn_storage.arrays import Doubles


class Light(Aggregation):
    """sum_w h(w) / sqrt(d(u) d(w)), as in PyG's LGConv. A node with no neighbours sends zero."""

    name, title, scales_by_degree, takes_weights = "light", "LightGCN", True, True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return NO_ALGORITHM.format("GCN's symmetric normalisation", 9)

    def scales(self, around: Around) -> Doubles:
        return np.asarray((around.degrees > 0) / np.sqrt(np.maximum(around.degrees, 1)))


class Symmetric(Light):
    """The same where every node counts one self-loop, held or not, as in PyG's GCNConv."""

    name, title, includes_self, skips_loops = "symmetric", "GCN", True, True

    def scales(self, around: Around) -> Doubles:
        return np.asarray(1 / np.sqrt(around.degrees - around.looped + 1))


class AddedLoop(Light):
    """The same on A + I, so that a self-loop gets a second one. GCNConv does that to a sparse matrix."""

    name, title, includes_self = "added_loop", "GCN", True

    def scales(self, around: Around) -> Doubles:
        return np.asarray(1 / np.sqrt(around.degrees + 1))
