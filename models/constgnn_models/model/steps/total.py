"""The sum of GIN (Xu et al. 2019) and of GraphConv."""

from collections.abc import Iterable

from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.step import Step


class Sum(Aggregation):
    """sum_w h(w)."""

    name, title, takes_weights = "sum", "a GNN that sums", True

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return "no constant-time bound is known for a sum, which multiplies a sample's error by the degree"
