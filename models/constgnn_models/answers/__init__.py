"""What a caller asks for, and what comes back: the guarantee travels with the value."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bools, Doubles, Floats, Ints, Words
from constgnn_storage.errors import ConstgnnError, InvalidRequest
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.sampling.meter import INDEX, Queries

MAX_QUERIES = 10**7


@dataclass(frozen=True)
class Ask:
    epsilon: float = 0.1
    delta: float = 0.05
    max_queries: int = MAX_QUERIES
    best_effort: bool = False
    gain: float = 1.0
    """Epsilon is about something that moves at most this many times as far as the embedding does."""

    @property
    def distance(self) -> float:
        """The error allowed in the embedding."""
        return min(float(self.epsilon) / self.gain, 1e300)

    @property
    def has_head(self) -> bool:
        """Whether epsilon is about the probabilities that a head makes of the embedding."""
        return self.gain != 1

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < math.inf:
            raise InvalidRequest(f"epsilon must be a finite number, 0 or more, not {self.epsilon}")
        if not 0 < self.delta < 1:
            raise InvalidRequest(f"delta must lie strictly between 0 and 1, not {self.delta}")
        if self.max_queries < 1:
            raise InvalidRequest(f"max_queries must be at least 1, not {self.max_queries}")


class Limits(NamedTuple):
    """What a scheduler allows one try at a batch. It changes no answer."""

    most_queries: int = WHOLE
    """A node that needs more gets `Postponed`."""
    checkpoint: Callable[[], None] = lambda: None
    """Called before each call on the graph. It may raise to give the batch up."""


class Postponed(ConstgnnError):
    """Never seen by a caller: the scheduler that set the limits tries again."""

    code = "postponed"


class Embedding(NamedTuple):
    """With probability 1 - delta, `value` is within `error_bound` of the full-neighbourhood embedding."""

    node: str
    value: Floats
    error_bound: float
    exact: bool
    queries: Queries
    query_budget: int | None
    seed: int


@dataclass(frozen=True)
class Answers:
    """A batch's answers as columns, in the order asked. A node in `errors` has no value and no bound."""

    nodes: Sequence[str]
    values: Floats
    """If worked out in float64 for a head they stay so, since the head may cancel their leading digits."""
    bounds: Doubles
    exact: Bools
    degrees: Ints
    counts: Ints
    """One row a node and one column an oracle. A refused node's row holds what it spent first."""
    budgets: list[int | None]
    seeds: Words
    errors: dict[int, ConstgnnError]
    rounding: Doubles | None = None
    """Only where it differs from node to node. `Estimator.rounding` gives it for any model."""
    row_versions: Ints | None = None
    """For an answer from one row of an index, the version that wrote the row. For any other, -1."""

    @property
    def indexed(self) -> Bools:
        return np.asarray(self.counts[:, INDEX] > 0)

    def too_loose(self, ask: Ask) -> list[int]:
        """The places of the answers whose bound does not meet the ask."""
        return [
            place for place in np.flatnonzero(self.bounds > ask.distance).tolist() if place not in self.errors
        ]

    def fail(self, index: int, error: ConstgnnError) -> None:
        self.errors[index] = error
        self.values[index], self.bounds[index], self.exact[index] = math.nan, math.inf, False

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, index: int) -> Embedding:
        """One node's answer. Raises that node's error if it has one."""
        index = range(len(self.nodes))[index]
        if index in self.errors:
            raise self.errors[index]
        return Embedding(
            self.nodes[index],
            self.values[index],
            self.bounds.item(index),
            self.exact.item(index),
            Queries(*self.counts[index].tolist()),
            self.budgets[index],
            self.seeds.item(index),
        )

    def __iter__(self) -> Iterator[Embedding]:
        return (self[index] for index in range(len(self)))
