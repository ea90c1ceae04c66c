"""The matrix product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from constgnn_models.steps.step import Step
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Linear(Step):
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

    def check(self, what: str, shape: tuple[int, int]) -> None:
        if self.weight.shape != shape or self.bias.shape != shape[:1]:
            raise InvalidRequest(
                f"{what} has weight {self.weight.shape} and bias {self.bias.shape}, where {shape} and "
                f"{shape[:1]} would fit"
            )
        if not (np.isfinite(self.weight).all() and np.isfinite(self.bias).all()):
            raise InvalidRequest(f"{what} has a weight that is NaN or infinite in float32")
