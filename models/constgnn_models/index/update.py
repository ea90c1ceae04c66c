"""Keeping an index true through a batch of changes. Proof: "A write" in docs/proof-index.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from constgnn_models.index.allowances import Allowance
from constgnn_models.index.layout import Links
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.sources import Inputs
from constgnn_storage.arrays import Bools, Bytes, Floats, Ints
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
    first = _union(difference.featured, relinked) if levels[0].sends_by_degree else difference.featured
    rewritten, pushes = [below := rewrite(levels[0], first)], 0
    for part in levels[0].blocks(len(first)):
        inputs, types = levels[0].inputs(
            _features(difference, first[part]), partial(difference.ids, first[part])
        )
        levels[0].receive(below.rows[part], slice(None), types)
        below.settle(part, inputs)
    for level in levels[1:]:
        news = _News(below, difference)
        here = rewrite(level, _union(news.targets, relinked, below.vertices))
        here.take(below, news)
        rewritten.append(below := here)
        pushes += news.pushes
    return IndexUpdate({each.column: Rows(each.vertices, each.rows) for each in rewritten}, pushes)


def _union(*parts: Ints) -> Ints:
    return _distinct(np.sort(np.concatenate(parts)))


def _distinct(rising: Ints) -> Ints:
    new = np.ones(len(rising), bool)
    np.not_equal(rising[1:], rising[:-1], out=new[1:])
    return rising[new]


def _features(difference: Difference, vertices: Ints) -> Floats:
    places, new = _find(difference.featured, vertices)
    if new.all():
        return difference.features[places]
    features = np.empty((len(vertices), difference.after.width), np.float32)
    features[new], features[~new] = (
        difference.features[places[new]],
        difference.before.feature(vertices[~new]),
    )
    return features


def _find(rising: Ints, vertices: Ints) -> tuple[Ints, Bools]:
    """Their places in `rising`, and whether they are there at all."""
    places = rising.searchsorted(vertices)
    return places, rising.take(places, mode="clip") == vertices if len(rising) else places < 0


class _News:
    """What reaches a level from the one below, sorted by target, so that each row is visited once.

    A push brings its source's new message and takes the old one away. An edge that comes does only the
    first, and one that goes only the second.
    """

    def __init__(self, below: "_Rewritten", difference: Difference) -> None:
        gained, lost, publishers = difference.gained, difference.lost, np.flatnonzero(below.published)
        pushed = difference.old_arcs_from(sources := below.vertices[publishers])
        if len(lost):
            pushed = pushed[
                difference.stay(np.column_stack([pushed[:, 0], sources[pushed[:, 1]], pushed[:, 2:]]))
            ]
        coming, going = _union(gained[:, 1]), _union(lost[:, 1])
        self.table = np.concatenate(
            [below.sent(sources), below.sent(coming), below.before[publishers], below.sent_before(going)]
        )
        self._sources = np.concatenate([sources, coming, sources, going])
        self._arcs, self.pushes = np.concatenate([pushed, gained, lost]), len(pushed)
        """Rows of a target, a row of the table, and the edge's traits."""
        old = len(sources) + len(coming)
        self._arcs[len(pushed) :, 1] = np.concatenate(
            [
                len(sources) + coming.searchsorted(gained[:, 1]),
                old + len(sources) + going.searchsorted(lost[:, 1]),
            ]
        )
        self._coming, self._going = np.arange(len(self.table)), np.arange(len(self.table))
        self._coming[old:], self._going[:old] = -1, -1
        self._going[: len(sources)] = old + np.arange(len(sources))
        keys = self._arcs[:, 0] << 32
        keys |= np.arange(len(keys))
        keys.sort()
        self._keys, self.targets = keys, _distinct(keys >> 32)

    def into(self, vertices: Ints) -> Links:
        """They rise, and no target between them is left out."""
        offsets = self._keys.searchsorted(np.append(vertices, vertices[-1] + 1) << 32)
        arcs = self._arcs.take(self._keys[offsets[0] : offsets[-1]] & 0xFFFFFFFF, axis=0)
        targets, rows = np.arange(len(vertices)).repeat(offsets[1:] - offsets[:-1]), arcs[:, 1].copy()
        return Links(
            targets, self._coming[rows], self._sources[rows] == arcs[:, 0], arcs[:, 2:], self._going[rows]
        )


