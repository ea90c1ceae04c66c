"""Attention over neighbours: GAT (Velickovic et al. 2018) and GATv2 (Brody, Alon and Yahav 2022)."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.aggregation import (
    COUNT,
    LENGTHS,
    TALLY,
    WORN,
    Aggregation,
    Arcs,
    Around,
    fetch_ahead,
    worst_rounding,
)
from constgnn_models.steps.step import ROUNDED, Bounded, Step, lengths
from constgnn_storage.arrays import Bools, Doubles, Floats, Ints
from constgnn_storage.jit import kernel, reordering_kernel

_SHIFT, _WEIGHT, _WEAR, _PER_HEAD = range(4)


class Attention(Aggregation):
    """For each head, the mean of its part m of the messages, weighted by e^score.

    The score is leaky_relu(vector . m + q), with q from the node's second input, its query.
    A head's state is the largest score so far, by which all are shifted, the sum of the weights, and the wear
    of that. The weighted sums follow.
    """

    name, title, tolerant, weights = "attention", "GAT", False, ("vectors", "leak", "loops")
    _bends_first = False

    def __init__(self, vectors: Any, leak: Any, loops: Any) -> None:
        """`vectors` has shape (heads, width of a head). `loops` is 1 if a node attends to itself, once."""
        self.vectors, self.leak, self.loops = np.array(vectors, np.float32, order="C"), leak, loops
        self.includes_self = self.skips_loops = bool(loops.any())

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return (
            "no constant-time bound is proved here for attention, where one neighbour can outweigh the rest"
        )

    def width(self, *widths: int) -> int:
        shaped, size = self.vectors.ndim == 2 and self.leak.shape == (1,), self.vectors.size
        self._require(shaped and widths == (size, size if self._bends_first else len(self.vectors)), widths)
        return size

    def state_width(self, width: int) -> int:
        return TALLY + _PER_HEAD * len(self.vectors) + width

    def worn(self, state: Doubles) -> Bools:
        heads = self._heads(state)
        return np.asarray(
            super().worn(state) | ~(heads[..., _WEAR] <= WORN * heads[..., _WEIGHT]).all(axis=1)
        )

    def finish(self, state: Doubles, around: Around, own: Sequence[Bounded]) -> Bounded:
        queries, worst, width = own[-1], worst_rounding(state), self.vectors.size
        typical = np.abs(state[:, LENGTHS]) / np.maximum(state[:, COUNT], 1)
        if self.includes_self:
            state, nodes, table = state.copy(), np.arange(len(state)), own[0].rows.copy()
            table.flags.writeable = False
            self._add_vectors(
                state,
                Arcs(nodes, nodes, once := np.ones(len(nodes)), table, 0, width, 0, once, once > 0),
                queries.rows,
            )
            worst, typical = np.maximum(worst, own[0].errors[ROUNDED]), np.maximum(typical, lengths(table))
        weights = np.maximum(self._heads(state)[..., _WEIGHT, None], np.finfo(float).tiny)
        rows = (state[:, -width:].reshape(len(state), *self.vectors.shape) / weights).reshape(
            len(state), width
        )
        gain, bend = lengths(self.vectors).max(), max(1, abs(self.leak.item()))
        scores = bend * (gain * worst + queries.errors[ROUNDED] * (gain if self._bends_first else 1))
        rounding = worst + np.minimum(scores, 2) * np.maximum(typical, lengths(rows))
        return Bounded(rows, np.stack([np.zeros(len(state)), rounding]))

    def _heads(self, state: Doubles) -> Doubles:
        heads = len(self.vectors)
        return state[:, TALLY : TALLY + _PER_HEAD * heads].reshape(len(state), heads, _PER_HEAD)

    def _add_vectors(self, state: Doubles, arcs: Arcs, queries: NDArray[Any] | None) -> None:
        with np.errstate(invalid="ignore"):  # the rows of other types hold no query, and are never read
            asked = np.array(queries, np.float64, order="C")
        _attend(state, *arcs[:6], asked, self.vectors, self.leak.item(), self._bends_first)


class AttentionV2(Attention):
    """The score is vector . leaky_relu(m + q), with a query as wide as the messages."""

    name, title, _bends_first = "attention_v2", "GATv2", True


@reordering_kernel
def _score(message: NDArray[Any], query: Doubles, vector: Floats, leak: float, bends_first: bool) -> float:
    total = 0.0
    if bends_first:
        for j in range(len(vector)):
            both = np.float64(message[j]) + query[j]
            total += vector[j] * (max(both, 0.0) + leak * min(both, 0.0))
        return total
    for j in range(len(vector)):
        total += np.float64(vector[j]) * message[j]
    total += query[0]
    return max(total, 0.0) + leak * min(total, 0.0)


@kernel
def _attend(
    state: Doubles,
    targets: Ints,
    sources: Ints,
    copies: Doubles,
    table: NDArray[Any],
    first: int,
    width: int,
    queries: Doubles,
    vectors: Floats,
    leak: float,
    bends_first: bool,
) -> None:
    heads, size = vectors.shape
    for arc, target in enumerate(targets):
        fetch_ahead(table, sources, arc, first, width)
        for head in range(heads):
            message = table[sources[arc], first + head * size :]
            query = queries[target, head * (size if bends_first else 1) :]
            score = _score(message, query, vectors[head], leak, bends_first)
            facts = state[target, TALLY + _PER_HEAD * head :]
            total = state[target, TALLY + _PER_HEAD * heads + head * size :]
            if copies[arc] > 0 and (score > facts[_SHIFT] or facts[_WEAR] == 0):
                kept = np.exp(facts[_SHIFT] - score) if facts[_WEAR] else 0.0
                facts[_SHIFT], facts[_WEIGHT], facts[_WEAR] = (
                    score,
                    kept * facts[_WEIGHT],
                    kept * facts[_WEAR],
                )
                for j in range(size):
                    total[j] *= kept
            weight = copies[arc] * np.exp(score - facts[_SHIFT])
            facts[_WEAR] += abs(facts[_WEIGHT]) + abs(weight)
            facts[_WEIGHT] += weight
            for j in range(size):
                total[j] += weight * message[j]
