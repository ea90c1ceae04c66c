"""Attention over neighbours: GAT (Velickovic et al. 2018) and GATv2 (Brody, Alon and Yahav 2022).

The error rule is "Attention" in docs/design/proof-index.md.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.aggregation import (
    COUNT,
    LENGTHS,
    TALLY,
    WORN,
    Aggregation,
    Arcs,
    Around,
    States,
    add_with_wear,
    fetch_ahead,
    largest_errors,
    sources_of,
    tally,
)
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, Step, lengths
from constgnn_storage.arrays import SAFE_SIDE, Bools, Doubles, Floats
from constgnn_storage.jit import borrowing_kernel, from_place, kernel

_WEIGHT, _SQUARES, _BOUNDS, _TILTS, _SUMS = range(5)
_SHIFT, _PER_HEAD = 2 * _SUMS, 2 * _SUMS + 1
"""A head's part of a state has these weighted sums: of 1, of |m|^2, of B^2, and of (e^delta - 1)^2, where
delta bounds the error that B causes in the score. Then come the wear of each, the largest score so far, by
which all are shifted, and the weighted sum of the messages.
"""
BENDS_LAST, BENDS_FIRST, GIVEN = range(3)
"""How a score comes about. A given one follows the message in its row, and its bound follows the facts."""
_GENEROUS = 2.0**-22
"""Well above the share that a sum can have lost before it is worn."""


class _Scoring(NamedTuple):
    vectors: Floats
    leak: float
    scored: int
    gains: Doubles
    """How far each head's score can move, for each unit that the message moves."""


class Attention(Aggregation):
    """For each head, the mean of its part m of the messages, weighted by e^score.

    The score is leaky_relu(vector . m + q), with q from the node's second input, its query.
    """

    name, title, linear = "attention", "GAT", False
    weights: ClassVar[tuple[str, ...]] = ("vectors", "leak", "loops")
    _scored = BENDS_LAST

    def __init__(self, vectors: Any, leak: Any, loops: Any) -> None:
        """`vectors` has shape (heads, width of a head). `loops` is 1 if a node attends to itself, once."""
        self.vectors, self.leak, self.loops = np.array(vectors, np.float32, order="C", ndmin=2), leak, loops
        self.includes_self = self.skips_loops = bool(loops.any())
        sizes, slope = SAFE_SIDE * np.linalg.norm(self.vectors.astype(float), axis=-1), float(leak.flat[0])
        self._scoring = _Scoring(self.vectors, slope, self._scored, max(1, abs(slope)) * sizes)
        self._query_gain = float(sizes.max(initial=0)) if self._scored == BENDS_FIRST else 1.0
        # What a query adds to all scores alike cancels in the softmax.
        self._query_tilt = SAFE_SIDE * abs(1 - slope) / 2 * self._query_gain
        self.query_allowance = 1 / max(self._query_tilt, 1e-3)

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return (
            "no constant-time bound is proved here for attention, where one neighbour can outweigh the rest"
        )

    def width(self, *widths: int) -> int:
        shaped, size = self.vectors.ndim == 2 and self.leak.shape == (1,), self.vectors.size
        self._require(
            shaped and widths == (size, size if self._scored == BENDS_FIRST else len(self.vectors)), widths
        )
        return size

    def state_width(self, width: int) -> int:
        return TALLY + _PER_HEAD * len(self.vectors) + self.vectors.size

    def add(self, states: States, arcs: Arcs, queries: Doubles | None) -> None:
        _attend(
            states.rows,
            states.first,
            arcs,
            np.empty((0, 0)) if queries is None else np.array(queries, order="C"),
            self._scoring,
        )

    def worn(self, states: States) -> Bools:
        return np.asarray(super().worn(states) | _worn_heads(states.rows, states.first, *self.vectors.shape))

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        queries, count, width = own[-1], len(states.rows), self.vectors.size
        if self.includes_self:
            states, table = States(states.numbers.copy(), 0, states.width), np.array(own[0].rows, order="C")
            facts, nodes, none = (
                np.column_stack([*own[0].errors, lengths(table)]),
                np.arange(count),
                np.empty(0),
            )
            table.flags.writeable = facts.flags.writeable = False
            self.add(
                states,
                Arcs(nodes, nodes, nodes[:0], none, none, none > 0, table, 0, width, facts, 0),
                queries.rows,
            )
        return self.averaged(states, queries.errors, self._scoring.gains.max())

    def averaged(self, states: States, query_errors: Doubles, gain: float) -> Bounded:
        """A score moves `gain` times as far as rounding moves its message."""
        (spread, worst), state = largest_errors(states), states.numbers
        rows, (bounds, deviations, lost) = _average(
            states.rows, states.first, self._query_tilt * query_errors[BOUND], *self.vectors.shape
        )
        sizes, total = lengths(rows), np.abs(state[:, LENGTHS]) * (1 + _GENEROUS)
        # Each head's true aggregate lies among its true messages, whatever the weights are.
        bounds = np.fmin(bounds, total + spread + sizes)
        bend, typical = max(1, abs(self._scoring.leak)), total / np.maximum(state[:, COUNT], 1)
        scores = gain * worst + bend * self._query_gain * query_errors[ROUNDED]
        lever = np.maximum(np.maximum(typical, sizes), deviations)
        return Bounded(rows, np.stack([bounds, worst + lost + np.minimum(scores, 2) * lever]))


class AttentionV2(Attention):
    """The score is vector . leaky_relu(m + q), with a query as wide as the messages."""

    name, title, _scored = "attention_v2", "GATv2", BENDS_FIRST