class _Rewritten:
    """The rows of one level that the batch rewrites. `vertices` rise."""

    def __init__(
        self, allowance: Allowance, index: Index, difference: Difference, level: Level, vertices: Ints
    ) -> None:
        self._level, self._difference, self._allowance = level, difference, allowance
        self.column, self.vertices = index.columns[level.number], vertices
        self.rows, count = self._stored(vertices), 0 if level.is_last else len(vertices)
        self.before = self.rows[:count, level.sent].copy()
        self.handed = np.empty((count, level.handed_size), np.uint8)
        self.published = np.zeros(len(vertices), bool)
        records = level.fields(self.rows)
        records["version"] = difference.after.version
        if level.number or level.sends_by_degree:
            records["degree"][vertices.searchsorted(difference.degrees[:, 0])] = difference.degrees[:, 1]
            for arcs, looped in (
                () if difference.after.types else ((difference.lost, 0), (difference.gained, 1))
            ):
                records["looped"][vertices.searchsorted(arcs[arcs[:, 0] == arcs[:, 1], 0])] = looped

    def take(self, below: "_Rewritten", news: _News) -> None:
        """A block at a time, which then stays in the processor's cache."""
        level = self._level
        retyped = level.receive(self.rows, self.vertices.searchsorted(below.vertices), below.handed)
        for part in level.blocks(len(self.rows)):
            rows, links = self.rows[part], news.into(self.vertices[part])
            if len(retyped):  # those rows start empty, with nothing to lose
                links = links.where((links.coming >= 0) | ~np.isin(links.targets + part.start, retyped))
            level.gather(rows, news.table, links)
            if len(outdated := np.flatnonzero(level.outdated(rows))):
                self._restart(below, part.start + outdated)
            self.settle(part)

    def settle(self, part: slice, inputs: Inputs | None = None) -> None:
        handed = self._level.settle(self.rows[part], self._allowance, inputs, published=self.published[part])
        if not self._level.is_last:
            self.handed[part] = handed

    def sent(self, vertices: Ints) -> Bytes:
        """What they have published once the batch is done. `vertices` rise."""
        places, rewritten = _find(self.vertices, vertices)
        if rewritten.all():
            return self.rows[places, self._level.sent]
        out = np.ascontiguousarray(self.sent_before(vertices))
        out[rewritten] = self.rows[places[rewritten], self._level.sent]
        return out

    def sent_before(self, vertices: Ints) -> Bytes:
        return self._stored(vertices)[:, self._level.sent]

    def _restart(self, below: "_Rewritten", places: Ints) -> None:
        arcs, rows = self._difference.arcs_into(vertices := self.vertices[places]), self.rows[places]
        sources, which = np.unique(arcs[:, 1], return_inverse=True)
        links = Links(vertices.searchsorted(arcs[:, 0]), which, arcs[:, 0] == arcs[:, 1], arcs[:, 2:])
        self._level.restart(rows, below.sent(sources), links, self._allowance)
        self.rows[places] = rows

    def _stored(self, vertices: Ints) -> Bytes:
        """As they were before the batch. A vertex that is new has a row of zeros."""
        graph, level = self._difference.before, self._level
        if not (old := int(vertices.searchsorted(graph.info.nodes))):
            return level.blank(len(vertices))
        rows = level.present(graph.index(self.column, vertices[:old]), graph.info.name)
        return rows if old == len(vertices) else np.concatenate([rows, level.blank(len(vertices) - old)])
