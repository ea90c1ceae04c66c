"""Steps for GCN where a degree is a sum of weights or of copies. Only `fitting.py` puts them in a model."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.model.steps.aggregation import LENGTHS, TALLY, WEAR, WORN, Arcs, Around, States
from constgnn_models.model.steps.step import BOUND, FINE, ROUNDED, Bounded, LocalStep, lengths
from constgnn_models.model.steps.total import Sum
from constgnn_storage.arrays import Bools, Doubles
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.loops import uneven


class UnevenLoop(InvalidRequest):
    """Callers see an `InvalidRequest`."""


def uneven_loop(where: str) -> UnevenLoop:
    return UnevenLoop(
        f"a self-loop {where} has copies with different weights. GCNConv takes the one that comes last in "
        "edge_index, and a graph keeps no such order: remove the loop, and add it once with the weight that "
        "you mean"
    )


class LoopedSum(Sum):
    """Each node has one self-loop: its own, with the weight that its copies share, or one of weight 1."""

    name, includes_self = "looped_sum", True

    def state_width(self, width: int) -> int:
        """The last number is 1 if the node has a loop of its own."""
        return TALLY + width + 1

    def add(self, states: States, arcs: Arcs, queries: Doubles | None) -> None:
        loops, comes = arcs.loops, arcs.coming >= 0
        if len(arcs.copies):
            repeated = loops & comes & (arcs.copies > 1)
            if uneven(arcs.copies[repeated], arcs.factors[repeated]).any():
                raise uneven_loop("that an indexed model would read")
            copies = np.where(loops, arcs.copies, 1)
            arcs = arcs._replace(factors=arcs.factors / copies, copies=arcs.copies / copies)
        super().add(states, arcs, None)
        goes = arcs.going[loops] >= 0 if len(arcs.going) else 0
        np.add.at(states.numbers[:, -1], arcs.targets[loops], comes[loops].astype(float) - goes)

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        return (1 - around.looped).astype(float), np.ones(len(around.looped))

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        return super().finish(states, around._replace(looped=states.numbers[:, -1].astype(int)), own, number)


class Degree(Sum):
    """A sum of ones. Its root is divided by, so where weights cancel, no trace of earlier ones may stay."""

    def worn(self, states: States) -> Bools:
        state = states.numbers
        degrees = state[:, TALLY] + (1 - state[:, -1] if self.includes_self else 0)
        return np.asarray(super().worn(states) | (state[:, WEAR + LENGTHS] > WORN * np.abs(degrees)))


class LoopedDegree(Degree, LoopedSum):
    pass


class ByDegree(LocalStep):
    """x / sqrt(d), or zero where d is. The degree d comes from constants, so it never drifts."""

    name = "by_degree"

    def width(self, *widths: int) -> int:
        return widths[0]

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        (rows, errors), degree = inputs
        if ((sizes := degree.rows[:, 0].astype(float)) < 0).any():
            raise InvalidRequest(
                "the weights of a node's edges add up to less than zero, and GCN takes the root of that"
            )
        assert not degree.errors[BOUND].any()
        scales = np.where(sizes > 0, 1 / np.sqrt(sizes), 0)
        rows, errors = rows * scales[:, None], errors * scales
        errors[ROUNDED] += lengths(rows) * (FINE + degree.errors[ROUNDED] * scales**2)
        return Bounded(rows, errors)
