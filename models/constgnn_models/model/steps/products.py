"""Products of two vectors of one node, of one edge, or of the two ends of a link."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from constgnn_models.model.steps.step import BOUND, FINE, ROUNDED, Bounded, LocalStep, lengths
from constgnn_storage.arrays import Doubles


class Product(LocalStep):
    """Of two vectors, coordinate by coordinate."""

    name = "product"

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 2 and widths[0] == widths[1], widths)
        return widths[0]

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        first, second = inputs
        errors = _product_errors(first, second, *(np.abs(each.rows).max(axis=1) for each in inputs))
        errors[ROUNDED] += FINE * lengths(rows := first.rows * second.rows)
        return Bounded(rows, errors)


class Dot(Product):
    name = "dot"

    def width(self, *widths: int) -> int:
        super().width(*widths)
        return 1

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        first, second = inputs
        errors = _product_errors(first, second, *(sizes := [lengths(each.rows) for each in inputs]))
        errors[ROUNDED] += FINE * sizes[0] * sizes[1]
        dots = np.einsum("ij,ij->i", first.rows, second.rows, dtype=np.float64)
        return Bounded(dots[:, None], errors)


class Dots(Product):
    """The dot product of each `size` coordinates in turn, as for the heads of attention."""

    name, weights = "dots", ("size",)

    def __init__(self, size: Any) -> None:
        self.size = size

    def width(self, *widths: int) -> int:
        self._require(self.size.item() > 0 == super().width(*widths) % self.size.item(), widths)
        return int(widths[0] // self.size.item())

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        parts = [
            each.rows.reshape(len(each.rows), each.rows.shape[1] // self.size.item(), self.size.item())
            for each in inputs
        ]
        sizes = [np.sqrt(np.einsum("ijk,ijk->ij", each, each)) for each in parts]
        errors = _product_errors(inputs[0], inputs[1], sizes[0].max(axis=1), sizes[1].max(axis=1))
        errors[ROUNDED] += FINE * lengths(sizes[0] * sizes[1])
        return Bounded(np.einsum("ijk,ijk->ij", *parts), errors)


def _product_errors(first: Bounded, second: Bounded, first_size: Doubles, second_size: Doubles) -> Doubles:
    """(a + e)(b + f) - ab = af + be + ef. The part of ef that involves rounding goes to `ROUNDED`."""
    errors = first_size * second.errors + second_size * first.errors
    errors[BOUND] += (both := first.errors[BOUND] * second.errors[BOUND])
    errors[ROUNDED] += first.errors.sum(axis=0) * second.errors.sum(axis=0) - both
    return np.asarray(errors)
