"""Steps that join branches of one node: residuals and jumping knowledge."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import FINE, ROUNDED, USELESS, Bounded, LocalStep, MapStep, lengths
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


class Columns(MapStep):
    """Those from the first number of `span` up to the second."""

    name, weights, slope = "columns", ("span",), 1.0

    def __init__(self, span: Any) -> None:
        self.span, self._part = span, slice(*span.tolist())

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and 0 <= self._part.start < self._part.stop <= widths[0], widths)
        return int(self._part.stop - self._part.start)

    def on_host(self, values: NDArray[Any]) -> Any:
        return values[:, self._part]


class Where(LocalStep):
    """The second input where the first, which holds 0 and 1, is 1, and otherwise the third."""

    name = "where"

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 3 and len(set(widths)) == 1, widths)
        return widths[0]

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        (tests, doubts), first, second = inputs
        chosen, unsure = tests > 0.5, doubts.cumsum(axis=0) >= 0.5
        used = chosen.any(axis=1) | unsure[-1], ~chosen.all(axis=1) | unsure[-1]
        errors = np.hypot(np.where(used[0], first.errors, 0), np.where(used[1], second.errors, 0))
        unsure[1] &= ~unsure[0]
        errors += np.where(unsure, np.fmin(lengths(first.rows - second.rows), USELESS), 0)
        return Bounded(np.where(chosen, first.rows, second.rows), errors)


def _in_quadrature(inputs: Sequence[Bounded]) -> Doubles:
    return np.asarray(reduce(np.hypot, (each.errors for each in inputs)))
