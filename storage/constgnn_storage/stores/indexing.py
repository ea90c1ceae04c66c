"""What a store needs of the models to keep indexes, and what all stores do alike with them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from constgnn_storage.arrays import Bytes, Floats, Ints, Ints32
from constgnn_storage.graph.columns import Column, Rows
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.events import ReadEvents, in_blocks, slot_keys
from constgnn_storage.graph.features import spill
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.lists import Lists
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.relations import read_events
from constgnn_storage.graph.snapshot import Snapshot, ranges, read_records
from constgnn_storage.writes import Effects
from constgnn_storage.writes.difference import Difference

_ARCS_AT_ONCE = 1 << 18
_SLOWEST_BYTES_A_SECOND = 2e6

Keep = Callable[[str, Iterable[Bytes], tuple[int, int]], Bytes]
"""Writes a column to a file, given its name, its blocks and its shape. Returns the file, memory-mapped."""


def in_scratch(scratch: Path | None) -> Keep:
    return lambda name, blocks, shape: spill(blocks, shape, scratch, "|u1")


class Whole(NamedTuple):
    """All of a graph that an index depends on."""

    info: GraphInfo
    incoming: Lists
    records: Bytes | None
    feature: Callable[[Ints], Floats]
    ids: Callable[[Ints], list[str]]
    scratch: Path | None
    """A folder for large temporary files."""
    events: ReadEvents

    @staticmethod
    def of(snapshot: Snapshot, scratch: Path | None = None) -> "Whole":
        def ids(vertices: Ints) -> list[str]:
            return list(snapshot.ids.take(vertices).to_pylist())

        @cache
        def entries() -> dict[str, bytes]:
            blocks = in_blocks(snapshot.entries, _ARCS_AT_ONCE)
            return {key: value for block in blocks for key, value in block.items() if key[0] != "#"}

        def events(pairs: Ints, slots: Ints) -> list[bytes]:
            return list(map(entries().__getitem__, slot_keys(pairs, slots)))

        features = snapshot.features.__getitem__
        return Whole(snapshot.info, snapshot.incoming, snapshot.records, features, ids, scratch, events)

    @staticmethod
    def read(graph: StoredGraph, scratch: Path | None, progress: Progress) -> "Whole":
        """The lists go to a file in `scratch`, and the features are read when they are wanted."""
        degrees = [graph.degree(part) for part in ranges(graph.info.lists, "Reading degrees", progress)]
        offsets = np.concatenate([[0], *degrees]).cumsum()

        def blocks() -> Iterator[Ints32]:
            ends = np.flatnonzero(np.diff(offsets[:-1] // _ARCS_AT_ONCE)) + 1
            for part in np.split(np.arange(graph.info.lists), ends):
                yield graph.draw(Reads.whole(part, offsets[part + 1] - offsets[part]))[1].astype(np.int32)
                progress("Reading edges", int(offsets[part[-1] + 1]), int(offsets[-1]))

        lists = Lists(offsets, spill(blocks(), (int(offsets[-1]),), scratch, "<i4"))
        return Whole(
            graph.info,
            lists,
            read_records(graph, lists, progress),
            graph.feature,
            graph.ids,
            scratch,
            partial(read_events, graph),
        )


class Order(NamedTuple):
    """An index to build."""

    model: str
    weights: bytes
    """The model's file."""
    tolerance: float | None
    """None leaves it to the build."""

    @staticmethod
    def like(index: Index, weights: bytes, nodes: int) -> "Order":
        """For a graph with so many nodes. An empty one gives the build nothing to choose a tolerance by."""
        return Order(index.model, weights, None if index.automatic and nodes else index.tolerance)


@dataclass(frozen=True)
class Built:
    index: Index
    weights: bytes
    rows: Mapping[str, Bytes]
    """Each of the index's columns, with a row for every vertex, and perhaps memory-mapped."""

    def added_to(self, info: GraphInfo) -> GraphInfo:
        columns = (Column(name, "|u1", rows.shape[1]) for name, rows in self.rows.items())
        return info.with_index(self.index, columns)


class IndexUpdate(NamedTuple):
    """What one batch changes in one index."""

    rows: dict[str, Rows]
    pushes: int
    """The edges along which a changed message was sent."""
    edges: int = 0
    """The edges that the batch added or removed."""

    @property
    def row_count(self) -> int:
        return sum(len(rows.vertices) for rows in self.rows.values())


class Indexer(Protocol):
    """Storage knows no model. This is supplied by those who do."""

    def build(self, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built: ...

    def follow(self, index: Index, difference: Difference) -> IndexUpdate: ...

    def check_weights(self, index: Index, weights: bytes) -> None:
        """Refuses any but the file of the index's model."""

    def faults(self, graph: Snapshot, index: Index, progress: Progress) -> Ints:
        """The vertices whose rows do not follow from the graph's edges and features."""


class Builder(Protocol):
    """Builds one index. A store that has no files of its own to give for `keep` leaves it out."""

    def __call__(self, graph: StoredGraph, keep: Keep = ...) -> Built: ...


def with_indexes(snapshot: Snapshot, indexes: Sequence[Built]) -> Snapshot:
    for built in indexes:
        snapshot = replace(
            snapshot,
            info=built.added_to(snapshot.info),
            extras={**snapshot.extras, **built.rows},
            weights={**snapshot.weights, built.index: built.weights},
        )
    return snapshot


def followed(effects: Effects, update: IndexUpdate) -> Effects:
    return replace(effects, rows=effects.rows | update.rows)


def patience(info: GraphInfo) -> float:
    """The seconds that a writer waits on top of the usual: one batch may rewrite most rows of each index."""
    return sum(map(info.index_bytes, info.indexes)) / _SLOWEST_BYTES_A_SECOND
