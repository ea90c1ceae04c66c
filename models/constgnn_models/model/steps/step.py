"""What every step says of itself: its stored form, its forward pass, and what it does to a bound."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Ball
from constgnn_storage.jit import reordering_kernel

if TYPE_CHECKING:
    from torch import Tensor

NO_ALGORITHM = "no algorithm approximates {} in constant time (Sato et al., Theorem {})"


BOUND, ROUNDED = 0, 1
FINE = 8 * float(np.finfo(np.float64).eps)
"""A generous share of a vector's length for what one float64 operation on it can lose."""
SINGLE = float(np.finfo(np.float32).eps)
"""Twice the share of its length that a vector can lose by being kept in float32."""
USELESS = 1e30
"""Stands for a bound where there is none. Unlike infinity, it can be taken out of a sum again."""
NOT_FINITE = (
    "these features and weights are so large that float32 overflows, or a function is given a number that "
    "it does not take, as in log(0) or a row that an nn.Embedding lacks"
)
_LARGEST = float(np.finfo(np.float32).max)


class Bounded(NamedTuple):
    """A vector for each of some nodes, and how far each may be from the true one."""

    rows: NDArray[Any]
    """Shape (nodes, width). Steps work in float64."""
    errors: Doubles
    """Shape (2, nodes): at `BOUND` a proven distance, and at `ROUNDED` a generous estimate of rounding."""

    @staticmethod
    def exact(rows: NDArray[Any]) -> Bounded:
        return Bounded(rows, np.zeros((2, len(rows))))

    def widened(self) -> Bounded:
        return Bounded(self.rows.astype(np.float64, copy=False), self.errors)

    def kept_as(self, kind: np.dtype[Any]) -> Bounded:
        """In that type of number, and charged for what it loses. Features, for one, lose nothing."""
        rows, errors = np.require(self.rows, requirements=["C", "W"]), self.errors.copy()
        held = np.empty(rows.shape, kind)
        if not _narrow(rows, held, errors[ROUNDED]):
            raise InvalidRequest(NOT_FINITE)
        return Bounded(held, errors)


@reordering_kernel
def _narrow(rows: NDArray[Any], held: NDArray[Any], rounding: Doubles) -> bool:
    """False if a vector is too long for float32, or is not finite."""
    fits = True
    for i in range(len(rows)):
        square = lost = 0.0
        for j in range(rows.shape[1]):
            number = np.float64(rows[i, j])
            held[i, j] = number
            square += number * number
            lost += abs(held[i, j] - number)
        fits &= square <= _LARGEST**2
        rounding[i] += SINGLE * np.sqrt(square) if lost else 0.0
    return fits


def lengths(rows: NDArray[Any]) -> Doubles:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))


class Step:
    name: ClassVar[str]
    """As it is stored, and as users write it."""
    weights: ClassVar[tuple[str, ...]] = ()
    """The stored names of its arrays, which are also its attributes and the order of its arguments."""

    def obstacle(self, neighbors: Iterable[Step]) -> str | None:
        """Why no sample has a bound, given the steps beside it. Only a step with a proof returns None."""
        return f"no constant-time bound is known for {self.name}"

    def converted(self, convert: Callable[[Any], Any]) -> Self:
        """The same step with each of its arrays converted, such as to a tensor on some device."""
        return type(self)(*(convert(getattr(self, name)) for name in self.weights))

    def width(self, *widths: int) -> int:
        """Of its output, given those of its inputs. It refuses inputs that do not fit."""
        self._require(len(widths) == 1, widths)
        return widths[0]

    def _require(self, fits: bool, widths: Sequence[int]) -> None:
        if not fits:
            shapes = "".join(f", {name} {getattr(self, name).shape}" for name in self.weights)
            raise InvalidRequest(f"the step {self.name} does not fit inputs of widths {list(widths)}{shapes}")


class LocalStep(Step, ABC):
    """It computes each node's vector from vectors of that node alone."""

    @abstractmethod
    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        """In numpy, with its error rule: "Steps" in docs/design/proof-index.md."""

    def vectors(self, *inputs: NDArray[Any]) -> Any:
        """The same without errors."""
        return self.apply([Bounded.exact(rows) for rows in inputs]).rows


class MapStep(LocalStep):
    """One with a single input."""

    slope: float
    """Two outputs are at most this many times as far apart as their inputs, unless `carry` knows better."""

    @abstractmethod
    def on_host(self, values: NDArray[Any]) -> Any:
        """In numpy, on the last axis."""

    def carry(self, given: Bounded) -> Doubles:
        """The errors of the outputs."""
        return self.slope * given.errors

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        return Bounded(self.on_host(inputs[0].rows), self.carry(inputs[0]))

    def vectors(self, *inputs: NDArray[Any]) -> Any:
        return self.on_host(inputs[0])


class NodeStep(MapStep):
    """One that keeps the width, and can follow the product in a `Stage`."""

    @abstractmethod
    def forward(self, rows: Tensor) -> Tensor:
        """From shape (nodes, width) to the same. It may overwrite `rows`."""

    @abstractmethod
    def image(self, ball: Ball) -> Ball:
        """A ball that holds the output for every input in `ball`."""
