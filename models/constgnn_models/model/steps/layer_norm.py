"""Layer normalisation of each node's own vector."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import FINE, ROUNDED, Bounded, MapStep, lengths
from constgnn_storage.arrays import Doubles


@dataclass(frozen=True, eq=False)
class LayerNorm(MapStep):
    """(x - mean x) / sqrt(variance of x + eps). Its weight and bias go into the step that follows."""

    name, weights = "layer_norm", ("eps",)
    eps: Any

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and self.eps.shape == (1,) and self.eps[0] > 0, widths)
        return widths[0]

    def on_host(self, values: NDArray[Any]) -> Any:
        centred = values - values.mean(axis=1, keepdims=True)
        deviations = np.sqrt(lengths(centred) ** 2 / values.shape[1] + self.eps)
        return centred / deviations[:, None].astype(values.dtype)

    def carry(self, given: Bounded) -> Doubles:
        rows, errors, width = given.rows, given.errors.copy(), given.rows.shape[1]
        errors[ROUNDED] += FINE * lengths(rows)
        shortest = np.maximum(lengths(rows - rows.mean(axis=1, keepdims=True)) - errors.sum(axis=0), 0)
        return np.asarray(np.minimum(errors / np.sqrt(shortest**2 / width + self.eps), 2 * math.sqrt(width)))
