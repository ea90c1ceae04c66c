"""Embeddings without each edge in turn: "An explanation" in docs/design/proof-answers.md.

The whole neighbourhood is worked out once. Each removal then gets private copies of only those rows that it
changes and that the roots depend on. A private row has the key `removal << 32 | place`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.answers.exact import Floor, climb
from constgnn_models.answers.reach import Crowded, Reach
from constgnn_models.index.allowances import NONE
from constgnn_models.index.layout import Links
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.step import Bounded
from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.graph.events import Event, every_slot, numbers_in, unpacked
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.relations import COPIES, PAIR, RELATION, WEIGHT, read_events
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.writes.keys import among, distinct, halves, located, packed, runs

_MOST_LINKS = 1 << 20


class Arcs(NamedTuple):
    """Edges by their targets. With events there is one for each, and its `PAIR` is its place in `events`."""

    targets: Ints
    sources: Ints
    traits: Ints
    events: list[bytes]
    names: Ints
    """An arc and its reverse share theirs, and no others do."""

    @staticmethod
    def of(meter: Meter, targets: Ints, sources: Ints, traits: Ints) -> "Arcs":
        info, events = meter.info, list[bytes]()
        if info.events:
            which, slots = every_slot(traits[:, COPIES])
            targets, sources, traits = targets[which], sources[which], traits[which]
            events, names = meter.paid(read_events, traits[:, PAIR], slots), traits[:, PAIR] << 28 | slots
            traits[:, WEIGHT] = numbers_in(events, 0)[0].astype(float).view(np.int64)
            traits[:, COPIES], traits[:, PAIR] = 1, np.arange(len(traits))
            return Arcs(targets, sources, traits, events, names)
        count, relations = (
            info.relation_count,
            traits[:, RELATION] if traits.shape[1] else np.zeros_like(targets),
        )
        back, forth = np.array(info.reverses)[relations], packed(targets * count + relations, sources)
        names = np.where(back < 0, forth, np.minimum(forth, packed(sources * count + back, targets)))
        return Arcs(targets, sources, traits, events, names)

    def links(self, arcs: Ints, targets: Ints, coming: Ints, going: Ints) -> Links:
        def read(places: Ints, _: Ints) -> list[bytes]:
            return [self.events[place] for place in places.tolist()]

        return Links(
            targets, coming, self.targets[arcs] == self.sources[arcs], self.traits[arcs], read, going
        )

    def relation(self, arc: int) -> int:
        return int(self.traits[arc, RELATION]) if self.traits.shape[1] else 0

    def event(self, arc: int, info: GraphInfo) -> Event | None:
        return unpacked([self.events[arc]], info.events.width)[0] if info.events else None


def roughly(levels: Sequence[Level], tables: Sequence[Bytes], arcs: Arcs, chosen: Ints) -> Bounded:
    """The roots' embeddings, for each of the `chosen` arcs, if no other node noticed that it was missing.

    That is no bound on the removal, and serves only to rank. The last of the `tables` holds just the roots.
    """
    roots, handed = len(tables[-1]), None
    own = np.flatnonzero(arcs.targets[chosen] < roots)
    targets, going = own * roots + arcs.targets[chosen[own]], np.arange(len(own))
    links = arcs.links(chosen[own], targets, np.full(len(own), -1), going)
    for level, below, table in zip(levels[1:], tables, tables[1:], strict=False):
        rows = np.tile(table[:roots], (len(chosen), 1))
        if handed is not None:
            level.receive(rows, slice(None), handed)
        level.gather(rows, below[arcs.sources[chosen[own]]], links)
        level.fields(rows)["degree"][targets] -= 1
        handed = level.settle(rows, NONE)
    return levels[-1].embeddings(rows)


class Removals:
    def __init__(self, meter: Meter, found: Reach, levels: Sequence[Level]) -> None:
        """`found` has been paid for. Its first places are the roots."""
        self._meter, self._found, self._levels, self._floor = meter, found, levels, Floor.of_features(levels)
        self.tables, self.roots, self.work = list(climb(meter, found, self._floor)), found.ends[0], 0
        targets = np.arange(len(found.degrees)).repeat(np.diff(found.offsets))
        self.arcs = arcs = Arcs.of(meter, targets, found.neighbors, found.traits)
        self._offsets = arcs.targets.searchsorted(np.arange(len(found.degrees) + 1))
        near = np.flatnonzero(np.minimum(arcs.targets, arcs.sources) < self.roots)
        self._near = near = near[arcs.names[near].argsort(kind="stable")]
        self.candidates = near[np.unique(arcs.names[near], return_index=True)[1]]
        """An arc of each edge at a root that can matter. It leads into a root, if either arc does."""

    def without(self, chosen: Ints) -> Bounded:
        """The roots' embeddings without each of these. The rows and links that it takes add to `work`."""
        arcs, cones = self.arcs, self._found.ends[::-1]
        starts, ends = (
            arcs.names[self._near].searchsorted(arcs.names[chosen], side) for side in ("left", "right")
        )
        cut = np.sort(
            packed(np.arange(len(chosen)).repeat(ends - starts), self._near[runs(starts, ends - starts)])
        )
        poorer, looped = self._poorer(chosen)
        first = self._levels[0]
        keys = distinct(poorer) if first.sends_by_degree else poorer[:0]
        rows, inputs = (
            self._floor.rows(self._meter, self._found.vertices[halves(keys)[1]])
            if len(keys)
            else (first.blank(0), None)
        )
        _lose(first, rows, keys, poorer, looped)
        handed = first.settle(rows, NONE, inputs) if len(keys) else np.empty((0, first.handed_size), np.uint8)
        for level, cone in zip(self._levels[1:], cones[1:], strict=True):
            below, senders = rows, keys
            (removals, listed), coming = self._changed_arcs(senders, cut, cone)
            own = senders[halves(senders)[1] < cone]
            touched = packed(removals, arcs.targets[listed])
            keys = distinct(np.concatenate([touched, own, poorer[halves(poorer)[1] < cone]]))
            rows = self.tables[level.number][halves(keys)[1]]
            level.receive(rows, keys.searchsorted(own), handed[senders.searchsorted(own)])
            _lose(level, rows, keys, poorer, looped)
            afresh = level.outdated(rows)
            table, going = self._table(level, below, arcs.sources[listed])
            links = arcs.links(listed, targets := keys.searchsorted(touched), coming, going)
            level.gather(rows, table, links.where(~afresh[targets]))
            if len(stale := np.flatnonzero(afresh | level.outdated(rows))):
                rows[stale] = self._restarted(level, rows[stale], keys[stale], senders, below, cut)
            handed, self.work = level.settle(rows, NONE), self.work + len(rows) + len(listed)
        out = np.tile(self.tables[-1], (len(chosen), 1))
        out[halves(keys)[0] * self.roots + halves(keys)[1]] = rows
        return self._levels[-1].embeddings(out)

    def _poorer(self, chosen: Ints) -> tuple[Ints, Ints]:
        """The key of each node that loses a neighbour, and of those that lose themselves."""
        arcs, removals = self.arcs, np.arange(len(chosen))
        targets, sources = (packed(removals, ends[chosen]) for ends in (arcs.targets, arcs.sources))
        relations = np.array([arcs.relation(arc) for arc in chosen.tolist()], np.int64)
        back = np.array(self._meter.info.reverses)[relations]
        both = (back >= 0) & ((targets != sources) | (back != relations))
        return np.concatenate([targets, sources[both]]), targets[targets == sources]

    def _changed_arcs(self, senders: Ints, cut: Ints, cone: int) -> tuple[tuple[Ints, Ints], Ints]:
        """Removals and arcs into the `cone` whose message changes, and the sender's new row, or -1."""
        inside = np.flatnonzero(np.isin(self.arcs.sources[: self._offsets[cone]], halves(senders)[1]))
        order = inside[self.arcs.sources[inside].argsort(kind="stable")]
        starts, ends = (
            self.arcs.sources[order].searchsorted(halves(senders)[1], side) for side in ("left", "right")
        )
        coming = np.arange(len(senders)).repeat(_affordable(ends - starts, senders))
        pushed = packed(halves(senders)[0][coming], order[runs(starts, ends - starts)])
        kept, gone = ~among(pushed, cut), cut[halves(cut)[1] < self._offsets[cone]]
        return halves(np.concatenate([pushed[kept], gone])), np.concatenate(
            [coming[kept], np.full(len(gone), -1)]
        )

    def _table(self, level: Level, private: Bytes, places: Ints) -> tuple[Bytes, Ints]:
        """The messages of the private rows below, then those of the shared `places`, and their numbers."""
        shared, which = np.unique(places, return_inverse=True)
        sent = self._levels[level.number - 1].sent
        return np.concatenate([private[:, sent], self.tables[level.number - 1][shared, sent]]), len(
            private
        ) + which

    def _restarted(
        self, level: Level, rows: Bytes, keys: Ints, senders: Ints, below: Bytes, cut: Ints
    ) -> Bytes:
        removals, places = halves(keys)
        degrees = _affordable(np.diff(self._offsets)[places], keys)
        targets, listed = np.arange(len(keys)).repeat(degrees), runs(self._offsets[places], degrees)
        kept = ~among(packed(removals[targets], listed), cut)
        targets, listed = targets[kept], listed[kept]
        table, shared = self._table(level, below, self.arcs.sources[listed])
        private, changed = located(packed(removals[targets], self.arcs.sources[listed]), senders)
        links = self.arcs.links(listed, targets, np.where(changed, private, shared), listed[:0])
        level.restart(rows, table, links, NONE)
        self.work += len(listed)
        return rows


def _affordable(counts: Ints, keys: Ints) -> Ints:
    if counts.sum() > _MOST_LINKS and keys[-1] >> 32:
        raise Crowded
    return counts


def _lose(level: Level, rows: Bytes, keys: Ints, poorer: Ints, looped: Ints) -> None:
    fields, (places, here) = level.fields(rows), located(poorer, keys)
    np.subtract.at(fields["degree"], places[here], 1)
    fields["looped"][among(keys, np.sort(looped))] = 0
