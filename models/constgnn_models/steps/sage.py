"""The weights of GraphSAGE (Hamilton, Ying and Leskovec 2017) and GCN, apart from any device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest

AGGREGATORS = ("mean", "gcn", "pool", "symmetric")
ACTIVATIONS = ("relu", "sigmoid", "tanh", "none")
NORMALIZATIONS = ("none", "before", "after")


class Linear(NamedTuple):
    """weight x + bias, with `weight` of shape (out, in)."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Layer:
    """h'(u) = activation(root h(u) + neighbor aggregate_w h(w) + bias), with matrices of shape (out, in)."""

    root: Floats
    neighbor: Floats
    bias: Floats
    activation: str
    normalize: str = "none"
    """Whether the vector is scaled to unit length `before` the activation, as in PyG, or `after` it."""
    projection: Linear | None = None
    """With the aggregator `pool`, each neighbour may pass through relu(projection) before the maximum."""


@dataclass(frozen=True, eq=False)
class Sage:
    """The aggregate over no neighbours is zero. Over some it is, by `aggregator`:

    - `mean`: their mean.
    - `gcn`: the mean over them and u itself. `root` is zero.
    - `pool`: their maximum, coordinate by coordinate.
    - `symmetric`: GCN's sum of h(w) / sqrt(d(u) d(w)), once every node has a self-loop. `root` is zero.

    A model with `classes` also classifies. Its logits are `head` of the embedding, or the embedding itself.
    """

    layers: tuple[Layer, ...]
    aggregator: str = "mean"
    head: Linear | None = None
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_choice("aggregator", self.aggregator, AGGREGATORS)
        if not self.layers:
            raise InvalidRequest("a model needs at least one layer")
        for number, layer in enumerate(self.layers, 1):
            self._check(number, layer)
        self._check_classes()

    @property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        return [self.layers[0].neighbor.shape[1], *(len(layer.bias) for layer in self.layers)]

    def _check(self, number: int, layer: Layer) -> None:
        _check_choice("activation", layer.activation, ACTIVATIONS)
        _check_choice("normalisation", layer.normalize, NORMALIZATIONS)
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
        _check_finite(f"layer {number}", layer.root, layer.neighbor, layer.bias)
        if self.aggregator in ("gcn", "symmetric") and layer.root.any():
            raise InvalidRequest(
                f"layer {number} has a root weight, which the {self.aggregator} aggregator does not use"
            )
        if layer.projection:
            if self.aggregator != "pool":
                raise InvalidRequest(f"layer {number} projects its neighbours, which only pool can reproduce")
            _check_linear(f"the projection of layer {number}", layer.projection, (shape[1], shape[1]))

    def _check_classes(self) -> None:
        if not self.head and not self.classes:
            return
        outputs = len(self.head.weight) if self.head else self.widths[-1]
        if len(self.classes) != outputs:
            raise InvalidRequest(
                f"the model has {outputs} outputs, but {len(self.classes)} classes are named"
            )
        if outputs < 2 or len(set(self.classes)) < outputs:
            raise InvalidRequest("a classifier needs two or more classes, with different names")
        if self.head:
            _check_linear("the head", self.head, (outputs, self.widths[-1]))


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidRequest(f"{what} {value!r} is not one of {', '.join(choices)}")


def _check_linear(what: str, linear: Linear, shape: tuple[int, int]) -> None:
    if linear.weight.shape != shape or linear.bias.shape != shape[:1]:
        raise InvalidRequest(
            f"{what} has weight {linear.weight.shape} and bias {linear.bias.shape}, where {shape} and "
            f"{shape[:1]} would fit"
        )
    _check_finite(what, *linear)


def _check_finite(what: str, *arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise InvalidRequest(f"{what} has a weight that is NaN or infinite in float32")
