"""The aggregation of PyG's GCNConv when it is given a sparse matrix of torch's."""

from collections.abc import Iterable

import numpy as np

from constgnn_models.steps.aggregation import Aggregation, Around
from constgnn_models.steps.step import Step
from constgnn_models.steps.symmetric import Symmetric
from constgnn_storage.arrays import Doubles


class AddedLoop(Aggregation):
    """As `Symmetric`, on A + I. So a node that has a self-loop gets a second one."""

    name, title = "added_loop", "GCN"
    includes_self = scales_by_degree = takes_weights = True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return Symmetric().obstacle(neighbors)

    def scales(self, around: Around) -> Doubles:
        return np.asarray(1 / np.sqrt(around.degrees + 1))
