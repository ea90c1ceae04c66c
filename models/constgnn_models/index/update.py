"""Keeping an index true through a batch of changes. Proof: "A write" in docs/proof-index.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from constgnn_models.index.allowances import Allowance
from constgnn_models.index.layout import Links
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.sources import Inputs
from constgnn_storage.arrays import Bytes, Floats, Ints
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.index import Index
from constgnn_storage.stores.indexing import IndexUpdate
from constgnn_storage.writes.difference import Difference


def follow(
    levels: Sequence[Level], allowance: Allowance, index: Index, difference: Difference
) -> IndexUpdate:
    """Level by level: nodes that have drifted publish anew, and the nodes that they point to follow."""
    rewrite = partial(_Rewritten, allowance, index, difference)
    relinked = np.concatenate([difference.gained[:, 0], difference.lost[:, 0], difference.degrees[:, 0]])
    first = np.union1d(difference.featured, relinked) if levels[0].sends_by_degree else difference.featured
    rewritten, pushes = [below := rewrite(levels[0], first)], 0
    if len(first):
        inputs, types = levels[0].inputs(_features(difference, first), partial(difference.ids, first))
        levels[0].receive(below.rows, slice(None), types)
        below.settle(inputs)
    for level in levels[1:]:
        pushed = difference.old_arcs_from(publishers := below.vertices[below.publishers])
        if len(difference.lost):
            arcs = np.column_stack([pushed[:, 0], publishers[pushed[:, 1]], pushed[:, 2:]])
            pushed = pushed[difference.stay(arcs)]
        touched = np.concatenate([pushed[:, 0], relinked, below.vertices])
        vertices, places = np.unique(touched, return_inverse=True)
        here = rewrite(level, vertices)
        here.gather(below, pushed, places)
        here.settle()
        rewritten.append(below := here)
        pushes += len(pushed)
    return IndexUpdate({each.column: Rows(each.vertices, each.rows) for each in rewritten}, pushes)


def _features(difference: Difference, vertices: Ints) -> Floats:
    if len(vertices) == len(difference.featured):
        return difference.features
    new = np.isin(vertices, difference.featured)
    features = np.empty((len(vertices), difference.after.width), np.float32)
    features[new], features[~new] = difference.features, difference.before.feature(vertices[~new])
    return features


class _Rewritten:
    """The rows of one level that the batch rewrites. `vertices` rise."""

    def __init__(
        self, allowance: Allowance, index: Index, difference: Difference, level: Level, vertices: Ints
    ) -> None:
        self._level, self._difference, self._allowance = level, difference, allowance
        self.column, self.vertices = index.columns[level.number], vertices
        self.rows = self._stored(vertices)
        self.before = self.rows[:0] if level.is_last else self.rows.copy()
        self.handed = np.empty((0, level.handed_size), np.uint8)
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

    def gather(self, below: "_Rewritten", pushed: Ints, places: Ints) -> None:
        """An edge that comes brings its source's new message, and one that goes takes the old one away.

        `places` are those of the targets of the pushed, gained and lost edges, and at the end `below`'s.
        """
        level, gained, lost = self._level, self._difference.gained, self._difference.lost
        retyped = level.receive(self.rows, places[len(places) - len(below.vertices) :], below.handed)
        (coming, of_gained), (going, of_lost) = (
            np.unique(arcs[:, 1], return_inverse=True) for arcs in (gained, lost)
        )
        publishers, count = below.publishers, len(below.publishers)
        table = np.concatenate(
            [below.rows[publishers], below.before[publishers], below.rows_of(coming), below._stored(going)]
        )
        arcs = np.concatenate([pushed, gained, lost])
        arcs[: len(pushed), 1] = below.vertices[publishers][pushed[:, 1]]
        links = Links(
            places[: len(arcs)],
            np.concatenate([pushed[:, 1], 2 * count + of_gained, np.full(len(lost), -1)]),
            arcs[:, 0] == arcs[:, 1],
            arcs[:, 2:],
            np.concatenate(
                [count + pushed[:, 1], np.full(len(gained), -1), 2 * count + len(coming) + of_lost]
            ),
        )
        if len(retyped):  # those rows start empty, with nothing to lose
            links = links.where((links.coming >= 0) | ~np.isin(links.targets, retyped))
        level.gather(self.rows, table, links)
        if len(outdated := np.flatnonzero(level.outdated(self.rows))):
            self._restart(below, outdated)

    def settle(self, inputs: Inputs | None = None) -> None:
        level, published, handed = self._level, np.zeros(len(self.rows), bool), []
        for part in level.blocks(len(self.rows)):
            own = inputs and inputs.take(part)
            handed.append(level.settle(self.rows[part], self._allowance, own, published=published[part]))
        self.handed, self.publishers = np.concatenate(handed or [self.handed]), np.flatnonzero(published)

    def rows_of(self, vertices: Ints) -> Bytes:
        """As the batch leaves them. `vertices` rise."""
        places = self.vertices.searchsorted(vertices)
        rewritten = np.append(self.vertices, -1)[places] == vertices
        if not rewritten.any():
            return self._stored(vertices)
        out = np.empty((len(vertices), self.rows.shape[1]), np.uint8)
        out[rewritten], out[~rewritten] = self.rows[places[rewritten]], self._stored(vertices[~rewritten])
        return out

    def _restart(self, below: "_Rewritten", places: Ints) -> None:
        arcs, rows = self._difference.arcs_into(vertices := self.vertices[places]), self.rows[places]
        sources, which = np.unique(arcs[:, 1], return_inverse=True)
        links = Links(vertices.searchsorted(arcs[:, 0]), which, arcs[:, 0] == arcs[:, 1], arcs[:, 2:])
        self._level.restart(rows, below.rows_of(sources), links, self._allowance)
        self.rows[places] = rows

    def _stored(self, vertices: Ints) -> Bytes:
        """As they were before the batch. A vertex that is new has a row of zeros."""
        graph, level = self._difference.before, self._level
        if not (old := int(vertices.searchsorted(graph.info.nodes))):
            return level.blank(len(vertices))
        rows = level.present(graph.index(self.column, vertices[:old]), graph.info.name)
        return rows if old == len(vertices) else np.concatenate([rows, level.blank(len(vertices) - old)])
