"""A graph's neighbour lists as a batch leaves them. Only the entries that it touches are read, in bulk.

An *arc* is a vertex and one of its neighbours, `packed` into one key.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.jit import kernel
from constgnn_storage.writes.keys import (
    NONE,
    among,
    distinct,
    first_of_each,
    halves,
    located,
    mapped,
    packed,
    runs,
)


class Entries:
    """For each key that has been read, in rising order, its stored value and its value now."""

    def __init__(self, read: Callable[[Ints], Ints]) -> None:
        self.keys, self.stored, self.now, self._read = NONE, NONE, NONE, read

    def read(self, keys: Ints) -> None:
        """Those that are new to it, which moves the places of the others."""
        if len(keys) and len(new := keys[~among(keys, self.keys)]):
            self.add(new := distinct(new), self._read(new))

    def places(self, keys: Ints) -> Ints:
        """It reads what it lacks."""
        places, found = located(keys, self.keys)
        if found.all():
            return places
        self.read(keys[~found])
        return self.keys.searchsorted(keys)

    def values(self, keys: Ints) -> tuple[Ints, Ints]:
        """Stored, and now."""
        places = self.places(keys)
        return self.stored[places], self.now[places]

    def add(self, new: Ints, stored: Ints) -> None:
        order = (keys := np.concatenate([self.keys, new])).argsort(kind="stable")
        self.keys = keys[order]
        self.stored, self.now = (np.concatenate([old, stored])[order] for old in (self.stored, self.now))


class Draft:
    def __init__(self, graph: StoredGraph) -> None:
        self._graph = graph
        self.degrees = Entries(partial(_stored_degrees, graph))
        self.slots = Entries(partial(_stored_slots, graph))
        """Of arcs. One that does not exist has the slot -1."""

    def link(self, arcs: Ints) -> None:
        """A new neighbour takes the slot after the last."""
        if len(arcs):
            places = self.slots.places(arcs)
            new = self.slots.now[places] < 0
            owners = self.degrees.places(arcs[new] >> 32)
            _append(self.slots.now, places[new], self.degrees.now, owners)

    def unlink(self, arcs: Ints) -> None:
        """The last neighbour moves into the gap."""
        if not (len(arcs) and len(present := arcs[self.holds(arcs)])):
            return
        present = first_of_each(present)
        vertices, owners, losses = np.unique(present >> 32, return_inverse=True, return_counts=True)
        places = self.degrees.places(vertices)
        degrees = self.degrees.now[places]
        left = self.degrees.now[places] = degrees - losses
        tails = self.slots.places(self._holders(vertices.repeat(losses), runs(left, losses)))
        starts = losses.cumsum() - degrees
        _remove(self.slots.now, self.slots.places(present), owners, degrees, left, tails, starts)

    def renumber(self, moves: Mapping[int, int]) -> None:
        """Give vertices the numbers of others that have lost all their edges. Every slot stays as it is."""
        old, new = np.array(list(moves.items()), np.int64).T.copy()
        arcs = self.arcs_at(old)
        renumbered = packed(*(mapped(ends, moves) for ends in halves(arcs)))
        unread = renumbered[~among(renumbered, self.slots.keys)]  # all that the gaps had have been read
        self.slots.add(unread, np.full(len(unread), -1))
        for entries, before, after, nothing in (
            (self.slots, arcs, renumbered, -1),
            (self.degrees, old, new, 0),
        ):
            sources, targets = entries.places(np.concatenate([before, after])).reshape(2, -1)
            entries.now[targets], entries.now[sources] = entries.now[sources], nothing

    def arcs_into(self, vertices: Ints) -> Ints:
        degrees = self.degrees.values(vertices)[1]
        return self._holders(vertices.repeat(degrees), runs(0, degrees))

    def arcs_at(self, vertices: Ints) -> Ints:
        """Every arc into or out of the vertices, in an order that depends on no store."""
        if not len(vertices):
            return NONE
        incoming = self.arcs_into(vertices)
        directed = self._graph.info.directed
        outgoing = distinct(self._maybe_out_of(vertices) if directed else packed(*halves(incoming)[::-1]))
        return first_of_each(np.concatenate([incoming, outgoing[self.holds(outgoing)]]))

    def holds(self, arcs: Ints) -> Bools:
        return self.slots.values(arcs)[1] >= 0

    def held(self, arcs: Ints) -> Bools:
        """Before the batch."""
        return self.slots.values(arcs)[0] >= 0

    def differences(self) -> Ints:
        """Rows of (vertex, neighbour, slot, stored slot) where the two slots differ."""
        slots = self.slots
        changed = slots.now != slots.stored
        return np.column_stack([*halves(slots.keys[changed]), slots.now[changed], slots.stored[changed]])

    def _holders(self, vertices: Ints, slots: Ints) -> Ints:
        """The arcs in these distinct slots. One that has not been read is still where it was stored."""
        known, now = self.slots.keys[held := self.slots.now >= 0], self.slots.now[held]
        order = (filled := packed(known >> 32, now)).argsort()
        places, found = located(packed(vertices, slots), filled[order])
        arcs = np.empty(len(vertices), np.int64)
        arcs[found] = known[order[places[found]]]
        if not found.all():
            vertices, slots = vertices[~found], slots[~found]
            arcs[~found] = new = packed(vertices, self._graph.neighbor(vertices, slots))
            self.slots.add(new, slots)
        return arcs

    def _maybe_out_of(self, vertices: Ints) -> Ints:
        arcs = self.slots.keys[among(halves(self.slots.keys)[1], np.sort(vertices))]
        if not len(asked := vertices[vertices < self._graph.info.lists]):
            return arcs
        offsets, targets = self._graph.targets(asked)
        return np.concatenate([arcs, packed(targets, asked.repeat(np.diff(offsets)))])


def _stored_degrees(graph: StoredGraph, vertices: Ints) -> Ints:
    degrees, asked = np.zeros(len(vertices), np.int64), vertices < graph.info.lists
    if asked.any():
        degrees[asked] = graph.degree(vertices[asked])
    return degrees


def _stored_slots(graph: StoredGraph, arcs: Ints) -> Ints:
    vertices, neighbors = halves(arcs)
    slots, asked = np.full(len(arcs), -1), np.maximum(vertices, neighbors) < graph.info.lists
    if asked.any():
        slots[asked] = graph.slot(vertices[asked], neighbors[asked])
    return slots


@kernel
def _append(slots: Ints, arcs: Ints, degrees: Ints, owners: Ints) -> None:
    """`arcs` are places in `slots`, and `owners` in `degrees`."""
    for i, arc in enumerate(arcs):
        if slots[arc] < 0:
            slots[arc] = degrees[owners[i]]
            degrees[owners[i]] += 1


@kernel
def _remove(
    slots: Ints, arcs: Ints, owners: Ints, degrees: Ints, left: Ints, tails: Ints, starts: Ints
) -> None:
    """List `owner` shrinks to `left[owner]`. Each slot past that holds `tails[starts[owner] + slot]`."""
    for i, arc in enumerate(arcs):
        owner, gap = owners[i], slots[arc]
        degrees[owner] -= 1
        last = tails[starts[owner] + degrees[owner]]
        if gap >= left[owner]:
            tails[starts[owner] + gap] = last
        slots[last] = gap
        slots[arc] = -1
