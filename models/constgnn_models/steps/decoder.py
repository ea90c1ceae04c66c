"""A model's own score for a link, from the embeddings of its two ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from constgnn_models.steps.joins import Add
from constgnn_models.steps.step import BOUND, FINE, ROUNDED, Bounded, LocalStep, lengths
from constgnn_storage.arrays import ROUNDING, Doubles
from constgnn_storage.errors import InvalidRequest


class Product(Add):
    """Of two vectors, coordinate by coordinate."""

    name = "product"

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 2, widths)
        return super().width(*widths)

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


@dataclass(frozen=True, eq=False)
class Decoder:
    """Values 0 and 1 are the embeddings of source and target, and value i + 2 the output of `wires[i]`."""

    source_type: str
    target_type: str
    wires: tuple[tuple[LocalStep, tuple[int, ...]], ...]

    def check(self, width: int) -> None:
        """`width` is that of an embedding."""
        sizes = [width, width]
        for step, inputs in self.wires:
            wired = isinstance(step, LocalStep) and all(0 <= given < len(sizes) for given in inputs)
            if not (wired and all(np.isfinite(getattr(step, name)).all() for name in step.weights)):
                raise InvalidRequest(f"the link decoder's step {step.name} is misplaced, or not finite")
            sizes.append(step.width(*(sizes[given] for given in inputs)))
        if sizes[-1] != 1:
            raise InvalidRequest(f"the link decoder gives {sizes[-1]} numbers for a pair, and a score is one")

    def scores(self, sources: Bounded, targets: Bounded) -> Bounded:
        """Of width 1, for each row of the two."""
        values = [sources.widened(), targets.widened()]
        with np.errstate(all="ignore"):
            for step, inputs in self.wires:
                values.append(step.apply([values[given] for given in inputs]))
        rows, errors = values[-1]
        return Bounded(
            rows, errors + np.outer([0, ROUNDING], lengths(rows))
        )  # a closing activation rounds too
