"""Steps that join the messages of a node's neighbours into one vector. Over none it is zero.

Each keeps a running *state* for a node, to which messages are added and from which they are taken away. That
one form serves exact answers, an index's build, and its writes. Proof: "Aggregates" in
docs/design/proof-index.md.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.program import WEIGHT, Program
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, Step, lengths
from constgnn_storage.arrays import Bools, Doubles, Ints
from constgnn_storage.graph.types import RelationKey
from constgnn_storage.jit import borrowing_kernel, from_place, kernel, prefetch

COUNT, BOUNDS, ROUNDINGS, LENGTHS = range(4)
WEAR, TALLY = 3, 7
"""A state starts with the sums of these four over its messages. `WEAR` places after each but the count, which
is a whole number, comes its wear.
"""
WORN = 2.0**26
"""2^-53 of its wear is all that a sum has lost. At this many times its size, it is made afresh."""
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
    """Whether each message is multiplied by its edge's weight."""
    loops: bool = True
    """Whether stored self-loops are among them."""
    reversed: bool = False
    """Whether the graph holds them the other way round. `relation` then has its two types exchanged."""

    @property
    def stored(self) -> RelationKey:
        """The relation as the graph holds it."""
        source, name, target = self.relation
        return (target, name, source) if self.reversed else self.relation


class States(NamedTuple):
    """Those of one aggregation, as they lie in the rows of a level."""

    rows: Doubles
    first: int
    width: int

    @property
    def numbers(self) -> Doubles:
        return self.rows[:, self.first : self.first + self.width]


class Arcs(NamedTuple):
    """State `targets[i]` gains the message in row `coming[i]` of `table`, and loses that in row `going[i]`.

    Either may be -1, for none. The next three columns are empty where they hold nothing but -1, or 1.
    """

    targets: Ints
    coming: Ints
    going: Ints
    copies: Doubles
    factors: Doubles
    """What each message is multiplied by: its `copies`, or their total weight."""
    loops: Bools
    table: NDArray[Any]
    first: int
    width: int
    """A message is this many numbers, from place `first` of its row."""
    facts: Doubles
    """The same rows, read as float64."""
    first_fact: int
    """The place there of the message's bound, rounding and length."""


class Aggregation(Step):
    """A weighted sum of the node's own message and its neighbours', unless a kind says otherwise."""

    title: str
    """The name of a model that is built on it."""
    linear = True
    """If not, its state sums the squares of the bounds, and the eighth powers of the roundings. Those stand
    in for maxima, from which nothing could be taken away.
    """
    includes_self = False
    """Whether the node counts among its neighbours."""
    skips_loops = False
    """Whether a stored self-loop is left out."""
    scales_by_degree = False
    takes_weights = False
    query_allowance = 0.0
    """For a kind with a query: how far that may drift, for each unit of the share that a message may."""
    edges = Edges()
    program: Program | None = None
    """Makes each edge's message of the source's, of any query of the target's, and of the edge itself."""

    def over(self, edges: Edges, program: Program | None = None) -> Self:
        step = copy.copy(self)
        step.edges, step.program = edges, program or self.program
        step.skips_loops |= not edges.loops
        return step

    @property
    def reads_weights(self) -> bool:
        return self.edges.weighted or bool(self.program and WEIGHT in self.program.reads)

    @property
    def reads_each_edge(self) -> bool:
        """Whether the number and the total weight of a pair's copies are not enough for it."""
        return bool(self.program and (self.program.features or WEIGHT in self.program.reads))

    def output_width(self, *widths: int) -> int:
        """Given those of the source's message and of any query."""
        if not self.program:
            return self.width(*widths)
        sizes = self.program.sizes(*widths)
        return self.width(*(sizes[value] for value in self.program.outputs))

    def table(self, outputs: Sequence[Bounded], sizes: Doubles) -> tuple[Doubles, Doubles]:
        """The messages and facts for `add`, from a program's outputs and the `sizes` of its inputs."""
        ((rows, errors),) = outputs
        return rows, np.column_stack([*errors, lengths(rows) + sizes])

    def state_width(self, width: int) -> int:
        return TALLY + width

    def scales(self, around: Around) -> Doubles:
        """With `scales_by_degree`, what each node's message is multiplied by when it is sent."""
        return np.ones(len(around.degrees))

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        """The weights of each node's own message, if that counts, and of the sum of those it was sent."""
        return (scales := self.scales(around)) ** 2, scales

    def add(self, states: States, arcs: Arcs, queries: Doubles | None) -> None:
        """`queries` are the second input of each node, for a kind that has one and no program."""
        plain = not (len(arcs.going) or len(arcs.factors))
        (_add_lists if plain else _add_sums)(states.rows, states.first, arcs)

    def worn(self, states: States) -> Bools:
        """The states that must be made afresh from their lists."""
        return _worn(states.rows, states.first)

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        """In that type of number. `own` has the node's message if it `includes_self`, and then any query."""
        if not self.scales_by_degree:
            around = Around(states.rows[:, states.first + COUNT], around.looped)
        (own_share, share), count = self.shares(around), len(states.rows)
        out = Bounded(np.empty((count, self._width(states)), number), np.empty((2, count)))
        _scale_sums(states.rows, states.first, share, *out)
        if self.includes_self:
            out.rows[:] += own_share[:, None] * own[0].rows
            out.errors[:] += own_share * own[0].errors
        return out

    def _width(self, states: States) -> int:
        return states.width - self.state_width(0)


