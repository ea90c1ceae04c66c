"""Functions of one number that rise with a bounded slope. "The layer below the last" in
docs/design/proof.md.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import NO_ALGORITHM, Bounded, NodeStep, Step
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

    def derivative(self, outputs: Doubles) -> Doubles:
        """At the inputs that gave these outputs."""
        return np.ones_like(outputs)

    def obstacle(self, neighbors: Iterable[Step]) -> str | None:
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

    def carry(self, given: Bounded) -> Doubles:
        """An input that is negative everywhere must first rise to zero."""
        below, total = np.minimum(given.rows.max(axis=1), 0), given.errors.cumsum(axis=0)
        np.maximum(total + below, 0, out=total)
        total[1] -= total[0]
        return np.where(below < 0, total, given.errors)


class LeakyRelu(Activation):
    """x, or `leak` times x below zero. With a leak for each coordinate it is PReLU."""

    name, weights = "leaky_relu", ("leak",)

    def __init__(self, leak: Any) -> None:
        self.leak, self.slope = leak, max(1.0, float(abs(leak).max()))

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and self.leak.shape in ((1,), widths), widths)
        return widths[0]

    def obstacle(self, neighbors: Iterable[Step]) -> str | None:
        return "no constant-time bound is known for an activation that falls" if self.leak.min() < 0 else None

    def forward(self, rows: Tensor) -> Tensor:
        return rows.where(rows >= 0, rows * self.leak)

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.maximum(values, 0) + np.minimum(values, 0) * self.leak


class Elu(LeakyRelu):
    """x, or `leak` times e^x - 1 below zero."""

    name = "elu"

    def forward(self, rows: Tensor) -> Tensor:
        return rows.where(rows >= 0, rows.expm1() * self.leak)

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.maximum(values, 0) + np.expm1(np.minimum(values, 0)) * self.leak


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
