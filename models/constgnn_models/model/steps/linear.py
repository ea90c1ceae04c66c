"""The matrix product, and its diagonal case."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import FINE, ROUNDED, SINGLE, Bounded, MapStep, NodeStep, Step, lengths
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Doubles
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Ball

if TYPE_CHECKING:
    from torch import Tensor


_NARROW = 256
"""Past this width a product's rounding grows with it: twice as many equal terms may all round one way."""
LARGE_BIAS = 2.0**8
"""A larger one is likely to cancel against features that lie far from zero, which needs all its digits."""


def product_rounding(inputs: int, unit: float = ROUNDING) -> float:
    """What a product can lose, as a share of the size of its terms. It is float32, unless `unit` says not."""
    return unit * max(1, inputs / _NARROW)


def operator_norm(matrix: NDArray[Any]) -> float:
    """By SVD: power iteration would err on the low side."""
    return float(np.linalg.norm(matrix.astype(np.float64), 2)) * SAFE_SIDE


@dataclass(frozen=True, eq=False)
class Linear(MapStep):
    """weight x + bias, with `weight` of shape (outputs, inputs). It also unpacks as that pair."""

    name, weights = "linear", ("weight", "bias")
    weight: Any
    bias: Any

    def __getitem__(self, index: int | slice) -> Any:
        return (self.weight, self.bias)[index]

    def forward(self, *inputs: Tensor) -> Tensor:
        """x is the inputs side by side."""
        out: Tensor = self.bias
        for rows, matrix in zip(inputs, self.weight.chunk(len(inputs), dim=1), strict=True):
            out = out.addmm(rows, matrix.T)
        return out

    @cached_property
    def slope(self) -> float:  # type: ignore[override]
        return operator_norm(self.weight)

    def width(self, *widths: int) -> int:
        self._require(
            self.bias.ndim == len(widths) == 1 and self.weight.shape == (len(self.bias), *widths), widths
        )
        return len(self.bias)

    def on_host(self, values: NDArray[Any]) -> Any:
        out = values @ (self._matrix if values.dtype == np.float64 else self.weight.T)
        out += self.bias
        return out

    def carry(self, given: Bounded) -> Doubles:
        terms = product_rounding(len(self._columns), FINE) * (np.abs(given.rows) @ self._columns)
        return _affine_errors(self, given, self.slope, terms)

    @cached_property
    def _matrix(self) -> Doubles:
        return np.asarray(self.weight.T, np.float64)

    @cached_property
    def _columns(self) -> Doubles:
        """The length of each. A huge input, such as a time, costs little where its weights are tiny."""
        return lengths(self._matrix)

    def check(self, what: str, shape: tuple[int, int]) -> None:
        if self.weight.shape != shape or self.bias.shape != shape[:1]:
            raise InvalidRequest(
                f"{what} has weight {self.weight.shape} and bias {self.bias.shape}, where {shape} and "
                f"{shape[:1]} would fit"
            )
        if not (np.isfinite(self.weight).all() and np.isfinite(self.bias).all()):
            raise InvalidRequest(f"{what} has a weight that is NaN or infinite in float32")


class Readout(Linear, NodeStep):
    """A linear layer after the last activation. The sampler's proof asks only for a slope of it."""

    def obstacle(self, neighbors: Iterable[Step]) -> None:
        return None

    def image(self, ball: Ball) -> Ball:
        return Ball(self.on_host(ball.centre), self.slope * ball.radius)


@dataclass(frozen=True, eq=False)
class Scale(MapStep):
    """weight * x + bias, coordinate by coordinate."""

    name, weights = "scale", ("weight", "bias")
    weight: Any
    bias: Any

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and self.weight.shape == self.bias.shape == widths, widths)
        return widths[0]

    def on_host(self, values: NDArray[Any]) -> Any:
        return values * self.weight + self.bias

    def carry(self, given: Bounded) -> Doubles:
        terms = FINE * lengths(given.rows * self.weight)
        return _affine_errors(self, given, float(np.abs(self.weight).max()), terms)


def has_rounded_bias(step: Step) -> bool:
    """A large bias in float32 may have been rounded when the model was saved, which no arithmetic undoes."""
    if not isinstance(step, Linear | Scale):
        return False
    return bool(step.bias.dtype == np.float32 and np.abs(step.bias).max() > LARGE_BIAS)


def _affine_errors(step: Linear | Scale, given: Bounded, norm: float, terms: Doubles) -> Doubles:
    errors = norm * given.errors
    errors[ROUNDED] += terms + (SINGLE if has_rounded_bias(step) else FINE) * lengths(step.bias[None])
    return errors
