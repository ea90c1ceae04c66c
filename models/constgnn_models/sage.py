"""GraphSAGE's weights (Hamilton, Ying and Leskovec 2017), apart from any device."""

from dataclasses import dataclass

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest

AGGREGATORS = ("mean", "gcn")
ACTIVATIONS = ("relu", "sigmoid", "tanh", "none")


@dataclass(frozen=True, eq=False)
class Layer:
    """h'(u) = activation(root h(u) + neighbor mean_w h(w) + bias), with matrices of shape (out, in)."""

    root: Floats
    neighbor: Floats
    bias: Floats
    activation: str


@dataclass(frozen=True, eq=False)
class Sage:
    """With the aggregator `gcn` the mean runs over the neighbours and u itself, and `root` is zero."""

    layers: tuple[Layer, ...]
    aggregator: str = "mean"

    def __post_init__(self) -> None:
        if self.aggregator not in AGGREGATORS:
            raise InvalidRequest(f"aggregator {self.aggregator!r} is not one of {', '.join(AGGREGATORS)}")
        if not self.layers:
            raise InvalidRequest("a model needs at least one layer")
        for number, layer in enumerate(self.layers, 1):
            self._check(number, layer)

    @property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        return [self.layers[0].neighbor.shape[1], *(len(layer.bias) for layer in self.layers)]

    def _check(self, number: int, layer: Layer) -> None:
        if layer.activation not in ACTIVATIONS:
            raise InvalidRequest(f"activation {layer.activation!r} is not one of {', '.join(ACTIVATIONS)}")
        shape = layer.neighbor.shape
        if len(shape) != 2 or 0 in shape or layer.root.shape != shape or layer.bias.shape != shape[:1]:
            raise InvalidRequest(
                f"layer {number} has shapes that do not fit: neighbour weight {shape}, "
                f"root weight {layer.root.shape}, bias {layer.bias.shape}"
            )
        if number > 1 and shape[1] != (given := len(self.layers[number - 2].bias)):
            raise InvalidRequest(
                f"layer {number} takes {shape[1]} inputs, but layer {number - 1} gives {given}"
            )
        if not all(np.isfinite(array).all() for array in (layer.root, layer.neighbor, layer.bias)):
            raise InvalidRequest(f"layer {number} has a weight that is NaN or infinite in float32")
        if self.aggregator == "gcn" and layer.root.any():
            raise InvalidRequest(f"layer {number} has a root weight, which the gcn aggregator does not use")
