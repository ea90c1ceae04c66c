"""The neighbour sums that a batch changes."""

from collections.abc import Mapping

import numpy as np

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.oracles import StoredGraph, block_rows
from constgnn_storage.jit import kernel
from constgnn_storage.writes.draft import Draft
from constgnn_storage.writes.keys import NONE, among, distinct, halves, located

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
        places, written = located(vertices, self.vertices)
        if len(vertices) and not written.any():
            return np.require(self._graph.feature(vertices), requirements=["C", "W"])
        rows = np.empty((len(vertices), self._graph.info.width), np.float32)
        rows[written] = self.rows[places[written]]
        if not written.all():
            rows[~written] = self._graph.feature(vertices[~written])
        return rows


def changed_sums(
    graph: StoredGraph, draft: Draft, arcs: Ints, features: NewFeatures, wanted: Ints
) -> tuple[Ints, Doubles]:
    """The vertices above the threshold whose sum changes, or that are `wanted` anyway, and their sums.

    `arcs` is `draft.differences()`. A kept sum moves by one term for each edge gained or lost, and for each
    neighbour with new features.
    """
    info, threshold = graph.info, graph.info.mean_threshold
    if threshold is None:
        return NONE, np.empty((0, info.width))
    gained, lost = arcs[arcs[:, 3] < 0, :2], arcs[arcs[:, 2] < 0, :2]
    rewritten = _arcs_out_of(graph, features.vertices[features.vertices < info.nodes])
    touched = distinct(np.concatenate([gained[:, 0], lost[:, 0], rewritten[:, 0], wanted]))
    stored_degrees, degrees = draft.degrees.values(touched)
    vertices, kept = touched[degrees > threshold], stored_degrees[degrees > threshold] > threshold
    sums, largest = np.zeros((len(vertices), info.width)), np.zeros(len(vertices))
    step = block_rows(info.width, graph.block_bytes)

    def add(owners: Ints, sources: Ints, signs: Doubles, stored: bool = False) -> None:
        for start in range(0, len(owners), step):
            part = slice(start, start + step)
            read = distinct(sources[part])
            rows = graph.feature(read).copy() if stored else features.of(read)
            places, which = vertices.searchsorted(owners[part]), read.searchsorted(sources[part])
            _add_rows(sums, largest, places, rows, which, signs[part])

    if len(places := np.flatnonzero(kept)):
        hubs = vertices[places]
        for start in range(0, len(places), step):
            sums[places[start : start + step]] = graph.rows(SUMS, hubs[start : start + step])
        gained, lost, rewritten = (terms[among(terms[:, 0], hubs)] for terms in (gained, lost, rewritten))
        add(rewritten[:, 0], rewritten[:, 1], -np.ones(len(rewritten)), stored=True)
        terms = np.concatenate([rewritten, gained, lost])
        add(terms[:, 0], terms[:, 1], np.repeat([1.0, -1.0], [len(rewritten) + len(gained), len(lost)]))
        kept &= largest <= _CANCELLATION * np.abs(sums).max(axis=1, initial=1)
    if not kept.all():
        sums[~kept] = 0
        whole = draft.arcs_into(vertices[~kept])
        add(*halves(whole), np.ones(len(whole)))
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
