"""Passes over a whole graph, a block of nodes at a time: one builds an index, and one checks it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from constgnn_models.bounds.radii import Gain
from constgnn_models.index import kernels
from constgnn_models.index.rows import Layout, Records, as_bytes, finite
from constgnn_models.steps.linear import product_rounding
from constgnn_storage.arrays import Bools, Bytes, Doubles, Floats, Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.snapshot import ranges
from constgnn_storage.stores.indexing import Keep, Whole

Product = Callable[[Floats], Floats]
_BLOCK_BYTES = 2 << 20
_SUM_DRIFT = 1e-7
"""A sum may be off by this share of its terms' size."""


def build(
    layout: Layout,
    graph: Whole,
    times: Callable[[Floats], Product],
    names: Sequence[str],
    keep: Keep,
    progress: Progress,
) -> tuple[list[Bytes], float]:
    """Each level's rows, and the typical norm of the last layer's values. `times` prepares a matrix."""
    columns: list[Bytes] = []
    squares = 0.0

    def blocks(level: int) -> Iterator[Bytes]:
        nonlocal squares
        own = times(layout.layers[level].own) if level else None
        send = times(layout.layers[level + 1].message) if level < layout.depth else None
        for part in _parts(layout, graph, level, "Indexing", progress):
            records = np.zeros(len(part), layout.types[level])
            if own:
                records["degree"], records["sum"] = _sums(layout, graph, level, columns, part)
                records["own"] = finite(own(_values(layout, graph, level - 1, columns, part)))
            values = layout.layers[level].values(records) if level else graph.feature(part)
            if send:
                records["message"] = finite(send(values) + layout.layers[level + 1].shift)
            else:
                squares += np.einsum("ij,ij->", finite(values), values, dtype=np.float64)
            yield as_bytes(records)

    for level, kind in enumerate(layout.types):
        columns.append(keep(names[level], blocks(level), (graph.info.nodes, kind.itemsize)))
    return columns, math.sqrt(squares / max(graph.info.nodes, 1))


def faults(
    layout: Layout,
    gains: Sequence[Gain],
    taus: Sequence[float],
    graph: Whole,
    columns: Sequence[Bytes],
    progress: Progress,
) -> Ints:
    """The vertices that break the invariant, tested from the features and the edges upwards."""
    wrong = np.zeros(graph.info.nodes, bool)
    for level, gain, tau in zip(layout.layers, gains, taus, strict=True):
        layer = layout.layers[level]
        for part in _parts(layout, graph, level, "Checking", progress):
            below, records = (_stored(layout, at, columns, part) for at in (level - 1, level))
            inputs, (degrees, sums) = (
                _values(layout, graph, level - 1, columns, part),
                _sums(layout, graph, level, columns, part),
            )
            slack = (
                2
                * product_rounding(inputs.shape[1])
                * (gain.joint * _lengths(inputs) + _lengths(layer.shift[None]))
            )
            size = _lengths(sums) + degrees * np.median(np.nan_to_num(_lengths(below["message"])))
            fits: Bools = (records["degree"] == degrees) & (records["version"] <= graph.info.version)
            fits &= _lengths(records["sum"] - sums) <= _SUM_DRIFT * size
            fits &= _lengths(records["own"] - inputs @ layer.own) <= slack
            fits &= _lengths(below["message"] - inputs @ layer.message - layer.shift) <= tau + slack
            wrong[part] |= ~fits
    return np.flatnonzero(wrong)


def _parts(layout: Layout, graph: Whole, level: int, verb: str, progress: Progress) -> Iterator[Ints]:
    step = block_rows(
        max(layout.model.widths[max(level - 1, 0)], layout.types[level].itemsize // 4), _BLOCK_BYTES
    )
    return ranges(graph.info.nodes, f"{verb} layer {level}" if level else f"{verb} features", progress, step)


def _stored(layout: Layout, level: int, columns: Sequence[Bytes], part: Ints) -> Records:
    return layout.records(level, columns[level].take(part, axis=0))


def _values(layout: Layout, graph: Whole, level: int, columns: Sequence[Bytes], part: Ints) -> Floats:
    return (
        layout.layers[level].values(_stored(layout, level, columns, part)) if level else graph.feature(part)
    )


def _sums(
    layout: Layout, graph: Whole, level: int, columns: Sequence[Bytes], part: Ints
) -> tuple[Ints, Doubles]:
    """The degrees, and the sums of the messages that the level below has published."""
    offsets, fields = graph.incoming.offsets[part[0] : part[-1] + 2], layout.types[level - 1].fields
    assert fields
    table, first = columns[level - 1].view(np.float32), fields["message"][1] // 4
    width = len(layout.layers[level].shift)
    return np.diff(offsets), kernels.sum_lists(offsets, graph.incoming.items, table, first, width)


def _lengths(rows: Floats | Doubles) -> Doubles:
    return np.asarray(np.linalg.norm(rows.astype(np.float64), axis=1))
