"""Keeping an index true through a batch of changes. Proof: "A write" in docs/design/proof-index.md."""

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
from constgnn_storage.jit import kernel
from constgnn_storage.stores.indexing import IndexUpdate
from constgnn_storage.writes.difference import Difference
from constgnn_storage.writes.keys import distinct, located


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
    return distinct(np.concatenate(parts))


def _features(difference: Difference, vertices: Ints) -> Floats:
    places, new = located(vertices, difference.featured)
    if new.all():
        return difference.features[places]
    features = np.empty((len(vertices), difference.after.width), np.float32)
    features[new], features[~new] = (
        difference.features[places[new]],
        difference.before.feature(vertices[~new]),
    )
    return features


class _News:
    """What reaches a level from the one below, sorted by target, so that each row is visited once.

    A push brings its source's new message and takes the old one away. An edge that comes does only the
    first, and one that goes only the second.
    """

    def __init__(self, below: "_Rewritten", difference: Difference) -> None:
        gained, lost, publishers = difference.gained, difference.lost, np.flatnonzero(below.published)
        pushed, places, traits = difference.old_arcs_from(sources := below.vertices[publishers])
        coming, going = distinct(gained[:, 1]), distinct(lost[:, 1])
        self.table = np.concatenate(
            [below.sent(sources), below.sent(coming), below.before[publishers], below.sent_before(going)]
        )
        old, rows = len(sources) + len(coming), np.arange(len(self.table))
        self._meanings = np.column_stack([np.concatenate([sources, coming, sources, going]), rows, rows])
        """For each row of the table: its vertex, and the rows that an edge which names it gains and loses."""
        self._meanings[old:, 1], self._meanings[len(sources) : old, 2] = -1, -1
        self._meanings[: len(sources), 2] += old
        arrivals = len(sources) + coming.searchsorted(gained[:, 1])
        self._rows = np.concatenate([places, arrivals, old + len(sources) + going.searchsorted(lost[:, 1])])
        self._traits, self.pushes = np.concatenate([traits, gained[:, 2:], lost[:, 2:]]), len(pushed)
        self._keys = np.concatenate([pushed, gained[:, 0], lost[:, 0]])
        """A target and a place in those two."""
        _number(self._keys)
        self._keys.sort()
        self.targets, self._events = _targets(self._keys), difference.events

    def into(self, vertices: Ints) -> Links:
        """They rise, and no target between them is left out."""
        keys = self._keys[slice(*self._keys.searchsorted([vertices[0] << 32, vertices[-1] + 1 << 32]))]
        (arcs, targets, coming, going), loops = _links(vertices, keys, self._rows, self._meanings)
        return Links(targets, coming, loops, self._traits.take(arcs, axis=0), self._events, going)


@kernel
def _number(targets: Ints) -> None:
    for arc in range(len(targets)):
        targets[arc] = targets[arc] << 32 | arc


@kernel
def _targets(keys: Ints) -> Ints:
    out, size = np.empty_like(keys), 0
    for key in keys:
        if not size or out[size - 1] != key >> 32:
            out[size], size = key >> 32, size + 1
    return out[:size].copy()


@kernel
def _links(vertices: Ints, keys: Ints, rows: Ints, meanings: Ints) -> tuple[Ints, Bools]:
    out, loops, place = np.empty((4, len(keys)), np.int64), np.empty(len(keys), np.bool_), 0
    for i, key in enumerate(keys):
        target, arc = key >> 32, key & 0xFFFFFFFF
        while vertices[place] < target:
            place += 1
        row = rows[arc]
        out[0, i], out[1, i], out[2, i], out[3, i] = arc, place, meanings[row, 1], meanings[row, 2]
        loops[i] = meanings[row, 0] == target
    return out, loops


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
            # A program must not be given a query that is about to be replaced, such as a new node's zeros.
            afresh = level.outdated(rows) if level.has_programs else np.zeros(len(rows), bool)
            level.gather(rows, news.table, links.where(~afresh[links.targets]) if afresh.any() else links)
            if len(outdated := np.flatnonzero(afresh | level.outdated(rows))):
                self._restart(below, part.start + outdated)
            self.settle(part)

    def settle(self, part: slice, inputs: Inputs | None = None) -> None:
        handed = self._level.settle(self.rows[part], self._allowance, inputs, published=self.published[part])
        if not self._level.is_last:
            self.handed[part] = handed

    def sent(self, vertices: Ints) -> Bytes:
        """What they have published once the batch is done. `vertices` rise."""
        places, rewritten = located(vertices, self.vertices)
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
        links = Links(
            vertices.searchsorted(arcs[:, 0]),
            which,
            arcs[:, 0] == arcs[:, 1],
            arcs[:, 2:],
            self._difference.events,
        )
        self._level.restart(rows, below.sent(sources), links, self._allowance)
        self.rows[places] = rows

    def _stored(self, vertices: Ints) -> Bytes:
        """As they were before the batch. A vertex that is new has a row of zeros."""
        graph, level = self._difference.before, self._level
        if not (old := int(vertices.searchsorted(graph.info.nodes))):
            return level.blank(len(vertices))
        rows = level.present(graph.index(self.column, vertices[:old]), graph.info.name)
        return rows if old == len(vertices) else np.concatenate([rows, level.blank(len(vertices) - old)])
