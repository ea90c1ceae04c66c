"""Keeping a wired index true through a batch of changes. Proof: "A write" in docs/proof-wired.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from constgnn_models.index.rows import missing_rows
from constgnn_models.wiring.levels import Level, Own, take
from constgnn_models.wiring.rows import Links
from constgnn_storage.arrays import Bytes, Floats, Ints
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.stores.indexing import Upkeep
from constgnn_storage.writes.difference import Difference

_BLOCK_BYTES = 2 << 20


def follow(levels: Sequence[Level], index: Index, difference: Difference) -> Upkeep:
    """Level by level: nodes that have drifted publish anew, and the nodes that they point to follow."""
    relinked = np.concatenate([difference.gained[:, 0], difference.lost[:, 0], difference.degrees[:, 0]])
    first = np.union1d(difference.featured, relinked if levels[0].sends_by_degree else relinked[:0])
    inputs = levels[0].inputs(_features(difference, first), partial(difference.ids, first))
    below = _Rewritten(levels[0], index, difference, first, inputs)
    below.finish(inputs)
    rewritten, pushes = [below], 0
    for level in levels[1:]:
        pushed = difference.old_arcs_from(publishers := below.vertices[below.publishers])
        pushed = pushed[
            difference.stay(np.column_stack([pushed[:, 0], publishers[pushed[:, 1]], pushed[:, 2:]]))
        ]
        vertices = np.unique(np.concatenate([pushed[:, 0], below.vertices, relinked]))
        here = _Rewritten(level, index, difference, vertices, own := below.rows_of(vertices))
        here.gather(below, own, pushed)
        here.finish(own)
        rewritten.append(below := here)
        pushes += len(pushed)
    return Upkeep({each.column: Rows(each.vertices, each.rows) for each in rewritten}, pushes)


def _features(difference: Difference, vertices: Ints) -> Floats:
    new = np.isin(vertices, difference.featured)
    features = np.empty((len(vertices), difference.after.width), np.float32)
    features[new], features[~new] = difference.features, difference.before.feature(vertices[~new])
    return features


class _Rewritten:
    """The rows of one level that the batch rewrites. `vertices` rise."""

    def __init__(self, level: Level, index: Index, difference: Difference, vertices: Ints, own: Own) -> None:
        self._level, self._difference, self._drift = level, difference, index.drift or 0.0
        self.column, self.vertices = index.columns[level.number], vertices
        self.before = self.stored(vertices)
        self.rows = self.before.copy()
        level.retype(self.rows, own)
        self.publishers = np.empty(0, np.int64)
        """The places of those that have published anew."""
        records = level.fields(self.rows)
        records["version"] = difference.after.version
        if level.number or level.sends_by_degree:
            records["degree"][vertices.searchsorted(difference.degrees[:, 0])] = difference.degrees[:, 1]
            for arcs, looped in (
                () if difference.after.types else ((difference.lost, 0), (difference.gained, 1))
            ):
                records["looped"][vertices.searchsorted(arcs[arcs[:, 0] == arcs[:, 1], 0])] = looped

    def gather(self, below: "_Rewritten", own: Bytes, pushed: Ints) -> None:
        """An edge that goes takes its source's old message away, and one that comes brings the new."""
        level, gained, lost = self._level, self._difference.gained, self._difference.lost
        if self._difference.after.types:  # a row of another type than before starts empty, with none to lose
            retyped = level.fields(self.rows)["type"] != level.fields(self.before)["type"]
            lost = lost[~retyped[self.vertices.searchsorted(lost[:, 0])]]
        places, count = below.publishers, len(below.publishers)
        (coming, of_gained), (going, of_lost) = (
            np.unique(arcs[:, 1], return_inverse=True) for arcs in (gained, lost)
        )
        table = np.concatenate(
            [below.rows[places], below.before[places], below.rows_of(coming), below.stored(going)]
        )
        new = self._links(pushed, pushed[:, 1].copy(), below.vertices[places][pushed[:, 1]])
        come, go = (
            self._links(gained, 2 * count + of_gained, gained[:, 1]),
            self._links(lost, 2 * count + len(coming) + of_lost, lost[:, 1]),
        )
        old = new._replace(sources=new.sources + count)
        level.gather(self.rows, own, table, (new, 1.0), (come, 1.0), (old, -1.0), (go, -1.0))

        changed = self.vertices.searchsorted(below.vertices)
        outdated = level.worn(self.rows)
        outdated[changed] |= level.asks_anew(self.rows[changed], below.rows, below.before)
        if len(places := np.flatnonzero(outdated)):
            arcs, rows = self._difference.arcs_into(self.vertices[places]), level.emptied(self.rows[places])
            sources, which = np.unique(arcs[:, 1], return_inverse=True)
            links = Links(
                self.vertices[places].searchsorted(arcs[:, 0]), which, arcs[:, 0] == arcs[:, 1], arcs[:, 2:]
            )
            level.gather(rows, own[places], below.rows_of(sources), (links, 1.0))
            self.rows[places] = rows

    def finish(self, own: Own) -> None:
        level, drifted = self._level, np.zeros(len(self.rows), bool)
        for start in range(0, len(self.rows), step := block_rows(level.width, _BLOCK_BYTES)):
            part = slice(start, start + step)
            drifted[part] = level.refresh(self.rows[part], take(own, part), self._drift)
        self.publishers = np.flatnonzero(drifted)

    def rows_of(self, vertices: Ints) -> Bytes:
        """As the batch leaves them. `vertices` rise."""
        places = self.vertices.searchsorted(vertices)
        rewritten = np.append(self.vertices, -1)[places] == vertices
        out = np.empty((len(vertices), self.rows.shape[1]), np.uint8)
        out[rewritten], out[~rewritten] = self.rows[places[rewritten]], self.stored(vertices[~rewritten])
        return out

    def _links(self, arcs: Ints, rows: Ints, sources: Ints) -> Links:
        return Links(self.vertices.searchsorted(arcs[:, 0]), rows, arcs[:, 0] == sources, arcs[:, 2:])

    def stored(self, vertices: Ints) -> Bytes:
        """As they were before the batch. A vertex that is new has a row of zeros."""
        graph = self._difference.before
        rows = graph.index(self.column, vertices[: vertices.searchsorted(graph.info.nodes)])
        if (self._level.fields(rows)["degree"] < 0).any():
            raise missing_rows(graph.info.name)
        return (
            rows
            if len(rows) == len(vertices)
            else np.concatenate([rows, self._level.blank(len(vertices) - len(rows))])
        )
