"""Passes over a whole graph, a block of nodes at a time: to choose the drift, to build, and to check."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from constgnn_models.steps.step import BOUND, lengths
from constgnn_models.wiring.levels import Level, Links, Values
from constgnn_storage.arrays import Bools, Bytes, Floats, Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import block_rows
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
            level.keep(rows, values := level.evaluate(rows, own))
            level.publish(rows, values, drift)
            yield rows

    for level, name in zip(levels, names, strict=True):
        columns.append(keep(name, blocks(level), (graph.info.nodes, level.type.itemsize)))
    return columns


def typical_norm(last: Level, column: Bytes) -> float:
    (output,) = last.read(column).values()
    return math.sqrt(np.square(lengths(output.rows)).sum() / max(len(column), 1))


def trial(levels: Sequence[Level], graph: Whole, scratch: Keep, progress: Progress) -> tuple[float, float]:
    """The typical norm, and the tolerance that each unit of drift costs.

    That tolerance holds for nearly all nodes, if those with a longer embedding are allowed as much more.
    """
    column = build(levels, graph, _PROBE, [""] * len(levels), scratch, partial(_renamed, progress))[-1]
    (output,), norm = levels[-1].read(column).values(), typical_norm(levels[-1], column)
    if not norm:
        return 0, 0
    errors = output.errors[BOUND] / np.maximum(lengths(output.rows) / norm, 1)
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
            true, records = level.evaluate(fresh, own), level.fields(stored)
            wrong[part] |= records["version"] > graph.info.version
            for name in ("degree", "looped"):
                wrong[part] |= records[name] != level.fields(fresh)[name]
            wrong[part] |= _differ(level.evaluate(stored, own), true) | _differ(level.read(stored), true)
            wrong[part] |= level.broken(stored, true)
    return np.flatnonzero(wrong)


def _differ(held: Values, true: Values) -> Bools:
    """By more than rounding, or by claiming a smaller bound."""
    out = np.zeros(len(next(iter(true.values())).rows), bool)
    for value, (rows, errors) in held.items():
        right, (bound, rounding) = true[value]
        slack = 2 * rounding + 1e-6 * lengths(right)
        out |= ~((lengths(rows - right) <= slack) & (errors[BOUND] * (1 + 1e-3) + slack >= bound))
    return out


def _fresh(level: Level, graph: Whole, columns: Sequence[Bytes], part: Ints) -> tuple[Bytes, Bytes | Floats]:
    """These nodes' rows with their states filled, and what else `evaluate` needs of the nodes."""
    rows, offsets = level.blank(len(part)), graph.incoming.offsets[part[0] : part[-1] + 2]
    targets = np.arange(len(part)).repeat(np.diff(offsets))
    sources = graph.incoming.items[offsets[0] : offsets[-1]].astype(np.int64)
    links = Links(targets, sources, sources == targets + part[0])
    if level.number:
        level.start(rows, own := columns[level.number - 1][part], columns[level.number - 1], links)
        return rows, own
    if level.sends_by_degree:
        level.count(rows, links)
    return rows, graph.feature(part)


def _parts(level: Level, graph: Whole, verb: str, progress: Progress) -> Iterator[Ints]:
    stage = f"{verb} layer {level.number}" if level.number else f"{verb} features"
    return ranges(graph.info.nodes, stage, progress, block_rows(level.width, _BLOCK_BYTES))


def _renamed(progress: Progress, stage: str, done: int, total: int) -> None:
    progress(stage.replace("Indexing", "Measuring"), done, total)
