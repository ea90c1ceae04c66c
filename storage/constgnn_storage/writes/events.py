"""Turning what a batch does to events into changes to their pairs, and to the entries that hold them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.graph.events import (
    Event,
    Events,
    every_slot,
    id_key,
    pointed,
    pointer,
    slot_keys,
    unpacked,
)
from constgnn_storage.graph.loops import marked_uneven
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.relations import COPIES, PAIR, list_degrees, read_entries, read_traits
from constgnn_storage.graph.weights import set_weights
from constgnn_storage.writes.batch import LATE, Batch, Edges
from constgnn_storage.writes.draft import Draft
from constgnn_storage.writes.keys import halves

Pair = tuple[int, str, str]
"""A relation, a source and a target. Where the relation has a reverse, it is the lesser of the two forms."""


class EventPlan(NamedTuple):
    batch: Batch
    """It adds each pair that changes and is not left empty, and removes the others."""
    found: dict[str, int]
    records: Bytes
    """Of each pair that it adds."""
    entries: dict[str, bytes | None]
    events: Events
    expired: list[float]
    """The times of those that have left the window."""


def plan_events(graph: StoredGraph, batch: Batch, found: Mapping[str, int]) -> EventPlan:
    """The batch has been `admitted`. The cost follows the number of events that come and go."""
    assert graph.info.events and batch.after
    draft, before, after = _EventDraft(graph, dict(found)), graph.info.events, batch.after
    removals = batch.removals
    cut = set(map(draft.pair, removals.relations, removals.ends[::2], removals.ends[1::2]))
    latest = {event.id or place: event for place, event in enumerate(batch.events)}
    dropped, cutoff = set(batch.dropped), after.cutoff
    coming = {
        name: event
        for name, event in latest.items()
        if name not in dropped
        and not (cut and draft.pair(event.relation, event.source, event.target) in cut)
        and batch.leaving.isdisjoint(event[-2:])
    }
    passing = [name for name, event in coming.items() if event.time <= cutoff]
    passed = {name: coming.pop(name) for name in passing}

    names = [name for name in chain(latest, dropped) if isinstance(name, str)]
    replaced = [pointed(value) for value in graph.entries(list(map(id_key, names))) if value]
    due = sorted(graph.due(before.cutoff, cutoff)) if cutoff > before.cutoff else []
    going = draft.read([*replaced, *due, *draft.keys_of(sorted(cut), batch.leaving)])
    passed = {name: event for name, event in passed.items() if event.time != LATE}
    expired = [going[key] for key in due if going[key].id not in coming and going[key].id not in passed]
    expired += passed.values()
    for key in replaced:  # a repeat changes nothing
        if key in going and going[key].id in coming and going[key].packed() == coming[going[key].id].packed():
            del coming[going.pop(key).id]

    kept, emptied = draft.move(going, list(coming.values()))
    idle = (
        draft.idle({node for each in expired for node in each[-2:]}, kept, emptied) if after.drop_idle else ()
    )
    leaving = batch.leaving | {node for node in idle if node not in batch.upserts}
    after = replace(after, count=before.count + len(coming) - len(going), pairs=draft.next_pair)
    batch = batch._replace(additions=_edges(list(kept)), removals=_edges(emptied), leaving=leaving)
    times = [each.time for each in expired]
    return EventPlan(batch, draft.found, draft.records(kept), draft.entries, after, times)


def _edges(pairs: list[Pair]) -> Edges:
    ends = [node for pair in pairs for node in pair[1:]]
    return Edges(ends, [pair[0] for pair in pairs], [None] * len(pairs))


class _EventDraft:
    def __init__(self, graph: StoredGraph, found: dict[str, int]) -> None:
        assert graph.info.events
        self._graph, self._info, self._width = graph, graph.info, graph.info.events.width
        self._reverses, self._read = graph.info.reverses, dict[str, Event]()
        self.found, self.next_pair = found, graph.info.events.pairs
        self.entries: dict[str, bytes | None] = {}

    def pair(self, relation: int, source: str, target: str) -> Pair:
        back = self._reverses[relation]
        return (
            (relation, source, target)
            if back < 0
            else min((relation, source, target), (back, target, source))
        )

    def read(self, keys: list[str]) -> dict[str, Event]:
        """As they were before the batch."""
        new = [key for key in dict.fromkeys(keys) if key not in self._read]
        self._read.update(zip(new, unpacked(read_entries(self._graph, new), self._width), strict=True))
        return {key: self._read[key] for key in keys}

    def keys_of(self, pairs: list[Pair], nodes: set[str]) -> list[str]:
        """Of all events of these pairs, and at these nodes."""
        if not (pairs or nodes):
            return []
        vertices = np.array(sorted(self.found[node] for node in nodes if self.found[node] >= 0), np.int64)
        traits = read_traits(self._graph, *halves(Draft(self._graph).arcs_at(self._info.lists_of(vertices))))
        numbers, copies = np.vstack([self._stored(pairs), traits[:, [PAIR, COPIES]]]).T
        which, slots = every_slot(copies)
        return slot_keys(numbers[which], slots)

    def move(
        self, going: dict[str, Event], coming: list[Event]
    ) -> tuple[dict[Pair, tuple[int, int]], list[Pair]]:
        """A new event takes a slot that is vacated, or else the next. The last ones fill any other gaps.

        Returns the number and the copies of each pair that has events afterwards, and the other pairs.
        """
        gaps, news = defaultdict[Pair, list[int]](list), defaultdict[Pair, list[Event]](list)
        for event in coming:
            news[self.pair(event.relation, event.source, event.target)].append(event)
        for key, event in going.items():
            gaps[self.pair(event.relation, event.source, event.target)].append(int(key.partition(".")[2]))
            self.entries[key] = None
            if event.id:
                self.entries[id_key(event.id)] = None
        pairs, kept, emptied, moves = [*news | gaps], {}, [], {}
        for pair, (number, copies) in zip(pairs, self._stored(pairs).tolist(), strict=True):
            own, free = news.get(pair, ()), sorted(gaps.get(pair, ()))
            if not copies:
                number, self.next_pair = self.next_pair, self.next_pair + 1
            for event, slot in zip(own, chain(free, range(copies, copies + len(own))), strict=False):
                self._place(f"{number}.{slot}", event)
            if not (left := copies - len(free) + len(own)):
                emptied.append(pair)
                continue
            kept[pair] = number, left
            if len(free) > len(own):
                tails = sorted(set(range(left, copies)).difference(free))
                for old, new in zip(tails, free[len(own) :], strict=False):
                    moves[f"{number}.{old}"] = f"{number}.{new}"
        for key, event in self.read(list(moves)).items():
            self.entries[key] = None
            self._place(moves[key], event)
        return kept, emptied

    def records(self, kept: dict[Pair, tuple[int, int]]) -> Bytes:
        """Weights are added up afresh, since taking a large one away would leave its rounding."""
        numbers, copies = np.array(list(kept.values()), np.int64).reshape(-1, 2).T
        totals, columns = copies.astype(float), self._info.edge_columns
        if self._info.weighted and kept:
            which, slots = every_slot(copies)
            keys = slot_keys(numbers[which], slots)
            self.read([key for key in keys if key not in self.entries])
            own = (
                unpacked([new], self._width)[0] if (new := self.entries.get(key)) else self._read[key]
                for key in keys
            )
            totals = np.bincount(which, weights := np.array([event.weight for event in own]))
            loops = np.array([source == target for _, source, target in kept])
            marked = np.unique(which[loops[which] & (weights != (totals / copies)[which])])
            totals[marked] = marked_uneven(copies[marked], totals[marked])
        set_weights(columns, records := columns.blank(len(kept)), np.column_stack([copies, totals]))
        columns.rows("pair", records)[:, 0] = numbers
        return records

    def idle(self, nodes: set[str], kept: Mapping[Pair, object], emptied: list[Pair]) -> list[str]:
        """Those of the nodes that are left with no edge."""
        incoming, outgoing = Counter[str](), Counter[str]()
        for relation, source, target in emptied:
            incoming[target] += 1
            if (back := self._reverses[relation]) < 0:
                outgoing[source] += 1
            elif (back, source) != (relation, target):
                incoming[source] += 1
        nodes -= {node for pair in kept for node in pair[1:]}
        listed = sorted(node for node in nodes if self.found.get(node, -1) >= 0)
        vertices = np.array([self.found[node] for node in listed], np.int64)
        bare = list_degrees(self._graph, vertices).sum(axis=1) == [incoming[node] for node in listed]
        listed, one_way = list(compress(listed, bare)), np.array(self._reverses) < 0
        lists = self._info.lists_of(vertices[bare]).reshape(-1, len(one_way))[:, one_way]
        sent = self._graph.out_degree(lists.ravel()).reshape(lists.shape) if lists.size else lists
        return list(compress(listed, sent.sum(axis=1) == [outgoing[node] for node in listed]))

    def _place(self, key: str, event: Event) -> None:
        self.entries[key] = event.packed()
        if event.id:
            self.entries[id_key(event.id)] = pointer(key)

    def _stored(self, pairs: list[Pair]) -> Ints:
        """Rows of each pair's number and copies, which are 0 if it is new."""
        ends, out = [node for pair in pairs for node in pair[1:]], np.zeros((len(pairs), 2), np.int64)
        if unknown := [node for node in dict.fromkeys(ends) if node not in self.found]:
            self.found.update(zip(unknown, self._graph.find(unknown).tolist(), strict=True))
        vertices = np.fromiter(map(self.found.__getitem__, ends), np.int64, len(ends)).reshape(-1, 2).T
        sources, targets = vertices * self._info.relation_count + np.array(
            [pair[0] for pair in pairs], np.int64
        )
        if len(places := np.flatnonzero((vertices >= 0).all(axis=0))):
            places = places[self._graph.slot(targets[places], sources[places]) >= 0]
            out[places] = read_traits(self._graph, targets[places], sources[places])[:, [PAIR, COPIES]]
        return out
