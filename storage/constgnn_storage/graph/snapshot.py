"""A whole graph with its vertex and slot numbers fixed: what a store installs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints
from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.columns import FEATURES, Column
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.events import ENTRIES, entry_batch, every_slot, slot_keys
from constgnn_storage.graph.features import neighbor_sums, spill
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.lists import Lists, transposed
from constgnn_storage.graph.oracles import Graph, GraphInfo, StoredGraph, block_rows
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.relations import COPIES, PAIR, read_entries, traits_of

_AT_ONCE, _EVENTS_AT_ONCE = 1 << 16, 1 << 12


@dataclass(frozen=True)
class Snapshot:
    info: GraphInfo
    ids: pa.LargeStringArray
    incoming: Lists
    """In slot order, which after changes is not the neighbours' order."""
    features: Floats
    """Finite, contiguous, and perhaps memory-mapped."""
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Each extra column, with a row for every vertex."""
    weights: Mapping[Index, bytes] = field(default_factory=dict)
    records: Bytes | None = None
    """Of each item of `incoming`, if the graph has edge columns."""
    receipts: Sequence[Receipt] = ()
    """Oldest first."""
    entries: pa.Table | None = None
    """If the graph has events."""

    def sound(self) -> "Snapshot":
        """Itself, unless it was read from lists so damaged that they name vertices which do not exist."""
        items = self.incoming.items
        if len(items) and not 0 <= items.min() <= items.max() < self.info.lists:
            raise Unavailable(f"graph {self.info.name!r} is damaged: run `constgnn check --repair` first")
        return self

    def outgoing(self) -> Lists:
        return transposed(self.incoming) if self.info.directed else self.incoming

    def summed(self) -> Ints:
        """The vertices that keep a sum, rising."""
        return np.flatnonzero(np.diff(self.incoming.offsets) > self.info.hub_degree)

    def sums(self, progress: Progress) -> Iterator[Doubles]:
        """The sums of `summed()`, a block of rows at a time."""
        return neighbor_sums(self.features, self.incoming, self.summed(), progress)


def take_snapshot(graph: StoredGraph, scratch: Path | None, progress: Progress) -> Snapshot:
    """Read a graph through its oracles. It is one version if `graph.consistent()` holds afterwards."""
    info, ids = graph.info, read_ids(graph, progress)
    features, *extras = (
        spill(read_column(graph, column, progress), (info.nodes, column.width), scratch, column.dtype)
        for column in (info.columns[FEATURES], *info.extra_columns)
    )
    named = {column.name: rows for column, rows in zip(info.extra_columns, extras, strict=True)}
    weights = {index: graph.weights(index) for index in info.indexes}
    lists = read_lists(graph, progress)
    entries = read_all_entries(graph, records := read_records(graph, lists, progress), progress)
    return Snapshot(info, ids, lists, features, named, weights, records, entries=entries)


def read_all_entries(graph: Graph, records: Bytes | None, progress: Progress) -> pa.Table | None:
    """Those that the records lead to, and those that their ids should have."""
    if not (events := graph.info.events) or records is None:
        return None
    traits = traits_of(graph.info, np.zeros(len(records), np.int64), records)
    pairs, firsts = np.unique(traits[:, PAIR], return_index=True)
    (which, slots), batches = every_slot(traits[firsts, COPIES].clip(0)), []
    for part in ranges(len(slots), "Reading events", progress, _EVENTS_AT_ONCE):
        keys = slot_keys(pairs[which[part]], slots[part])
        batches.append(entry_batch(keys, read_entries(graph, keys), events.width))
    return pa.Table.from_batches(batches, ENTRIES)


def read_ids(graph: Graph, progress: Progress) -> pa.LargeStringArray:
    ids = map(graph.id_array, ranges(graph.info.nodes, "Reading ids", progress))
    return pa.concat_arrays([*ids, pa.array([], pa.large_string())])


def read_column(graph: StoredGraph, column: Column, progress: Progress) -> Iterator[NDArray[Any]]:
    read = graph.feature if column.name == FEATURES else partial(graph.rows, column.name)
    step = block_rows(len(column.blank) // 4, graph.block_bytes)
    return map(read, ranges(graph.info.nodes, f"Reading {column.name}", progress, step))


def read_lists(graph: Graph, progress: Progress) -> Lists:
    offsets = np.zeros(graph.info.lists + 1, np.int64)
    for vertices in ranges(graph.info.lists, "Reading degrees", progress):
        offsets[vertices + 1] = graph.degree(vertices)
    np.cumsum(offsets, out=offsets)
    items = np.empty(offsets[-1], np.int32)
    for places in ranges(len(items), "Reading edges", progress):
        vertices = _owners(offsets, places)
        items[places] = graph.neighbor(vertices, places - offsets[vertices])
    return Lists(offsets, items)


def read_records(graph: Graph, lists: Lists, progress: Progress) -> Bytes | None:
    if not graph.info.edge_columns:
        return None
    records = graph.info.edge_columns.blank(len(lists.items))
    for places in ranges(len(records), "Reading edge columns", progress, block_rows(records.shape[1] // 4)):
        vertices = _owners(lists.offsets, places)
        records[places] = graph.edge_records(vertices, lists.items[places].astype(np.int64))
    return records


def _owners(offsets: Ints, places: Ints) -> Ints:
    """The list that each of a run of places is in."""
    first, last = np.searchsorted(offsets, places[[0, -1]], "right") - 1
    return np.arange(first, last + 1).repeat(
        np.diff(offsets[first : last + 2].clip(places[0], places[-1] + 1))
    )


def ranges(total: int, stage: str, progress: Progress, step: int = _AT_ONCE) -> Iterator[Ints]:
    """The numbers below `total`, a block at a time."""
    for start in range(0, total, step):
        yield np.arange(start, min(start + step, total))
        progress(stage, min(start + step, total), total)
