"""Products of two vectors of one node, or of the two ends of a link."""

from collections.abc import Sequence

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


def _product_errors(first: Bounded, second: Bounded, first_size: Doubles, second_size: Doubles) -> Doubles:
    """(a + e)(b + f) - ab = af + be + ef. The part of ef that involves rounding goes to `ROUNDED`."""
    errors = first_size * second.errors + second_size * first.errors
    errors[BOUND] += (both := first.errors[BOUND] * second.errors[BOUND])
    errors[ROUNDED] += first.errors.sum(axis=0) * second.errors.sum(axis=0) - both
    return np.asarray(errors)
