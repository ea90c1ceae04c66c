"""Further functions of a node's vector. Their rules are "Steps" in docs/design/proof-index.md."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.step import BOUND, FINE, ROUNDED, USELESS, Bounded, MapStep, lengths
from constgnn_storage.arrays import SAFE_SIDE, Doubles


class Sin(MapStep):
    name, slope = "sin", 1.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.sin(values)


class Softplus(MapStep):
    name, slope = "softplus", 1.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.logaddexp(values, 0)


class Shares(MapStep):
    """The softmax of a node's own vector."""

    name, slope = "softmax", 0.5

    def on_host(self, values: NDArray[Any]) -> Any:
        weights = np.exp(values - values.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)


class Finite(MapStep):
    """Zero in place of what is not finite, such as one over the degree of a node that no edge reads."""

    name, slope = "finite", 1.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.nan_to_num(values, nan=0, posinf=0, neginf=0)

    def carry(self, given: Bounded) -> Doubles:
        lost = ~np.isfinite(given.rows).all(axis=1) & (given.errors[BOUND] > 0)
        return np.where(lost, USELESS, np.fmin(given.errors, USELESS) * np.isfinite(given.rows).any(axis=1))


class _WithNumbers(MapStep):
    """It has one number, or one for each coordinate."""

    weights = ("numbers",)

    def __init__(self, numbers: Any) -> None:
        self.numbers = numbers

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and self.numbers.shape in ((1,), widths), widths)
        return widths[0]


class AtLeast(_WithNumbers):
    name, slope = "at_least", 1.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.maximum(values, self.numbers)


class _Uneven(MapStep):
    """It has no one slope. Its errors follow from how far it can move within a radius of its input."""

    @abstractmethod
    def reach(self, rows: Doubles, radii: Doubles) -> Doubles:
        """For each row, at a positive radius."""

    def carry(self, given: Bounded) -> Doubles:
        bound, both = (self._within(given.rows, radii) for radii in given.errors.cumsum(axis=0))
        return np.stack([bound, np.maximum(both - bound, 0)])

    def _within(self, rows: Doubles, radii: Doubles) -> Doubles:
        return np.where(radii == 0, 0, np.fmin(SAFE_SIDE * self.reach(rows, radii), USELESS))


class Curve(_Uneven):
    """A smooth function that grows or is not defined everywhere."""

    def apply(self, inputs: Any) -> Bounded:
        rows, errors = super().apply(inputs)
        errors[ROUNDED] += FINE * lengths(np.nan_to_num(rows, nan=0, posinf=0, neginf=0))
        return Bounded(rows, errors)


class Exp(Curve):
    name = "exp"

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.exp(values)

    def reach(self, rows: Doubles, radii: Doubles) -> Doubles:
        return np.asarray(radii * np.exp(rows.max(axis=1) + radii))


class Log(Curve):
    name = "log"

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.log(values)

    def reach(self, rows: Doubles, radii: Doubles) -> Doubles:
        return np.asarray(radii / np.maximum(rows.min(axis=1) - radii, 0))


class Power(Curve, _WithNumbers):
    name = "power"

    def on_host(self, values: NDArray[Any]) -> Any:
        return values ** self.numbers.astype(values.dtype)

    def reach(self, rows: Doubles, radii: Doubles) -> Doubles:
        powers, sizes, near = self.numbers.astype(float), np.abs(rows), radii[:, None]
        steepest = np.where(powers < 1, np.maximum(sizes - near, 0), sizes + near)
        moved = radii * (np.abs(powers) * steepest ** (powers - 1)).max(axis=1)
        if len(set(powers)) == 1 and 0 < (power := powers[0]) < 1:  # a root is steep at zero, but not far
            moved = np.fmin(moved, radii**power * rows.shape[1] ** ((1 - power) / 2))
        return np.asarray(moved)


class _Jumping(_Uneven):
    """Each coordinate may jump by `height` where it crosses a threshold, and has `slope` elsewhere."""

    height = 1.0

    @abstractmethod
    def gaps(self, rows: Doubles) -> Doubles:
        """From each coordinate to its nearest threshold."""

    def reach(self, rows: Doubles, radii: Doubles) -> Doubles:
        crossing = np.sort(self.gaps(rows) ** 2, axis=1).cumsum(axis=1) <= (SAFE_SIDE * radii[:, None]) ** 2
        return np.asarray(self.slope * radii + self.height * np.sqrt(crossing.sum(axis=1)))

    def carry(self, given: Bounded) -> Doubles:
        """A number that lies right on a threshold, as a count does, is taken to have escaped rounding."""
        errors, gaps = super().carry(given), self.gaps(given.rows)
        clear = ((gaps == 0) | ~(gaps < given.errors[ROUNDED, :, None])).all(axis=1)
        errors[ROUNDED, clear & (given.errors[BOUND] == 0)] = 0
        return errors


class Above(_Jumping, _WithNumbers):
    """1 above the threshold, and otherwise 0."""

    name, slope = "above", 0.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return (values > self.numbers).astype(values.dtype)

    def gaps(self, rows: Doubles) -> Doubles:
        return np.asarray(np.abs(rows - self.numbers))


class ZeroUpTo(Above):
    """x above the threshold, and otherwise 0. PyG's standard deviation ends in this."""

    name, slope = "zero_up_to", 1.0

    def __init__(self, numbers: Any) -> None:
        self.numbers, self.height = numbers, float(np.abs(numbers).max())

    def on_host(self, values: NDArray[Any]) -> Any:
        return values * (values > self.numbers)

    def carry(self, given: Bounded) -> Doubles:
        return _Uneven.carry(self, given)


class Floor(_Jumping):
    name, slope = "floor", 1.0

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.floor(values)

    def gaps(self, rows: Doubles) -> Doubles:
        return np.asarray(np.abs(rows - np.rint(rows)))


class Truncate(Floor):
    name = "truncate"

    def on_host(self, values: NDArray[Any]) -> Any:
        return np.trunc(values)


class Lookup(MapStep):
    """For each coordinate, the row of `table` that it numbers. Any other number gives NaN."""

    name, weights = "lookup", ("table",)

    def __init__(self, table: Any) -> None:
        self.table, self._rows = table, np.vstack([table, np.full(table.shape[1:], np.nan)])
        self._diameter = 2 * SAFE_SIDE * float(lengths(table).max(initial=0))

    def width(self, *widths: int) -> int:
        self._require(len(widths) == 1 and self.table.ndim == 2, widths)
        return int(widths[0] * self.table.shape[1])

    def on_host(self, values: NDArray[Any]) -> Any:
        known = (values >= 0) & (values < len(self.table)) & (values == np.floor(values))
        return self._rows[np.where(known, values, -1).astype(int)].reshape(len(values), -1)

    def carry(self, given: Bounded) -> Doubles:
        """Two whole numbers that differ are at least 1 apart."""
        return np.minimum(np.floor(2 * given.errors), math.sqrt(given.rows.shape[1])) * self._diameter
