"""The matrix product, and its diagonal case."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.step import ROUNDED, Bounded, MapStep, lengths
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Doubles
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from torch import Tensor


_NARROW = 256
"""Past this width a product's rounding grows with it: twice as many equal terms may all round one way."""


def product_rounding(inputs: int) -> float:
    """What a float32 product can lose, as a share of the matrix's norm times the vector's length."""
    return ROUNDING * max(1, inputs / _NARROW)


def operator_norm(matrix: NDArray[Any]) -> float:
    """By SVD: power iteration would err on the low side."""
    return float(np.linalg.norm(matrix.astype(np.float64), 2)) * SAFE_SIDE


@dataclass(frozen=True, eq=False)
class Linear(MapStep):
    """weight x + bias, with `weight` of shape (outputs, inputs). It also unpacks as that pair."""

    name, weights = "linear", ("weight", "bias")
    weight: Any
    bias: Any

    def __getitem__(self, index: int) -> Any:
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
        out = values @ self.weight.T
        out += self.bias
        return out

    def carry(self, given: Bounded) -> Doubles:
        return _affine_errors(given, self.slope, product_rounding(self.weight.shape[1]), self.bias)

    def check(self, what: str, shape: tuple[int, int]) -> None:
        if self.weight.shape != shape or self.bias.shape != shape[:1]:
            raise InvalidRequest(
                f"{what} has weight {self.weight.shape} and bias {self.bias.shape}, where {shape} and "
                f"{shape[:1]} would fit"
            )
        if not (np.isfinite(self.weight).all() and np.isfinite(self.bias).all()):
            raise InvalidRequest(f"{what} has a weight that is NaN or infinite in float32")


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
        return _affine_errors(given, float(np.abs(self.weight).max()), ROUNDING, self.bias)


def _affine_errors(given: Bounded, norm: float, rounding: float, bias: NDArray[Any]) -> Doubles:
    errors = norm * given.errors
    errors[ROUNDED] += rounding * norm * lengths(given.rows) + ROUNDING * lengths(bias[None])
    return errors
