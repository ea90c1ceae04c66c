"""Max pooling."""

from collections.abc import Iterable, Sequence

import numpy as np

from constgnn_models.model.steps.aggregation import (
    COUNT,
    TALLY,
    Aggregation,
    Arcs,
    Around,
    States,
    fetch_ahead,
    largest_errors,
    sources_of,
    tally,
)
from constgnn_models.model.steps.step import NO_ALGORITHM, Bounded, Step
from constgnn_storage.arrays import Bools, Doubles
from constgnn_storage.jit import borrowing_kernel, from_place

_NEAR = 1e-11


class Maximum(Aggregation):
    """max_w h(w), coordinate by coordinate.

    Its state has each maximum, and how many messages attain it. Only when the last of those leaves is the
    list read again.
    """

    name, title, linear = "pool", "GraphSAGE-pool", False

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        return NO_ALGORITHM.format("max pooling", 8)

    def state_width(self, width: int) -> int:
        return TALLY + 2 * width

    def add(self, states: States, arcs: Arcs, queries: Doubles | None) -> None:
        _follow_maxima(states.rows, states.first, arcs)

    def worn(self, states: States) -> Bools:
        state = states.numbers
        unattained = (np.hsplit(state[:, TALLY:], 2)[1] <= 0).any(axis=1) & (state[:, COUNT] > 0)
        return np.asarray(super().worn(states) | unattained)

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        state = states.numbers
        return Bounded(np.hsplit(state[:, TALLY:], 2)[0] * (state[:, [COUNT]] > 0), largest_errors(states))


@borrowing_kernel
def _follow_maxima(rows: Doubles, at: int, arcs: Arcs) -> None:
    width = arcs.width
    for arc, target in enumerate(arcs.targets):
        fetch_ahead(arcs, arc)
        state, maxima = from_place(rows, target, at), from_place(rows, target, at + TALLY)
        counts = from_place(rows, target, at + TALLY + width)
        for source, copies in sources_of(arcs, arc):
            if source < 0:
                continue
            if state[COUNT] == 0:
                for j in range(width):
                    maxima[j] = -np.inf
            tally(state, arcs, source, abs(copies), copies, False)
            message = from_place(arcs.table, source, arcs.first)
            if copies < 0:  # a program may round otherwise than when the message came
                near = _NEAR * from_place(arcs.facts, source, arcs.first_fact)[2]
                for j in range(width):
                    counts[j] -= np.inf if 0 < abs(message[j] - maxima[j]) <= near else 0.0
                    counts[j] += copies * (message[j] == maxima[j])
                continue
            for j in range(width):
                counts[j] = (
                    copies if message[j] > maxima[j] else counts[j] + copies * (message[j] == maxima[j])
                )
                maxima[j] = max(maxima[j], message[j])
