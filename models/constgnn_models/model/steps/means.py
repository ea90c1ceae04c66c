"""The means of GraphSAGE (Hamilton, Ying and Leskovec 2017): the aggregations that a sample can estimate."""

from collections.abc import Iterable

import numpy as np

from constgnn_models.model.steps.aggregation import Aggregation, Around
from constgnn_models.model.steps.step import Step
from constgnn_storage.arrays import Doubles


class Mean(Aggregation):
    """mean_w h(w). With weights, it is their weighted sum over the number of edges, as in GraphConv."""

    name, title, takes_weights = "mean", "GraphSAGE-mean", True

    def obstacle(self, neighbors: Iterable[Step]) -> None:
        return None

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        share = np.reciprocal(around.degrees + 1.0 if self.includes_self else np.maximum(around.degrees, 1.0))
        return share, share


class MeanWithSelf(Mean):
    """(h(u) + sum_w h(w)) / (degree + 1)."""

    name, title, includes_self = "gcn", "GraphSAGE-gcn", True
