"""The neighbour sums that a batch changes."""

from collections.abc import Mapping

import numpy as np

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.oracles import StoredGraph, block_rows
from constgnn_storage.jit import kernel
from constgnn_storage.writes.draft import Draft, table

_CANCELLATION = 2.0**20
"""Taking away a term this many times larger than the result leaves too few digits: sum afresh."""


class NewFeatures:
    """Features as the batch leaves them."""

    def __init__(self, graph: StoredGraph, written: Mapping[int, Floats]) -> None:
        self.vertices = np.array(sorted(written), np.int64)
        rows = [written[vertex] for vertex in self.vertices.tolist()]
        self.rows = np.array(rows, np.float32).reshape(len(rows), graph.info.width)
        self._graph = graph

    def of(self, vertices: Ints) -> Floats:
        rows = np.empty((len(vertices), self._graph.info.width), np.float32)
        written = np.isin(vertices, self.vertices)
        rows[written] = self.rows[np.searchsorted(self.vertices, vertices[written])]
        if not written.all():
            rows[~written] = self._graph.feature(vertices[~written])
        return rows


def changed_sums(
    graph: StoredGraph, draft: Draft, arcs: Ints, features: NewFeatures, wanted: list[int]
) -> tuple[Ints, Doubles]:
    """The vertices above the threshold whose sum changes, or that are `wanted` anyway, and their sums.

    `arcs` is `draft.differences()`. A kept sum moves by one term for each edge gained or lost, and for each
    neighbour with new features.
    """
    info, threshold = graph.info, graph.info.mean_threshold
    if threshold is None:
        return np.empty(0, np.int64), np.empty((0, info.width))
    gained, lost = arcs[arcs[:, 3] < 0, :2], arcs[arcs[:, 2] < 0, :2]
    rewritten = _arcs_out_of(graph, features.vertices[features.vertices < info.nodes])
    touched = np.unique(
        np.concatenate([gained[:, 0], lost[:, 0], rewritten[:, 0], np.array(wanted, np.int64)])
    )
    draft.read_degrees(touched.tolist())
    vertices = np.array([vertex for vertex in touched.tolist() if draft.degree[vertex] > threshold], np.int64)
    kept = np.array([draft.stored_degree[vertex] > threshold for vertex in vertices.tolist()], np.bool_)
    sums, largest = np.zeros((len(vertices), info.width)), np.zeros(len(vertices))
    step = block_rows(info.width, graph.block_bytes)

    def add(terms: Ints, signs: Doubles, stored: bool = False) -> None:
        for start in range(0, len(terms), step):
            owners, sources = terms[start : start + step].T
            distinct, which = np.unique(sources, return_inverse=True)
            rows = graph.feature(distinct).copy() if stored else features.of(distinct)
            _add_rows(sums, largest, np.searchsorted(vertices, owners), rows, which, signs[start:])

    if kept.any():
        for block in np.split(places := np.flatnonzero(kept), range(step, len(places), step)):
            sums[block] = graph.rows(SUMS, vertices[block])
        gained, lost, rewritten = (
            terms[np.isin(terms[:, 0], vertices[kept])] for terms in (gained, lost, rewritten)
        )
        add(rewritten, -np.ones(len(rewritten)), stored=True)
        signs = np.repeat([1.0, -1.0], [len(rewritten) + len(gained), len(lost)])
        add(np.concatenate([rewritten, gained, lost]), signs)
    sizes = np.maximum(sums.max(axis=1, initial=1), -sums.min(axis=1, initial=-1))
    afresh = ~(kept & (largest <= _CANCELLATION * sizes))
    sums[afresh] = 0
    whole = table(draft.arcs_into(vertices[afresh].tolist()), 2)
    add(whole, np.ones(len(whole)))
    return vertices, sums


def _arcs_out_of(graph: StoredGraph, vertices: Ints) -> Ints:
    if not len(vertices):
        return np.empty((0, 2), np.int64)
    offsets, targets = graph.out_lists(vertices)
    return np.column_stack([targets, np.repeat(vertices, np.diff(offsets))])


@kernel
def _add_rows(
    sums: Doubles, largest: Doubles, owners: Ints, rows: Floats, which: Ints, signs: Doubles
) -> None:
    for i, owner in enumerate(owners):
        for j in range(sums.shape[1]):
            sums[owner, j] += signs[i] * rows[which[i], j]
        if signs[i] < 0:
            for j in range(sums.shape[1]):
                largest[owner] = max(largest[owner], abs(rows[which[i], j]))