def head_sums(states: States, heads: int, size: int) -> tuple[Doubles, Doubles]:
    """For each node and head: the logarithm of its sum of weights, and its tilt. With no edge, both are 0."""
    parts = states.numbers[:, TALLY:].reshape(len(states.rows), heads, _PER_HEAD + size)
    some = parts[..., _WEIGHT] > 0
    weights = np.where(some, parts[..., _WEIGHT], 1)
    tilts = np.sqrt(np.abs(parts[..., _TILTS]) / weights * (1 + _GENEROUS))
    return (np.log(weights) + parts[..., _SHIFT]) * some, np.where(some, tilts, 0)


@borrowing_kernel
def _score(message: NDArray[Any], query: Doubles, head: int, scoring: _Scoring) -> tuple[float, float]:
    """And the squared length of the head's part of the message."""
    vector, leak, total, square = from_place(scoring.vectors, head, 0), scoring.leak, 0.0, 0.0
    if scoring.scored == GIVEN:
        heads, size = scoring.vectors.shape
        for j in range(size):
            square += np.float64(message[j]) ** 2
        return np.float64(message[(heads - head) * size + head]), square
    if scoring.scored == BENDS_FIRST:
        for j in range(scoring.vectors.shape[1]):
            both = np.float64(message[j]) + query[j]
            total += vector[j] * (max(both, 0.0) + leak * min(both, 0.0))
            square += np.float64(message[j]) ** 2
        return total, square
    for j in range(scoring.vectors.shape[1]):
        total += np.float64(vector[j]) * message[j]
        square += np.float64(message[j]) ** 2
    total += query[0]
    return max(total, 0.0) + leak * min(total, 0.0), square


@borrowing_kernel
def _attend(rows: Doubles, at: int, arcs: Arcs, queries: Doubles, scoring: _Scoring) -> None:
    heads, size = scoring.vectors.shape
    for arc, target in enumerate(arcs.targets):
        fetch_ahead(arcs, arc)
        for source, copies in sources_of(arcs, arc):
            if source < 0:
                continue
            tally(from_place(rows, target, at), arcs, source, abs(copies), copies, False)
            facts = from_place(arcs.facts, source, arcs.first_fact)
            bound, given = facts[BOUND], facts[3] if scoring.scored == GIVEN else 0.0
            for head in range(heads):
                message = from_place(arcs.table, source, arcs.first + head * size)
                query = from_place(queries, target, head * (size if scoring.scored == BENDS_FIRST else 1))
                score, square = _score(message, query, head, scoring)
                state = from_place(rows, target, at + TALLY + head * (_PER_HEAD + size))
                if copies > 0 and (score > state[_SHIFT] or state[_SUMS + _WEIGHT] == 0):
                    kept = np.exp(state[_SHIFT] - score) if state[_SUMS + _WEIGHT] else 0.0
                    for j in range(_PER_HEAD + size):
                        state[j] *= kept
                    state[_SHIFT] = score
                weight, delta = copies * np.exp(score - state[_SHIFT]), scoring.gains[head] * bound + given
                # The quotient is a little above e^delta - 1, and cheaper. A weight that underflows to zero,
                # times a tilt that overflows, is NaN: no bound at all.
                tilt = delta / (1 - delta / 2) if delta < 1 / 4 else np.expm1(delta)
                add_with_wear(state, _WEIGHT, _SUMS, weight)
                add_with_wear(state, _SQUARES, _SUMS, weight * square)
                add_with_wear(state, _BOUNDS, _SUMS, weight * bound**2)
                add_with_wear(state, _TILTS, _SUMS, weight * tilt**2)
                for j in range(size):
                    state[_PER_HEAD + j] += weight * message[j]


@kernel
def _worn_heads(rows: Doubles, at: int, heads: int, size: int) -> Bools:
    out = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        for head in range(heads):
            state = from_place(rows, i, at + TALLY + head * (_PER_HEAD + size))
            for place in range(_SUMS):
                out[i] |= not (state[_SUMS + place] <= WORN * state[place] and state[_SUMS + place] < np.inf)
    return out


@kernel
def _average(rows: Doubles, at: int, query_tilts: Doubles, heads: int, size: int) -> tuple[Doubles, Doubles]:
    """The aggregates, and for each its bound, its messages' deviation, and what its sums may have lost.

    A bound is infinite where the true weights could be any.
    """
    out, squares = np.zeros((len(rows), heads * size)), np.zeros((3, len(rows)))
    for i in range(len(rows)):
        grown = np.expm1(query_tilts[i])
        for head in range(heads):
            state = rows[i, at + TALLY + head * (_PER_HEAD + size) :]
            if not state[_WEIGHT] > 0:
                continue
            share, square, total, mean = 1 / state[_WEIGHT], 0.0, state[_PER_HEAD:], out[i, head * size :]
            for j in range(size):
                mean[j] = share * total[j]
                square += mean[j] ** 2
            share *= 1 + _GENEROUS
            tilt = (1 + grown) * np.sqrt(share * abs(state[_TILTS])) + grown
            deviation = np.sqrt(max(share * state[_SQUARES] - square, 0.0))
            moved = tilt * deviation + np.sqrt(share * abs(state[_BOUNDS]))
            # By Cauchy-Schwarz, the messages' sum has at most the geometric mean of these two wears.
            of_weights, of_squares = share * state[_SUMS + _WEIGHT], share * state[_SUMS + _SQUARES]
            wear = np.sqrt(of_weights * of_squares) + of_weights * np.sqrt(square)
            squares[0, i] += moved**2 / (1 - tilt**2) if tilt < 1 else np.inf
            squares[1, i] += deviation**2
            squares[2, i] += (2.0**-53 * wear) ** 2
    return out, np.sqrt(squares)
