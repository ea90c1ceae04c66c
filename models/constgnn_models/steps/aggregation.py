"""Steps that join the messages of a node's neighbours into one vector. Over none it is zero.

Each keeps a running *state* for a node, to which messages are added and from which they are taken away. That
one form serves exact answers, an index's build, and its writes. Proof: "Aggregates" in docs/proof-wired.md.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.step import ROUNDED, Bounded, Step
from constgnn_storage.arrays import Bools, Doubles, Ints
from constgnn_storage.graph.types import RelationKey
from constgnn_storage.jit import kernel, prefetch

COUNT, BOUNDS, ROUNDINGS, LENGTHS = range(4)
TALLY = 8
"""A state starts with the sums of these four over its messages, and then the wear of each sum."""
WORN = 2.0**26
"""2^-53 of its wear is all that a sum has lost. At this many times its size, it is made afresh."""
_ALMOST_LARGEST = 8
"""A sum of eighth powers stands in for a maximum, from which nothing could be taken away."""
_AHEAD, _LINE = 8, 64


class Around(NamedTuple):
    """Of each node."""

    degrees: NDArray[Any]
    looped: Ints
    """1 if it is among its own neighbours, and otherwise 0."""


class Edges(NamedTuple):
    """Those that an aggregation runs over. A graph without types has one relation, with empty names."""

    relation: RelationKey = ("", "", "")
    weighted: bool = False


class Arcs(NamedTuple):
    """The message in row `sources[i]` of `table` goes to state `targets[i]`, or leaves it."""

    targets: Ints
    sources: Ints
    factors: Doubles
    """What each message is multiplied by: its `copies`, or their total weight."""
    table: NDArray[Any]
    first: int
    width: int
    """A message is this many numbers, from place `first` of its row."""
    facts: int
    """The place, with the row read as float64, of the message's bound, rounding and length."""
    copies: Doubles
    """Of each edge. For one that leaves, this and its factor change sign."""
    loops: Bools


class Aggregation(Step):
    """A weighted sum of the node's own message and its neighbours', unless a kind says otherwise."""

    title: str
    """The name of a model that is built on it."""
    includes_self = False
    """Whether the node counts among its neighbours."""
    skips_loops = False
    """Whether a stored self-loop is left out."""
    scales_by_degree = False
    tolerant = True
    """Whether it has an error rule. If not, it must be given exact messages."""
    takes_weights = False
    edges = Edges()

    def over(self, edges: Edges) -> Self:
        step = copy.copy(self)
        step.edges = edges
        return step

    def state_width(self, width: int) -> int:
        return TALLY + width

    def scales(self, around: Around) -> Doubles:
        """With `scales_by_degree`, what each node's message is multiplied by when it is sent."""
        return np.ones(len(around.degrees))

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        """The weights of each node's own message, if that counts, and of the sum of those it was sent."""
        return self.scales(around) ** 2, self.scales(around)

    def add(self, state: Doubles, arcs: Arcs, queries: NDArray[Any] | None) -> None:
        """`queries` are the second input of each node, for a kind that has one."""
        self._add_vectors(state, arcs, queries)
        power = 1 if self.tolerant else _ALMOST_LARGEST
        _tally(state, *arcs[:3], arcs.copies, arcs.table.view(np.float64), arcs.facts, power)

    def worn(self, state: Doubles) -> Bools:
        """The states that must be made afresh from their lists."""
        return np.asarray(~(state[:, TALLY // 2 : TALLY] <= WORN * state[:, : TALLY // 2]).all(axis=1))

    def finish(self, state: Doubles, around: Around, own: Sequence[Bounded]) -> Bounded:
        """`own` holds the node's own inputs, if `includes_self` or if there is a second."""
        own_share, share = self.shares(
            around if self.scales_by_degree else around._replace(degrees=state[:, COUNT])
        )
        rows = share[:, None] * state[:, TALLY:]
        errors = share * (1 + 1 / WORN) * state[:, [BOUNDS, ROUNDINGS]].T
        errors[ROUNDED] += share * 2.0**-53 * state[:, TALLY // 2 + LENGTHS]
        if self.includes_self:
            rows, errors = rows + own_share[:, None] * own[0].rows, errors + own_share * own[0].errors
        return Bounded(rows, errors)

    def _add_vectors(self, state: Doubles, arcs: Arcs, queries: NDArray[Any] | None) -> None:
        _add_sums(state, *arcs[:6])


def worst_rounding(state: Doubles) -> Doubles:
    """At least that of any one message, for a kind that is not `tolerant`."""
    return np.asarray(np.abs(state[:, ROUNDINGS]) ** (1 / _ALMOST_LARGEST))


@kernel
def fetch_ahead(table: NDArray[Any], sources: Ints, arc: int, first: int, width: int) -> None:
    row = table.ctypes.data + table.itemsize * (
        table.shape[1] * sources[min(arc + _AHEAD, len(sources) - 1)] + first
    )
    for byte in range(0, table.itemsize * width + _LINE, _LINE):
        prefetch(row + byte)


@kernel
def _add_sums(
    state: Doubles,
    targets: Ints,
    sources: Ints,
    factors: Doubles,
    table: NDArray[Any],
    first: int,
    width: int,
) -> None:
    for arc, target in enumerate(targets):
        fetch_ahead(table, sources, arc, first, width)
        total, message, factor = state[target, TALLY:], table[sources[arc], first:], factors[arc]
        for j in range(width):
            total[j] += factor * message[j]


@kernel
def _tally(
    state: Doubles,
    targets: Ints,
    sources: Ints,
    factors: Doubles,
    copies: Doubles,
    table: Doubles,
    first: int,
    power: int,
) -> None:
    for arc, target in enumerate(targets):
        prefetch(
            table.ctypes.data + 8 * (table.shape[1] * sources[min(arc + _AHEAD, len(sources) - 1)] + first)
        )
        state[target, COUNT] += copies[arc]  # whole numbers do not wear
        for column in (BOUNDS, ROUNDINGS, LENGTHS):
            term = table[sources[arc], first + column - 1]
            term = abs(factors[arc]) * (term**power if column == ROUNDINGS else term)
            state[target, TALLY // 2 + column] += abs(state[target, column]) + term
            state[target, column] += term if copies[arc] > 0 else -term
