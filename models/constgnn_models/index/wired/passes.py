"""Passes over a whole graph, a block of nodes at a time: to choose the drift, to build, and to check."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from constgnn_models.steps.step import BOUND, ROUNDED, lengths
from constgnn_models.wiring.levels import Level, Own
from constgnn_models.wiring.rows import Links
from constgnn_storage.arrays import Bytes, Doubles, Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.relations import traits_of
from constgnn_storage.graph.snapshot import ranges
from constgnn_storage.stores.indexing import Keep, Whole

_BLOCK_BYTES = 2 << 20
_PROBE = 1e-6
_COVERED = 0.995
_MOST_DRIFT, _BLIND_DRIFT = 0.1, 1e-3


def build(
    levels: Sequence[Level], graph: Whole, drift: float, names: Sequence[str], keep: Keep, progress: Progress
) -> list[Bytes]:
    columns: list[Bytes] = []

    def blocks(level: Level) -> Iterator[Bytes]:
        for part in _parts(level, graph, "Indexing", progress):
            rows, own = _fresh(level, graph, columns, part)
            level.settle(rows, own, drift)
            yield rows

    for level, name in zip(levels, names, strict=True):
        columns.append(keep(name, blocks(level), (graph.info.nodes, level.size)))
    return columns


def typical_norm(last: Level, column: Bytes) -> float:
    sizes, _ = _sizes_and_bounds(last, column)
    return math.sqrt(np.square(sizes).sum() / max(len(sizes), 1))


def usual_rounding(last: Level, column: Bytes, norm: float) -> float:
    """That of nearly all nodes, if those with a longer embedding than `norm` are allowed as much more."""
    sizes, rounding = _sizes_and_bounds(last, column, ROUNDED)
    return float(np.quantile(rounding / np.maximum(sizes / norm, 1), _COVERED)) if norm else 0.0


def _sizes_and_bounds(last: Level, column: Bytes, kind: int = BOUND) -> tuple[Doubles, Doubles]:
    """Of the nodes that have an embedding."""
    rows, errors = last.embeddings(column)
    return lengths(rows)[embedded := errors[BOUND] < np.inf], errors[kind, embedded]


def trial(levels: Sequence[Level], graph: Whole, scratch: Keep, progress: Progress) -> tuple[float, float]:
    """The typical norm, and the tolerance that each unit of drift costs.

    That tolerance holds for nearly all nodes, if those with a longer embedding are allowed as much more.
    """
    column = build(levels, graph, _PROBE, [""] * len(levels), scratch, partial(_renamed, progress))[-1]
    (sizes, bounds), norm = _sizes_and_bounds(levels[-1], column), typical_norm(levels[-1], column)
    if not norm:
        return 0, 0
    errors = bounds / np.maximum(sizes / norm, 1)
    return norm, float(np.quantile(errors, _COVERED)) / _PROBE


def drift_for(tolerance: float, norm: float, cost: float) -> float:
    """Any choice is sound. On a graph with no hubs yet, it is a guess."""
    if not tolerance:
        return 0.0
    drift = tolerance / cost if cost else tolerance / norm / 10 if norm else _BLIND_DRIFT
    return float(f"{min(drift, _MOST_DRIFT):.2g}")


def faults(levels: Sequence[Level], graph: Whole, columns: Sequence[Bytes], progress: Progress) -> Ints:
    """The vertices that break the invariant, tested from the features and the edges upwards."""
    wrong = np.zeros(graph.info.nodes, bool)
    for level, column in zip(levels, columns, strict=False):
        for part in _parts(level, graph, "Checking", progress):
            (fresh, own), stored = _fresh(level, graph, columns, part), column[part]
            records, true = level.fields(stored), level.fields(fresh)
            wrong[part] |= (records["version"] > graph.info.version) | level.faults(stored, fresh, own)
            for name in {"degree", "looped", "type"}.intersection(true.dtype.names or ()):
                wrong[part] |= records[name] != true[name]
    return np.flatnonzero(wrong)


def _fresh(level: Level, graph: Whole, columns: Sequence[Bytes], part: Ints) -> tuple[Bytes, Own]:
    """These nodes' rows with their states filled, and what else the level needs of the nodes."""
    rows, spread = level.blank(len(part)), graph.info.spread
    offsets = graph.incoming.offsets[part[0] * spread : (part[-1] + 1) * spread + 1]
    targets, listed = np.arange(len(part)).repeat(np.diff(offsets[::spread])), slice(offsets[0], offsets[-1])
    items = graph.incoming.items[listed].astype(np.int64)
    traits = traits_of(graph.info, items, None if graph.values is None else graph.values[listed])
    links = Links(targets, sources := items // spread, sources == targets + part[0], traits)
    if level.number:
        level.start(rows, own := columns[level.number - 1][part], columns[level.number - 1], links)
        return rows, own
    if level.sends_by_degree:
        level.count(rows, links)
    level.retype(rows, inputs := level.inputs(graph.feature(part), partial(graph.ids, part)))
    return rows, inputs


def _parts(level: Level, graph: Whole, verb: str, progress: Progress) -> Iterator[Ints]:
    stage = f"{verb} layer {level.number}" if level.number else f"{verb} features"
    return ranges(graph.info.nodes, stage, progress, block_rows(level.width, _BLOCK_BYTES))


def _renamed(progress: Progress, stage: str, done: int, total: int) -> None:
    progress(stage.replace("Indexing", "Measuring"), done, total)