def largest_errors(states: States) -> Doubles:
    """For a kind that is not `linear`: the root of the bounds' squares, and at least any one rounding."""
    sums = np.abs(states.numbers[:, [BOUNDS, ROUNDINGS]].T) * (1 + 1 / WORN)
    return np.asarray(sums ** np.array([[1 / 2], [1 / 8]]))


@borrowing_kernel
def fetch_ahead(arcs: Arcs, arc: int) -> None:
    source = arcs.coming[np.uint64(min(arc + _AHEAD, len(arcs.coming) - 1))]
    row = arcs.table.ctypes.data + arcs.table.itemsize * (arcs.table.shape[1] * source + arcs.first)
    for byte in range(-24, arcs.table.itemsize * arcs.width + _LINE - 1, _LINE):  # its facts come first
        prefetch(row + byte)


@borrowing_kernel
def sources_of(arcs: Arcs, arc: int) -> tuple[tuple[int, float], tuple[int, float]]:
    """The row of the message that comes and of the one that goes, each with its signed number of copies."""
    copies = arcs.copies[arc] if len(arcs.copies) else 1.0
    return (arcs.coming[arc], copies), (arcs.going[arc] if len(arcs.going) else -1, -copies)


@borrowing_kernel
def tally(state: Doubles, arcs: Arcs, source: int, size: float, copies: float, linear: bool) -> None:
    """`size` is that of the factor of the message."""
    facts, signed = from_place(arcs.facts, source, arcs.first_fact), size if copies > 0 else -size
    bound, rounding, length = facts[0], facts[1], facts[2]
    if not linear:
        bound, rounding = bound**2, rounding**8
    state[COUNT] += copies
    add_with_wear(state, BOUNDS, WEAR, signed * bound)
    add_with_wear(state, ROUNDINGS, WEAR, signed * rounding)
    add_with_wear(state, LENGTHS, WEAR, signed * length)


@borrowing_kernel
def add_with_wear(state: Doubles, place: int, wear: int, term: float) -> None:
    state[place + wear] += abs(state[place]) + abs(term)
    state[place] += term


@borrowing_kernel
def _add_sums(rows: Doubles, at: int, arcs: Arcs) -> None:
    """A message that takes the place of another is added as their difference."""
    for arc, target in enumerate(arcs.targets):
        fetch_ahead(arcs, arc)
        (new, copies), (old, _) = sources_of(arcs, arc)
        factor = arcs.factors[arc] if len(arcs.factors) else 1.0
        state, total = from_place(rows, target, at), from_place(rows, target, at + TALLY)
        coming, going = from_place(arcs.table, new, arcs.first), from_place(arcs.table, old, arcs.first)
        if new >= 0 and old >= 0:
            for j in range(arcs.width):
                total[j] += factor * (np.float64(coming[j]) - going[j])
        else:
            message, signed = (coming, factor) if new >= 0 else (going, -factor)
            for j in range(arcs.width):
                total[j] += signed * message[j]
        if new >= 0:
            tally(state, arcs, new, abs(factor), copies, True)
        if old >= 0:
            tally(state, arcs, old, abs(factor), -copies, True)


@borrowing_kernel
def _add_lists(rows: Doubles, at: int, arcs: Arcs) -> None:
    """Where messages only come, and each once. A target takes two at a time, and its tally at the end."""
    count, bounds, roundings, sizes = 0, 0.0, 0.0, 0.0
    for arc, target in enumerate(arcs.targets):
        fetch_ahead(arcs, arc)
        facts = from_place(arcs.facts, arcs.coming[arc], arcs.first_fact)
        count, bounds, roundings, sizes = count + 1, bounds + facts[0], roundings + facts[1], sizes + facts[2]
        state, total = from_place(rows, target, at), from_place(rows, target, at + TALLY)
        one = from_place(arcs.table, arcs.coming[arc], arcs.first)
        last = arc + 1 == len(arcs.targets) or arcs.targets[arc + 1] != target
        if not count % 2:
            other = from_place(arcs.table, arcs.coming[arc - 1], arcs.first)
            for j in range(arcs.width):
                total[j] += np.float64(one[j]) + other[j]
        elif last:
            for j in range(arcs.width):
                total[j] += one[j]
        if last:
            state[COUNT] += count
            for place, term in (BOUNDS, bounds), (ROUNDINGS, roundings), (LENGTHS, sizes):
                state[place + WEAR] += count * (abs(state[place]) + term)
                state[place] += term
            count, bounds, roundings, sizes = 0, 0.0, 0.0, 0.0


@kernel
def _worn(rows: Doubles, at: int) -> Bools:
    out = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        for column in (BOUNDS, ROUNDINGS, LENGTHS):
            out[i] |= not rows[i, at + WEAR + column] <= WORN * rows[i, at + column]
    return out


@borrowing_kernel
def _scale_sums(rows: Doubles, at: int, shares: Doubles, out: NDArray[Any], errors: Doubles) -> None:
    start = np.uint64(at + TALLY)
    for i, share in enumerate(shares):
        for j in range(np.uint64(out.shape[1])):
            out[i, j] = share * rows[i, start + j]
        errors[BOUND, i] = share * (1 + 1 / WORN) * rows[i, at + BOUNDS]
        lost = 2.0**-53 * rows[i, at + WEAR + LENGTHS]
        errors[ROUNDED, i] = share * ((1 + 1 / WORN) * rows[i, at + ROUNDINGS] + lost)
