"""GraphSAGE and GCN as users describe them, and as format 1 stores them, spelt out in steps."""

from dataclasses import dataclass, field

import numpy as np

from constgnn_models.steps.activations import Relu
from constgnn_models.steps.kinds import ACTIVATIONS, AGGREGATORS
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.maximum import Maximum
from constgnn_models.steps.model import Chain, Gnn, Stage
from constgnn_models.steps.needs import NO_NEEDS, Needs
from constgnn_models.steps.normalize import Normalize
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_choice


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


@dataclass(frozen=True, eq=False, init=False)
class Sage(Gnn):
    """Layers that share one aggregator. If it includes the node itself, each layer's `root` is zero."""

    stages: tuple[Stage, ...] = field(init=False, repr=False)
    multilabel: bool = field(init=False, repr=False, default=False)
    layers: tuple[Layer, ...] = ()
    aggregator: str = "mean"

    def __init__(
        self,
        layers: tuple[Layer, ...],
        aggregator: str = "mean",
        head: Linear | None = None,
        classes: tuple[str, ...] = (),
        returns: str = "",
        needs: Needs = NO_NEEDS,
    ) -> None:
        vars(self).update(layers=layers, aggregator=check_choice("aggregator", aggregator, AGGREGATORS))
        stages = tuple(self._stage(number, layer) for number, layer in enumerate(layers, 1))
        super().__init__(stages, head, classes, False, returns, needs)

    def _stage(self, number: int, layer: Layer) -> Stage:
        aggregation, shape = AGGREGATORS[self.aggregator], layer.neighbor.shape
        activation, unit = ACTIVATIONS[check_choice("activation", layer.activation, ACTIVATIONS)], Normalize()
        orders = {"none": (activation,), "before": (unit, activation), "after": (activation, unit)}
        after = orders[check_choice("normalisation", layer.normalize, orders)]
        if len(shape) != 2 or 0 in shape or layer.root.shape != shape or layer.bias.shape != shape[:1]:
            raise InvalidRequest(
                f"layer {number} has shapes that do not fit: neighbour weight {shape}, "
                f"root weight {layer.root.shape}, bias {layer.bias.shape}"
            )
        if number > 1 and shape[1] != (given := len(self.layers[number - 2].bias)):
            raise InvalidRequest(
                f"layer {number} takes {shape[1]} inputs, but layer {number - 1} gives {given}"
            )
        if aggregation.includes_self and layer.root.any():
            raise InvalidRequest(
                f"layer {number} has a root weight, which the {self.aggregator} aggregator does not use"
            )
        if layer.projection and not isinstance(aggregation, Maximum):
            raise InvalidRequest(f"layer {number} projects its neighbours, which only pool can reproduce")
        weight = layer.neighbor if aggregation.includes_self else np.hstack([layer.root, layer.neighbor])
        message = Chain(layer.projection, (Relu(),)) if layer.projection else None
        return Stage(aggregation, Chain(Linear(weight, layer.bias), after), message)
