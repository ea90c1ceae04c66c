"""A graph that lives only in memory: one sent with a request, a part of a stored one, or training data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Bools, Bytes, Floats, Ints, Ints32, Words
from constgnn_storage.graph.data import GraphData, no_progress
from constgnn_storage.graph.description import describe
from constgnn_storage.graph.events import in_blocks
from constgnn_storage.graph.features import checked_blocks
from constgnn_storage.graph.lists import build_edges
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.jit import kernel


class MemoryGraph(Graph):
    """Numbered as a store would number the same data, so a seed gives the same draws here and there."""

    def __init__(self, name: str, data: GraphData, seed: int = 0) -> None:
        edges = build_edges(data)
        self._ids, (self._offsets, self._items) = data.ids, edges.incoming
        empty = np.empty((0, data.features.shape[1]), np.float32)
        self._features = np.concatenate([empty, *checked_blocks(data, no_progress)])
        self.info = replace(
            describe(name, seed, data, edges, self._features, None), version=0, radius_limit=None
        )
        self._records = edges.records
        self._entries = {
            key: value for block in in_blocks(edges.entries, 1 << 16) for key, value in block.items()
        }

    def find(self, ids: Sequence[str]) -> Ints:
        places = pc.index_in(pa.array(ids, pa.large_string()), self._ids)
        return np.array(places.fill_null(-1), np.int64)

    def ids(self, vertices: Ints) -> list[str]:
        return list(self._ids.take(vertices).to_pylist())

    def id_hashes(self, vertices: Ints) -> Words:
        return hash_ids(node.encode() for node in self.ids(vertices))

    def degree(self, vertices: Ints) -> Ints:
        return self._offsets[vertices + 1] - self._offsets[vertices]

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        return np.asarray(self._items[self._offsets[vertices] + slots], np.int64)

    def feature(self, vertices: Ints) -> Floats:
        return self._features.take(vertices, axis=0)

    def neighbor_mean(self, vertices: Ints) -> Floats:
        raise ValueError("a graph in memory keeps no neighbour means")

    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        return _places(self._offsets, self._items, sources, targets) >= 0

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        assert self._records is not None
        return self._records[_places(self._offsets, self._items, neighbors, vertices)]

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._entries.get, keys))

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        if (reads.degrees > reads.limits).any():
            return super().draw(reads)
        return _whole_lists(self._offsets, self._items, reads.vertices, reads.degrees)


@kernel
def _places(offsets: Ints, items: Ints32, sources: Ints, targets: Ints) -> Ints:
    """Of each edge among the items, or -1."""
    out = np.empty(len(sources), np.int64)
    for i in range(len(sources)):
        low, size = offsets[targets[i]], offsets[targets[i] + 1] - offsets[targets[i]]
        while size > 1:
            low += size // 2 * (items[low + size // 2] <= sources[i])
            size -= size // 2
        out[i] = low if size > 0 and items[low] == sources[i] else -1
    return out


@kernel
def _whole_lists(offsets: Ints, items: Ints32, vertices: Ints, degrees: Ints) -> tuple[Ints, Ints]:
    starts, out = np.zeros(len(vertices) + 1, np.int64), np.empty(degrees.sum(), np.int64)
    for i, vertex in enumerate(vertices):
        starts[i + 1] = starts[i] + degrees[i]
        for slot in range(degrees[i]):
            out[starts[i] + slot] = items[offsets[vertex] + slot]
    return starts, out
