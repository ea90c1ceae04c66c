"""Answers from whole neighbourhoods, level by level: from the features, or from a level of an index."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.reach import Crowded, Reach, reach
from constgnn_models.index.allowances import NONE
from constgnn_models.index.layout import Links
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.degrees import UnevenLoop, uneven_loop
from constgnn_models.model.steps.sources import Inputs
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_storage.arrays import ROUNDING, Bytes, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.relations import read_events
from constgnn_storage.sampling.meter import Meter


class Floor(NamedTuple):
    """The level from which an answer works upwards, and how it gets the rows there."""

    levels: Sequence[Level]
    """That one, and all above it."""
    queries: dict[str, int]
    """For each vertex."""
    rows: Callable[[Meter, Ints], tuple[Bytes, Inputs | None]]

    @staticmethod
    def of_features(levels: Sequence[Level]) -> "Floor":
        by_degree = int(levels[0].sends_by_degree)
        queries = {"feature": 1, "degree": by_degree, "adjacency": by_degree}
        return Floor(levels, queries, partial(_first_rows, levels[0]))

    @staticmethod
    def of_index(levels: Sequence[Level], index: Index) -> "Floor":
        def rows(meter: Meter, vertices: Ints) -> tuple[Bytes, None]:
            stored = meter.paid("index", index.columns[levels[0].number], vertices)
            return levels[0].present(stored, meter.info.name), None

        return Floor(levels, {"index": 1}, rows)


def fill(
    graph: Graph, out: Answers, members: Ints, roots: Ints, floor: Floor, ask: Ask, limits: Limits
) -> list[int]:
    """Answer these entries of `out`. Returns those that the meter cut short."""

    def again(*parts: Ints) -> list[int]:
        return [
            at
            for part in filter(len, parts)
            for at in fill(graph, out, members[part], roots[part], floor, ask, limits)
        ]

    meter = Meter(graph, len(members), min(ask.max_queries, limits.most_queries), limits.checkpoint)
    meter.counts[:], halves = out.counts[members], np.array_split(np.arange(len(members)), 2)
    try:
        found = reach(meter, roots, len(floor.levels) - 1, any(level.reads_events for level in floor.levels))
    except Crowded:
        return again(*halves)
    meter.charge(**{oracle: each * found.sizes for oracle, each in floor.queries.items()})
    if meter.refused:  # the others start again, so that nothing is computed for those who cannot pay
        out.counts[members[meter.over]] = meter.counts[meter.over]
        return [*members[meter.over].tolist(), *again(np.flatnonzero(~meter.over))]
    try:
        (table,) = deque(climb(meter, found, floor), 1)
        rows, errors = floor.levels[-1].embeddings(table).kept_as(out.values.dtype)
    except UnevenLoop:
        if len(members) > 1:  # only the answers that depend on the loop are refused
            return again(*halves)
        out.fail(members.item(), uneven_loop(f"at or near node {out.nodes[members.item()]!r}"))
        return []
    assert out.rounding is not None
    out.counts[members], out.values[members] = meter.counts, rows[found.roots]
    out.bounds[members], out.rounding[members] = errors[:, found.roots]
    out.exact[members], out.degrees[members] = errors[BOUND, found.roots] == 0, found.degrees[found.roots]
    if out.row_versions is not None:
        out.row_versions[members] = -1
    return []


def climb(meter: Meter, found: Reach, floor: Floor) -> Iterator[Bytes]:
    """The rows of each level, for ever fewer vertices. Each sends its current message, in private."""
    (first, *levels), ends = floor.levels, found.ends[::-1]
    table, handed = first.blank(ends[0]), []
    for part in first.blocks(ends[0]):
        table[part], inputs = floor.rows(meter, found.vertices[part])
        handed += [first.settle(table[part], NONE, inputs, messages_only=part.start >= ends[1])]
    yield table
    for level, count in zip(levels, ends[1:], strict=True):
        below, table, given, handed = (
            table,
            level.blank(count),
            np.concatenate([*filter(np.size, handed)] or handed),
            [],
        )
        for part in level.blocks(count):
            rows, offsets = table[part], found.offsets[part.start : part.stop + 1]
            targets, listed = (
                np.arange(len(rows)).repeat(degrees := np.diff(offsets)),
                slice(*offsets[[0, -1]]),
            )
            sources = found.neighbors[listed]
            links = Links(
                targets,
                sources,
                sources == targets + part.start,
                found.traits[listed],
                partial(meter.paid, read_events),
            )
            level.receive(rows, slice(None), given[part])
            level.count(rows, degrees, links)
            level.restart(rows, below, links, NONE)
            handed.append(level.settle(rows, NONE))
        yield table


def lone_rounding(levels: Sequence[Level], info: GraphInfo, types: Sequence[str]) -> float:
    """That of a node with no neighbours, whose features are as long as any. It reads no graph."""
    ids = [f"{name}:new" for name in types] or ["new"]
    features = np.full((len(ids), info.width), info.ball.extent / max(info.width, 1) ** 0.5, np.float32)
    try:
        values, errors = isolated(levels, ids, features)
    except InvalidRequest:  # the model does not take such features, as where it looks them up
        return 0.0
    return float((errors[ROUNDED] + ROUNDING * lengths(values)).max())


def isolated(levels: Sequence[Level], ids: list[str], features: Floats) -> Bounded:
    """The embeddings of nodes that have no edges. It reads no graph."""
    inputs, handed = levels[0].inputs(features, lambda: ids)
    for level in levels:
        level.receive(rows := level.blank(len(ids)), slice(None), handed)
        handed = level.settle(rows, NONE, None if level.number else inputs)
    return levels[-1].embeddings(rows)


def _first_rows(level: Level, meter: Meter, vertices: Ints) -> tuple[Bytes, Inputs]:
    rows = level.blank(len(vertices))
    if level.sends_by_degree:
        level.fields(rows)["degree"] = meter.paid("degree", vertices)
        level.fields(rows)["looped"] = meter.paid("adjacency", vertices, vertices)
    inputs, types = level.inputs(meter.paid("feature", vertices), lambda: meter.paid("ids", vertices))
    level.receive(rows, slice(None), types)
    return rows, inputs
