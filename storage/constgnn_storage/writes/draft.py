"""A graph's neighbour lists as a batch leaves them. Only the entries that it touches are read, in bulk."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.oracles import StoredGraph

Arc = tuple[int, int]
"""A vertex and one of its neighbours."""


def table(rows: Sequence[tuple[int, ...]], columns: int) -> Ints:
    return np.array(rows, np.int64).reshape(-1, columns)


class Draft:
    def __init__(self, graph: StoredGraph) -> None:
        self.degree: dict[int, int] = {}
        self.stored_degree: dict[int, int] = {}
        self._graph, self._stored_nodes = graph, graph.info.lists
        self._slot: dict[Arc, int] = {}
        self._stored_slot: dict[Arc, int] = {}
        self._holder: dict[tuple[int, int], int] = {}

    def link(self, arcs: Sequence[Arc]) -> None:
        """A new neighbour takes the slot after the last."""
        self.read_slots(arcs)
        self.read_degrees(arc[0] for arc in arcs if self._slot[arc] < 0)
        for arc in arcs:
            if self._slot[arc] < 0:
                vertex, neighbor = arc
                slot = self._slot[arc] = self.degree[vertex]
                self._holder[vertex, slot], self.degree[vertex] = neighbor, slot + 1

    def unlink(self, arcs: Sequence[Arc]) -> None:
        """The last neighbour moves into the gap."""
        self.read_slots(arcs)
        present = [arc for arc in dict.fromkeys(arcs) if self._slot[arc] >= 0]
        losses = Counter(vertex for vertex, _ in present)
        self.read_degrees(losses)
        self._read_holders(
            (vertex, self.degree[vertex] - back) for vertex in losses for back in range(1, losses[vertex] + 1)
        )
        for arc in present:
            vertex, gap = arc[0], self._slot[arc]
            self.degree[vertex] -= 1
            last = self._holder[vertex, gap] = self._holder[vertex, self.degree[vertex]]
            self._slot[vertex, last] = gap
            self._slot[arc] = -1

    def renumber(self, moves: Mapping[int, int]) -> None:
        """Give vertices the numbers of others that have lost all their edges. Every slot stays as it is."""
        arcs = self.arcs_at(list(moves))
        slots = [self._slot[arc] for arc in arcs]
        self._slot.update(dict.fromkeys(arcs, -1))
        for (vertex, neighbor), slot in zip(arcs, slots, strict=True):
            self._slot[moves.get(vertex, vertex), moves.get(neighbor, neighbor)] = slot
        for old, new in moves.items():
            self.degree[new], self.degree[old] = self.degree[old], 0

    def arcs_into(self, vertices: Sequence[int]) -> list[Arc]:
        self.read_degrees(vertices)
        places = [(vertex, slot) for vertex in vertices for slot in range(self.degree[vertex])]
        self._read_holders(places)
        return [(place[0], self._holder[place]) for place in places]

    def arcs_at(self, vertices: Sequence[int]) -> list[Arc]:
        """Every arc into or out of the vertices, in an order that depends on no store."""
        incoming = self.arcs_into(vertices)
        outgoing = (
            self._maybe_out_of(vertices) if self._graph.info.directed else {(u, v) for v, u in incoming}
        )
        self.read_slots(outgoing)
        return list(dict.fromkeys(incoming + sorted(arc for arc in outgoing if self._slot[arc] >= 0)))

    def holds(self, arc: Arc) -> bool:
        return self._slot[arc] >= 0

    def held(self, arc: Arc) -> bool:
        """Before the batch."""
        return self._stored_slot.get(arc, -1) >= 0

    def differences(self) -> Ints:
        """Rows of (vertex, neighbour, slot, stored slot) where the two slots differ. No slot is -1."""
        stored = self._stored_slot.get
        rows = [(*arc, slot, old) for arc, slot in self._slot.items() if slot != (old := stored(arc, -1))]
        return table(rows, 4)

    def read_degrees(self, vertices: Iterable[int]) -> None:
        found = {vertex: 0 for vertex in vertices if vertex not in self.degree}
        if asked := [vertex for vertex in found if vertex < self._stored_nodes]:
            found.update(zip(asked, self._graph.degree(np.array(asked, np.int64)).tolist(), strict=True))
        self.degree.update(found)
        self.stored_degree.update(found)

    def read_slots(self, arcs: Iterable[Arc]) -> None:
        found, stored = {arc: -1 for arc in arcs if arc not in self._slot}, self._stored_nodes
        if asked := [arc for arc in found if arc[0] < stored and arc[1] < stored]:
            found.update(zip(asked, self._graph.slot(*table(asked, 2).T.copy()).tolist(), strict=True))
        self._slot.update(found)
        self._stored_slot.update(found)

    def _read_holders(self, places: Iterable[tuple[int, int]]) -> None:
        """A slot that is not known yet has not changed, so its holder is still where it was stored."""
        if asked := [place for place in places if place not in self._holder]:
            holders = self._graph.neighbor(*table(asked, 2).T.copy()).tolist()
            for (vertex, slot), neighbor in zip(asked, holders, strict=True):
                self._holder[vertex, slot] = neighbor
                self._slot[vertex, neighbor] = self._stored_slot[vertex, neighbor] = slot

    def _maybe_out_of(self, vertices: Sequence[int]) -> set[Arc]:
        wanted = set(vertices)
        arcs = {arc for arc in self._slot if arc[1] in wanted}
        if asked := [vertex for vertex in vertices if vertex < self._stored_nodes]:
            offsets, targets = self._graph.targets(np.array(asked, np.int64))
            arcs.update(zip(targets.tolist(), np.repeat(asked, np.diff(offsets)).tolist(), strict=True))
        return arcs
