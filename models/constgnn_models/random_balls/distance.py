"""A lower bound on the randomized Benjamini-Schramm distance: "Distance" in docs/design/proof-balls.md."""

import math
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.sampling import Draws, components, draw_keys, draws_at_once, sample
from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter

STATISTICS = (
    "vertices",
    "edge ends",
    "components",
    "leaves",
    "neighbours at its largest vertex",
    "as its sum of squared degrees",
    "edge ends beyond a spanning forest's",
)
"""Of a draw, and the same for isomorphic draws. An undirected edge has two ends, and a directed one, one."""


class Witness(NamedTuple):
    """At one radius, an event whose frequency was compared on draws that played no part in choosing it."""

    radius: int
    event: str
    frequencies: tuple[float, float]
    variation: float
    """A lower bound on the total variation between the two profiles."""


class Distance(NamedTuple):
    """With probability 1 - delta, the distance is at least `lower_bound`."""

    lower_bound: float
    witnesses: list[Witness]
    queries: int
    consistent: bool


def distance(
    graphs: tuple[Graph, Graph],
    delta: float = 0.05,
    draws: int = 4000,
    radius: int = 3,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Distance:
    """`draws` are taken from each graph at each radius up to `radius`. Larger radii count as zero."""
    Ask(delta=delta)
    for graph in graphs:
        graph.info.require_simple("random balls")
        if not graph.info.nodes:
            raise InvalidRequest(f"graph {graph.info.name!r} has no nodes, so it has no profile")
    shapes = [Shape(r, r, r) for r in range(1, radius + 1)]
    meters, half = [Meter(graph, 1) for graph in graphs], draws // 2
    slack = math.sqrt((math.log(radius) - math.log(delta)) / (draws - half))
    witnesses = []
    for shape in shapes:
        one, two = (
            _profile(meter, shape, seed, (2 * shape.radius + side) * draws, draws, progress)
            for side, meter in enumerate(meters)
        )
        column, threshold, sign = _widest_gap(one[:half], two[:half])
        first, second = (float((rows[half:, column] <= threshold).mean()) for rows in (one, two))
        variation = max(0.0, sign * (first - second) - slack)
        event = f"at most {threshold} {STATISTICS[column]}"
        witnesses.append(Witness(shape.radius, event, (first, second), variation))
    bound = sum(witness.variation / 2**witness.radius for witness in witnesses)
    queries = sum(int(meter.counts.sum()) for meter in meters)
    return Distance(bound, witnesses, queries, all(graph.consistent() for graph in graphs))


def statistics(draws: Draws) -> Ints:
    """One row a draw, and one column for each of `STATISTICS`."""
    firsts, degrees, vertices = draws.offsets[:-1], np.diff(draws.starts), np.diff(draws.offsets)
    component = components(draws.starts, draws.neighbors)
    parts = np.diff(component[firsts], append=component.max() + 1)
    ends, leaves, squares = (
        np.add.reduceat(values, firsts, dtype=np.int64) for values in (degrees, degrees == 1, degrees**2)
    )
    largest = np.maximum.reduceat(degrees, firsts)
    return np.column_stack([vertices, ends, parts, leaves, largest, squares, ends - 2 * (vertices - parts)])


def _profile(meter: Meter, shape: Shape, seed: int, first: int, count: int, progress: Progress) -> Ints:
    rows, step = [], draws_at_once(shape, meter.info.directed)
    for done in range(0, count, step):
        size = min(step, count - done)
        rows.append(statistics(sample(meter, shape, draw_keys(seed, first + done, size))))
        progress(f"Radius {shape.radius}, {meter.info.name}", done + size, count)
    return np.concatenate(rows)


def _widest_gap(one: Ints, two: Ints) -> tuple[int, int, int]:
    """The column and threshold at which two samples of one size differ most, and the sign of the gap."""
    best, widest = (0, 0, 1), -1
    for column in range(one.shape[1]):
        thresholds = np.union1d(one[:, column], two[:, column])
        first, second = (
            np.searchsorted(np.sort(rows[:, column]), thresholds, "right") for rows in (one, two)
        )
        place = np.abs(first - second).argmax()
        if abs(gap := int(first[place] - second[place])) > widest:
            best, widest = (column, int(thresholds[place]), 1 if gap >= 0 else -1), abs(gap)
    return best
