"""What comes back: the guarantee travels with the gradient."""

from dataclasses import dataclass

from constgnn_models.model.steps.linear import Linear
from constgnn_storage.arrays import Floats
from constgnn_storage.sampling.meter import Queries


@dataclass(frozen=True, eq=False)
class LayerGradient:
    """Shaped as the layer's weights. `root` is zero where the aggregator has no root weight."""

    root: Floats
    neighbor: Floats
    bias: Floats
    projection: Linear | None = None


@dataclass(frozen=True, eq=False)
class Gradient:
    """With probability 1 - delta, all `layers` together are within `error_bound`, in Frobenius norm, of the
    gradient of cotangent . z(node) on the whole neighbourhood."""

    node: str
    layers: tuple[LayerGradient, ...]
    error_bound: float
    exact: bool
    queries: Queries
    query_budget: int | None
    seed: int
