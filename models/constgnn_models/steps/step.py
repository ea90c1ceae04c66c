"""What every step says of itself: its stored form, its forward pass, and what it does to a bound."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from constgnn_storage.graph.oracles import Ball

if TYPE_CHECKING:
    from torch import Tensor

NO_ALGORITHM = "no algorithm approximates {} in constant time (Sato et al., Theorem {})"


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


class NodeStep(Step, ABC):
    """It maps each node's vector to one of the same width."""

    slope: float
    """Two outputs are at most this many times as far apart as their inputs."""

    @abstractmethod
    def forward(self, rows: Tensor) -> Tensor:
        """From shape (nodes, width) to the same. It may overwrite `rows`."""

    @abstractmethod
    def image(self, ball: Ball) -> Ball:
        """A ball that holds the output for every input in `ball`."""
