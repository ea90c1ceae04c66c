"""A batch, cut into groups of bounded memory that each go through the rounds under one plan."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.planner import Planner
from constgnn_models.sampler.plan import Plan
from constgnn_models.sampler.rounds import Rounds
from constgnn_storage.arrays import Ints, Words
from constgnn_storage.errors import UnknownNode
from constgnn_storage.sampling.meter import INDEX, Meter

_GROUP_ROWS = 1 << 17
"""Nodes are answered together only while all that they could reach stays near this many hidden vectors."""
_FIRST = np.zeros(1, np.int64)


class Request(NamedTuple):
    nodes: Sequence[str]
    roots: Ints
    """Each node's vertex, or -1."""
    seeds: Words
    ask: Ask
    limits: Limits
    rows_read: int = 0
    """The rows of an index that each node has already been charged for."""


def answer(planner: Planner, request: Request) -> tuple[Answers, list[int]]:
    """The answers, and the places of those that the meter cut short."""
    nodes, roots, seeds, ask, limits, rows_read = request
    if len(nodes) != 1 or ask.best_effort or rows_read or roots[0] < 0:
        out, known = begin(planner, request)
        return out, fill(planner, request, out, known)
    # A lone node is the commonest request, and has nothing to split or merge.
    plan = planner.plan(ask.distance, ask.delta)
    meter = Meter(planner.graph, 1, min(ask.max_queries, limits.most_queries), limits.checkpoint)
    degrees = meter.degree(_FIRST, roots)
    estimates = Rounds(planner.draws(meter, plan, seeds, roots, degrees)).run(ask.distance)
    return Answers(nodes, *estimates, degrees, meter.counts, [plan.budget], seeds, {}), [0] * meter.refused


def begin(planner: Planner, request: Request) -> tuple[Answers, Ints]:
    """Answers that hold only the degrees and the errors of unknown nodes, and the places of the others."""
    (nodes, roots, seeds, ask, *_), count = request, len(request.nodes)
    meter, known = Meter(planner.graph, count, ask.max_queries), np.flatnonzero(roots >= 0)
    meter.counts[:, INDEX] = request.rows_read
    budgets = [planner.plan(ask.distance, ask.delta).budget] * count
    values, bounds = np.empty((count, planner.view.stack.widths[-1]), np.float32), np.full(count, np.inf)
    exact, degrees = np.zeros(count, bool), np.zeros(count, np.int64)
    out = Answers(nodes, values, bounds, exact, degrees, meter.counts, budgets, seeds, {})
    for index in np.flatnonzero(roots < 0).tolist():
        out.fail(index, UnknownNode.of(planner.graph.info.name, nodes[index]))
    degrees[known] = meter.degree(known, roots[known])
    return out, known


def fill(planner: Planner, request: Request, out: Answers, members: Ints) -> list[int]:
    """Answer these entries of `out`, and name those cut short. What they spent before counts too."""
    _, roots, seeds, ask, limits, _ = request
    plan, stopped = planner.plan(ask.distance, ask.delta), []
    for chosen, group in _groups(planner, plan, request, out.degrees[members]):
        at = members[group]
        meter = Meter(planner.graph, len(at), min(ask.max_queries, limits.most_queries), limits.checkpoint)
        meter.counts[:] = out.counts[at]
        rounds = Rounds(planner.draws(meter, chosen, seeds[at], roots[at], out.degrees[at]))
        out.values[at], out.bounds[at], out.exact[at] = rounds.run(ask.distance)
        out.counts[at] = meter.counts
        stopped += at[meter.over].tolist()
        for index in () if chosen is plan else at.tolist():
            out.budgets[index] = chosen.budget
    return stopped


def _groups(planner: Planner, plan: Plan, request: Request, degrees: Ints) -> Iterator[tuple[Plan, Ints]]:
    """Which plan answers which nodes. With best effort a costly node gets a looser one, before any draw."""
    ask, parts = request.ask, [(plan, np.arange(len(degrees)))]
    if ask.best_effort:
        room = ask.max_queries - request.rows_read
        risky = np.array([plan.first_round(degree) > room for degree in degrees.tolist()], bool)
        if risky.any() and (epsilon := planner.smallest_epsilon(ask)) is not None:
            looser = planner.plan(epsilon / ask.gain, ask.delta)
            parts = [(plan, np.flatnonzero(~risky)), (looser, np.flatnonzero(risky))]
    for chosen, members in parts:
        short = degrees[members] <= chosen.checks[0].draws
        for alike in filter(len, (members[short], members[~short])):
            rows = chosen.most_rows(degrees[alike], planner.graph.info.nodes)
            ends = np.cumsum(np.minimum(rows, _GROUP_ROWS)) // _GROUP_ROWS
            yield from ((chosen, group) for group in np.split(alike, np.flatnonzero(np.diff(ends)) + 1))
