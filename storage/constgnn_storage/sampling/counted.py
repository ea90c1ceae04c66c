"""The reads that plan a batch with no write lock held: each is counted, and all are of one version."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Floats, Ints, Words
from constgnn_storage.errors import Interrupted
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.reads import Reads, list_offsets
from constgnn_storage.sampling.meter import Meter

_Result = TypeVar("_Result")


class TooCostly(Exception):
    """The next read would pass the cap."""


class CountedGraph(StoredGraph):
    """The planner trusts what it reads. So a read that a write has spoilt ends the work at once."""

    def __init__(self, graph: StoredGraph, cap: int, checkpoint: Callable[[], None]) -> None:
        self.info, self.block_bytes = graph.info, graph.block_bytes
        self._graph, self._meter = graph, Meter(graph, 1, cap, checkpoint)

    @property
    def counts(self) -> Ints:
        """One for each oracle."""
        return np.asarray(self._meter.counts[0])

    def find(self, ids: Sequence[str]) -> Ints:
        return self._read(self._graph.find, ids, vertex=len(ids))

    def ids(self, vertices: Ints) -> list[str]:
        return self._read(self._graph.ids, vertices)

    def id_hashes(self, vertices: Ints) -> Words:
        return self._read(self._graph.id_hashes, vertices)

    def degree(self, vertices: Ints) -> Ints:
        return self._read(self._graph.degree, vertices, degree=len(vertices))

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        return self._read(self._graph.neighbor, vertices, slots, neighbor=len(vertices))

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        offsets = list_offsets(reads.degrees, reads.limits, reads.skip)
        return self._read(self._graph.draw, reads, neighbor=offsets[-1])

    def targets(self, vertices: Ints) -> tuple[Ints, Ints]:
        """No oracle gives an out-degree, so these lists are paid for once they are read."""
        offsets, items = self._read(self._graph.targets, vertices, degree=len(vertices))
        self._pay(neighbor=len(items))
        return offsets, items

    def feature(self, vertices: Ints) -> Floats:
        return self._read(self._graph.feature, vertices, feature=len(vertices))

    def neighbor_mean(self, vertices: Ints) -> Floats:
        return self._read(self._graph.neighbor_mean, vertices, neighbor_mean=len(vertices))

    def slot(self, vertices: Ints, neighbors: Ints) -> Ints:
        return self._read(self._graph.slot, vertices, neighbors, adjacency=len(vertices))

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        """As in an answer, they come with the edges, which were paid for."""
        return self._read(self._graph.edge_records, vertices, neighbors)

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._read(self._graph.entries, keys, adjacency=len(keys))

    def due(self, after: float, until: float) -> list[str]:
        """They are paid for when they are read."""
        return self._read(self._graph.due, after, until)

    def rows(self, column: str, vertices: Ints) -> NDArray[Any]:
        oracle = "neighbor_mean" if column == SUMS else "index"
        return self._read(self._graph.rows, column, vertices, **{oracle: len(vertices)})

    def weights(self, index: Index) -> bytes:
        return self._read(self._graph.weights, index)

    def _read(self, read: Callable[..., _Result], *arguments: Any, **bill: int) -> _Result:
        self._pay(**bill)
        result: _Result = self._meter.paid(lambda _: read(*arguments))
        if not self._graph.consistent():
            raise Interrupted(f"graph {self.info.name!r} changed where the assumed batch reads it: try again")
        return result

    def _pay(self, **bill: int) -> None:
        self._meter.charge(**{oracle: np.array([count]) for oracle, count in bill.items()})
        if self._meter.refused:
            raise TooCostly
