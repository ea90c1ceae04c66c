"""A last layer that is normalised. Proof: "Unit vectors" in docs/proof.md."""

import math
from dataclasses import replace

import numpy as np

from constgnn_models.answers import Answers, Ask
from constgnn_models.bounds.radii import Radii
from constgnn_models.inference import groups
from constgnn_models.inference.planner import Planner
from constgnn_models.steps.normalize import SHORTEST, unit_error
from constgnn_models.steps.step import NodeStep, lengths
from constgnn_storage.arrays import ROUNDING, Bools, Doubles, Floats, Ints


def answer(planner: Planner, request: groups.Request) -> tuple[Answers, list[int]]:
    """As `groups.answer`. The vector before normalisation is estimated until it is long for its error."""
    before = planner.network.before_unit
    assert before
    (out, members), inner = groups.begin(planner, request), planner.for_network(before)
    ladder = Ladder.between(inner, planner, request.ask)
    rungs, stopped = np.zeros(len(out), np.int64), []
    raw = replace(out, values=out.values.copy(), bounds=out.bounds.copy(), exact=out.exact.copy())
    rounding = np.zeros(len(out))
    while len(members):
        rung = int(rungs[members].min())
        at, members = members[rungs[members] == rung], members[rungs[members] > rung]
        stopped += groups.fill(inner, request._replace(ask=ladder.ask(rung)), raw, at)
        at = at[~np.isin(at, stopped)]
        rounding[at] = ladder.rounding(raw.values[at])
        out.values[at], out.bounds[at] = ladder.certify(raw.values[at], raw.bounds[at], raw.exact[at])
        out.exact[at] = raw.exact[at]
        at = at[out.bounds[at] > request.ask.distance]
        rungs[at] = ladder.next_rungs(rung, raw.values[at], raw.bounds[at])
        members = np.append(members, at)
    return replace(out, rounding=rounding), stopped


class Ladder:
    """A series of ever tighter asks for the vector before normalisation, fixed before any draw."""

    def __init__(self, steps: tuple[NodeStep, ...], radii: Radii, ask: Ask) -> None:
        """`steps` are the normalisation and what follows it, and `radii` those of the model before them."""
        self._steps, self._slope = steps, math.prod(step.slope for step in steps[1:])
        self._ask, self._slack = ask, radii.rounding + SHORTEST
        self._share = math.sin(2 * math.asin(min(ask.distance / self._slope / 2, 0.7)))
        """The error, as a share of the length, that just meets the ask."""
        self._top = self._share * radii.signal

    @staticmethod
    def between(inner: Planner, whole: Planner, ask: Ask) -> "Ladder":
        """From the output of a model without its last normalisation to that of the whole model."""
        steps, shared = (each.network.model.stages[-1].update.after for each in (whole, inner))
        return Ladder(steps[len(shared) :], inner.radii, ask)

    def ask(self, rung: int) -> Ask:
        """The shares of delta add up to one, so the bounds of all rungs hold together."""
        epsilon, delta = self._top * 0.5**rung, self._ask.delta / ((rung + 1) * (rung + 2))
        return Ask(epsilon if epsilon > self._slack else 0, delta, self._ask.max_queries)

    def certify(self, values: Floats, bounds: Doubles, exact: Bools) -> tuple[Floats, Doubles]:
        """The model's outputs and their bounds."""
        errors = self._slope * unit_error(bounds + self._slack, lengths(values))
        for step in self._steps:
            values = step.on_host(values)
        return values, np.where(exact, 0, errors)

    def rounding(self, values: Floats) -> Doubles:
        """How far rounding alone could move the outputs."""
        turn = unit_error(np.full(len(values), self._slack), lengths(values))
        return self._slope * turn + ROUNDING / 2 * math.sqrt(values.shape[1])  # the division's own

    def next_rungs(self, rung: int, values: Floats, bounds: Doubles) -> Ints:
        """Where each estimate's length suggests trying next. Any choice is sound."""
        wanted = self._share * np.maximum(lengths(values), bounds / 4 + self._slack)
        return np.maximum(np.ceil(np.log2(self._top / wanted)), rung + 1).astype(np.int64)
