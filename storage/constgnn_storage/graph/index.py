"""What a graph knows of an index: whose it is, and which columns hold it. Their meaning is the models'."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Index:
    model: str
    model_version: str
    layers: int
    tolerance: float
    automatic: bool
    """Whether the tolerance was left to the build, so that a rebuild chooses it anew."""
    build: str
    """Random, and part of each column's name. So no row of one build can pass for a row of another."""
    drift: float | None = None
    """Where rows carry their own bounds: the share of its length by which a message may drift."""
    precise: bool = False
    """Whether rows that carry their own bounds hold their vectors in float64."""
    outdated: bool = False
    """Whether its rows cannot be used. The graph then lacks its columns, and it waits to be built again."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """One of bytes for each level, from 0 to `layers`."""
        return tuple(f"index_{self.build}_{level}" for level in range(self.layers + 1))

    @property
    def owner(self) -> str:
        return f"{self.model}@{self.model_version}"
