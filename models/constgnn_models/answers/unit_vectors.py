"""A last layer that is normalised. Proof: "Unit vectors" in docs/design/proof.md."""

import math
from dataclasses import replace

import numpy as np

from constgnn_models.answers import Answers, Ask, groups
from constgnn_models.answers.planner import Planner
from constgnn_models.model.steps.linear import Readout
from constgnn_models.model.steps.normalize import SHORTEST, unit_error
from constgnn_models.model.steps.step import lengths
from constgnn_storage.arrays import ROUNDING, Bools, Doubles, Floats, Ints


def answer(planner: Planner, request: groups.Request) -> tuple[Answers, list[int]]:
    """As `groups.answer`. The vector before normalisation is estimated until it is long for its error."""
    (out, members), series = groups.begin(planner, request), Rungs(planner, request.ask)
    rungs, stopped = np.zeros(len(out), np.int64), []
    raw = replace(out, values=out.values.copy(), bounds=out.bounds.copy(), exact=out.exact.copy())
    for step in planner.view.unit:
        if isinstance(step, Readout):  # it may change the width
            out = replace(out, values=np.full((len(out), len(step.bias)), np.nan, np.float32))
    rounding = np.zeros(len(out))
    while len(members):
        rung = int(rungs[members].min())
        at, members = members[rungs[members] == rung], members[rungs[members] > rung]
        stopped += groups.fill(planner, request._replace(ask=series.ask(rung)), raw, at)
        at = at[~np.isin(at, stopped)]
        rounding[at] = series.rounding(raw.values[at])
        out.values[at], out.bounds[at] = series.certify(raw.values[at], raw.bounds[at], raw.exact[at])
        out.exact[at] = raw.exact[at]
        at = at[out.bounds[at] > request.ask.distance]
        rungs[at] = series.next_rungs(rung, raw.values[at], raw.bounds[at])
        members = np.append(members, at)
    return replace(out, rounding=rounding, budgets=[None] * len(out)), stopped


class Rungs:
    """A series of ever tighter asks for the vector before normalisation, fixed before any draw."""

    def __init__(self, planner: Planner, ask: Ask) -> None:
        steps, radii = planner.view.unit, planner.radii
        self._steps, self._slope = steps, math.prod(step.slope for step in steps[1:])
        self._ask, self._slack = ask, radii.rounding + SHORTEST
        self._share = math.sin(2 * math.asin(min(ask.distance / self._slope / 2, 0.7)))
        """The error, as a share of the length, that just meets the ask."""
        self._top = self._share * radii.signal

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
