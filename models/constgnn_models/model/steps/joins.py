"""Steps that join branches of one node: residuals and jumping knowledge."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import FINE, ROUNDED, Bounded, LocalStep, lengths
from constgnn_storage.arrays import Doubles


class Add(LocalStep):
    name = "add"
    join: np.ufunc = np.add

    def width(self, *widths: int) -> int:
        self._require(len(set(widths)) == 1, widths)
        return widths[0]

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        errors = np.sum([each.errors for each in inputs], axis=0)
        errors[ROUNDED] += FINE * sum(lengths(each.rows) for each in inputs)
        return Bounded(self.vectors(*(each.rows for each in inputs)), errors)

    def vectors(self, *inputs: NDArray[Any]) -> Any:
        return reduce(self.join, inputs)


class Largest(Add):
    """The maximum of the branches, coordinate by coordinate."""

    name, join = "largest", np.maximum

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        return Bounded(self.vectors(*(each.rows for each in inputs)), _in_quadrature(inputs))


class Concat(LocalStep):
    name = "concat"

    def width(self, *widths: int) -> int:
        self._require(bool(widths), widths)
        return sum(widths)

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        return Bounded(np.hstack([each.rows for each in inputs]), _in_quadrature(inputs))


def _in_quadrature(inputs: Sequence[Bounded]) -> Doubles:
    return np.asarray(reduce(np.hypot, (each.errors for each in inputs)))
