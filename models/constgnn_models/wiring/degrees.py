"""GCN where a degree is a sum of weights or of copies, which no oracle gives.

The degree becomes one more aggregate, and the model sees one hop further. An index's rows follow from these
wires, so they are part of its format.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from constgnn_models.steps.aggregation import LENGTHS, TALLY, WORN, Aggregation, Arcs, Around, Edges
from constgnn_models.steps.sources import One, stored
from constgnn_models.steps.step import BOUND, FINE, ROUNDED, Bounded, LocalStep, lengths
from constgnn_models.steps.total import Sum
from constgnn_models.steps.wired import AnyStep, Wire, Wired
from constgnn_models.wiring.loops import uneven_loop
from constgnn_storage.arrays import Bools, Doubles
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.loops import uneven


class LoopedSum(Sum):
    """Each node has one self-loop: its own, with the weight that its copies share, or one of weight 1."""

    name, includes_self = "looped_sum", True

    def state_width(self, width: int) -> int:
        """The last number is 1 if the node has a loop of its own."""
        return TALLY + width + 1

    def add(self, state: Doubles, arcs: Arcs, queries: object) -> None:
        coming = arcs.loops & (arcs.copies > 1)
        if uneven(arcs.copies[coming], arcs.factors[coming]).any():
            raise uneven_loop("that an indexed model would read")
        copies = np.where(arcs.loops, np.abs(arcs.copies), 1)
        super().add(state, arcs._replace(factors=arcs.factors / copies, copies=arcs.copies / copies), None)
        np.add.at(state[:, -1], arcs.targets[arcs.loops], np.sign(arcs.copies[arcs.loops]))

    def shares(self, around: Around) -> tuple[Doubles, Doubles]:
        return (1 - around.looped).astype(float), np.ones(len(around.looped))

    def finish(self, state: Doubles, around: Around, own: Sequence[Bounded]) -> Bounded:
        return super().finish(state[:, :-1], around._replace(looped=state[:, -1].astype(np.int64)), own)


class Degree(Sum):
    """A sum of ones. Its root is divided by, so where weights cancel, no trace of earlier ones may stay."""

    def worn(self, state: Doubles) -> Bools:
        added_loop = 1 - state[:, -1] if self.includes_self else 0
        return np.asarray(
            super().worn(state)
            | (state[:, TALLY // 2 + LENGTHS] > WORN * np.abs(state[:, TALLY] + added_loop))
        )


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


def with_summed_degrees(model: Wired, everywhere: bool) -> Wired:
    """Unless `everywhere`, only for the aggregations that read weights."""
    wires, moved, degrees = list[Wire](), [0], dict[tuple[bool, Edges], int]()

    def wire(step: AnyStep, *inputs: int) -> int:
        wires.append(Wire(step, inputs))
        return len(wires)

    for step, given in model.wires:
        inputs = [moved[value] for value in given]
        if not (
            isinstance(step, Aggregation) and step.scales_by_degree and (everywhere or step.edges.weighted)
        ):
            moved.append(wire(step, *inputs))
            continue
        total = (LoopedSum() if step.includes_self else Sum()).over(step.edges)
        if (key := (step.includes_self, step.edges)) not in degrees:
            degree = (LoopedDegree() if step.includes_self else Degree()).over(step.edges)
            degrees[key] = wire(degree, wire(One(stored(step.edges.relation[0]))))
        sent = wire(ByDegree(), inputs[0], degrees[key])
        moved.append(wire(ByDegree(), wire(total, sent), degrees[key]))
    return replace(model, wires=tuple(wires), outputs=tuple(moved[value] for value in model.outputs))
