"""Functions of one number that rise with a bounded slope. "The layer below the last" in docs/proof.md."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.step import NO_ALGORITHM, NodeStep, Step
from constgnn_storage.arrays import SAFE_SIDE, Doubles
from constgnn_storage.graph.oracles import Ball

if TYPE_CHECKING:
    from torch import Tensor


class Activation(NodeStep):
    slope = 1.0
    curvature = math.inf
    """The largest second derivative."""
    limits = (-math.inf, math.inf)
    """Its least and greatest value."""
    gradient_obstacle: str | None = "no bound is known for the gradients of this activation"
    """None only with a finite `curvature` and a `derivative`."""
    unit_obstacle: str | None = None
    """What is proved impossible beside an L2 normalisation."""

    @abstractmethod
    def on_host(self, values: NDArray[Any]) -> Any:
        """`forward` in numpy, for the bounds and for blocks too small to be worth a call into torch."""

    def derivative(self, outputs: Doubles) -> Doubles:
        """At the inputs that gave these outputs."""
        return np.ones_like(outputs)

    def obstacle(self, neighbors: Iterable[Step]) -> None:
        return None

    def image(self, ball: Ball) -> Ball:
        (low, high), width, radius = self.limits, len(ball.centre), self.slope * ball.radius
        if (corner := (high - low) / 2 * math.sqrt(width) * SAFE_SIDE) < radius:
            return Ball(np.full(width, (low + high) / 2), corner)
        return Ball(self.on_host(ball.centre), radius)


class Identity(Activation):
    name, curvature, gradient_obstacle = "none", 0.0, None

    def forward(self, rows: Tensor) -> Tensor:
        return rows

    def on_host(self, values: NDArray[Any]) -> Any:
        return values


class Relu(Activation):
    name = "relu"
    gradient_obstacle = NO_ALGORITHM.format("the gradients of ReLU", 7)
    unit_obstacle = NO_ALGORITHM.format("ReLU with L2 normalisation", 6)

    def forward(self, rows: Tensor) -> Tensor:
        return rows.relu_()

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.maximum(values, 0)


class Sigmoid(Activation):
    name, slope, limits = "sigmoid", 0.25, (0.0, 1.0)
    curvature, gradient_obstacle = 1 / (6 * math.sqrt(3)), None

    def forward(self, rows: Tensor) -> Tensor:
        return rows.sigmoid_()

    def on_host(self, values: NDArray[Any]) -> Any:
        return 1 / (1 + np.exp(-np.maximum(values, -80)))  # the exponential must fit in float32

    def derivative(self, outputs: Doubles) -> Doubles:
        return outputs * (1 - outputs)


class Tanh(Activation):
    name, limits = "tanh", (-1.0, 1.0)
    curvature, gradient_obstacle = 4 / (3 * math.sqrt(3)), None

    def forward(self, rows: Tensor) -> Tensor:
        return rows.tanh_()

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.tanh(values)

    def derivative(self, outputs: Doubles) -> Doubles:
        return 1 - outputs**2
