"""A graph as a batch would leave it, with nothing written: docs/reference/http.md."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bools, Bytes, Floats, Ints, Words
from constgnn_storage.errors import Interrupted
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.oracles import Graph, StoredGraph
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.keys import packed

_Stored = Callable[[Bools], NDArray[Any]]
"""Reads the marked entries from the stored graph."""


class AssumedGraph(Graph):
    """Each value is the one that the effects set, or else the stored one. The version is the stored one."""

    def __init__(self, stored: StoredGraph, effects: Effects) -> None:
        self.info, self.block_bytes = replace(effects.info, version=stored.info.version), stored.block_bytes
        self._stored, (lists, neighbors, slots) = stored, effects.placed.T
        self._vertices = dict.fromkeys(effects.removed_ids, -1)
        self._vertices.update(zip(effects.ids, effects.named.tolist(), strict=True))
        self._ids = _Patch(effects.named, np.array(effects.ids, object))
        self._hashes = _Patch(effects.named, hash_ids(node.encode() for node in effects.ids))
        self._degrees, self._slots = _Patch(*effects.degrees.T), _Patch(packed(lists, slots), neighbors)
        arcs = np.concatenate([effects.placed[:, :2], effects.unlinked])
        self._edges = _Patch(packed(*arcs.T), np.arange(len(arcs)) < len(lists))
        self._records = _Patch(packed(*effects.recorded.T), effects.records)
        self._entries = effects.entries
        self._rows = {name: _Patch(rows.vertices, rows.values) for name, rows in effects.rows.items()}

    def consistent(self) -> bool:
        return self._stored.consistent()

    def find(self, ids: Sequence[str]) -> Ints:
        pairs = zip(ids, self._stored.find(ids).tolist(), strict=True)
        return np.array([self._vertices.get(node, vertex) for node, vertex in pairs], np.int64)

    def ids(self, vertices: Ints) -> list[str]:
        return list(self._ids.over(vertices, lambda at: np.array(self._stored.ids(vertices[at]), object)))

    def id_hashes(self, vertices: Ints) -> Words:
        return self._hashes.over(vertices, lambda at: self._stored.id_hashes(vertices[at]))

    def degree(self, vertices: Ints) -> Ints:
        return self._degrees.over(vertices, lambda at: self._stored.degree(vertices[at]))

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        found = self._slots.over(
            packed(vertices, slots), lambda at: self._stored.neighbor(vertices[at], slots[at])
        )
        if found.min(initial=0) < 0:  # a write has shortened the list
            raise Interrupted(f"graph {self.info.name!r} changed while it was being read: try again")
        return found

    def feature(self, vertices: Ints) -> Floats:
        return self._rows[FEATURES].over(vertices, lambda at: self._stored.feature(vertices[at]))

    def neighbor_mean(self, vertices: Ints) -> Floats:
        degrees = self.degree(vertices)[:, None]
        sums = self._rows[SUMS].over(
            vertices, lambda at: self._stored.neighbor_mean(vertices[at]) * degrees[at]
        )
        return np.asarray(sums / degrees, np.float32)

    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        def stored(at: Bools) -> Bools:
            out, old = np.zeros(len(at), bool), at & (np.maximum(sources, targets) < self._stored.info.lists)
            out[old] = self._stored.adjacency(sources[old], targets[old])
            return out[at]

        return self._edges.over(packed(targets, sources), stored)

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        return self._records.over(
            packed(vertices, neighbors), lambda at: self._stored.edge_records(vertices[at], neighbors[at])
        )

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        stored = iter(self._stored.entries([key for key in keys if key not in self._entries]))
        return [self._entries[key] if key in self._entries else next(stored) for key in keys]

    def index(self, column: str, vertices: Ints) -> Bytes:
        return self._rows[column].over(vertices, lambda at: self._stored.index(column, vertices[at]))

    def lookup(self, column: str, ids: Sequence[str]) -> Bytes:
        """Unlike a store's, it counts towards `consistent`: a newer row would not fit the assumed ones."""
        vertices, rows = self.find(ids), self.info.columns[column].unpack([None] * len(ids))
        rows[vertices >= 0] = self.index(column, vertices[vertices >= 0])
        return rows


class _Patch:
    """New values for some keys."""

    def __init__(self, keys: Ints, values: NDArray[Any]) -> None:
        self._order, self._values = keys.argsort(), values
        self._keys = np.append(keys[self._order], np.iinfo(np.int64).max)

    def over(self, keys: Ints, stored: _Stored) -> NDArray[Any]:
        places = self._keys.searchsorted(keys)
        new = self._keys[places] == keys
        out = np.empty((len(keys), *self._values.shape[1:]), self._values.dtype)
        out[new] = self._values[self._order[places[new]]]
        if not new.all():
            out[~new] = stored(~new)
        return out
