"""Turn listed edges into neighbour lists. Every store numbers its slots as these lists do."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Doubles, Ints, Ints32
from constgnn_storage.errors import TooLarge
from constgnn_storage.graph.columns import EdgeColumns
from constgnn_storage.graph.data import MAX_NODES, GraphData
from constgnn_storage.graph.events import (
    ENTRIES,
    PAIR_COLUMN,
    Event,
    EventRows,
    entry_batch,
    every_slot,
    slot_keys,
)
from constgnn_storage.graph.loops import marked_uneven
from constgnn_storage.graph.weights import WEIGHT_COLUMNS, set_weights
from constgnn_storage.jit import kernel

_EVENTS_AT_ONCE = 1 << 16


class Lists(NamedTuple):
    """Vertex v's list is `items[offsets[v]:offsets[v + 1]]`."""

    offsets: Ints
    items: Ints32


@dataclass(frozen=True)
class EdgeLists:
    """Lists in rising vertex order, without repeats. An undirected graph's two are one object."""

    incoming: Lists
    outgoing: Lists
    count: int
    duplicates: int
    """Rows that repeat an earlier (source, target). Listing both directions is no repeat."""
    self_loops: int
    one_way: int
    """Edges of an undirected graph that were listed in one direction only."""
    columns: EdgeColumns = field(default_factory=EdgeColumns)
    records: Bytes | None = None
    """Of each item of `incoming`, if there are columns."""
    entries: pa.Table | None = None
    pairs: int = 0
    """With events, how many pairs they have."""


def build_edges(data: GraphData) -> EdgeLists:
    if data.types or data.counted or data.weights is not None or data.edge_rows:
        return _rich_edges(data)
    listed = Lists(*_group(data.sources, data.targets, len(data.ids)))
    incoming = Lists(*_transpose(*listed))
    del listed
    incoming = Lists(incoming.offsets, incoming.items[: _drop_repeats(*incoming)])
    outgoing = Lists(*_transpose(*incoming))
    distinct, loops = len(incoming.items), _count_loops(*incoming)
    duplicates = len(data.sources) - distinct
    if data.directed:
        return EdgeLists(incoming, outgoing, distinct, duplicates, loops, 0)
    both = Lists(*_union(*incoming, *outgoing))
    return EdgeLists(
        both, both, (len(both.items) + loops) // 2, duplicates, loops, len(both.items) - distinct
    )


def _rich_edges(data: GraphData) -> EdgeLists:
    relation_count, relations = (
        max(len(data.relations), 1),
        0 if data.edge_relations is None else data.edge_relations,
    )
    if (lists := len(data.ids) * relation_count) > MAX_NODES:
        raise TooLarge(f"a graph's nodes times its relations can be at most {MAX_NODES:,}")
    own = [-1 if each.reverse is None else each.reverse for each in data.relations]
    reverses = np.broadcast_to(np.array(own or [-1 if data.directed else 0])[relations], len(data.sources))
    sources, targets = (ends.astype(np.int64) * relation_count for ends in (data.sources, data.targets))
    forth, back = (
        (targets + relations) << 32 | sources + relations,
        (sources + reverses) << 32 | targets + reverses,
    )
    listed = np.column_stack([np.ones(len(forth), bool), (reverses >= 0) & (back != forth)])
    rows = listed.nonzero()[0]
    keys, which = np.unique(np.column_stack([forth, back])[listed], return_inverse=True)

    entries, copies = None, np.empty(0, np.int64)
    if data.events:
        either = np.where(listed[:, 1], np.minimum(forth, back), forth)
        _, pairs, copies = np.unique(either, return_inverse=True, return_counts=True)
        entries = _entries(data, data.events, pairs.argsort(kind="stable"), copies)
        data = replace(data, edge_rows={**data.edge_rows, PAIR_COLUMN: pairs[:, None]})
    columns = EdgeColumns([*WEIGHT_COLUMNS * (data.counted or data.weights is not None), *data.edge_rows])
    records = _merged_records(data, columns, rows, which, len(keys)) if columns else None
    incoming = Lists(np.searchsorted(keys >> 32, np.arange(lists + 1)), keys.astype(np.int32))
    distinct, loops = np.unique(forth), _count_loops(*incoming)
    outgoing, count = (
        (transposed(incoming), len(keys)) if data.directed else (incoming, (len(keys) + loops) // 2)
    )
    repeats = len(forth) - len(np.unique(np.where(listed[:, 1], np.minimum(forth, back), forth)))
    one_way = 0 if data.directed else len(keys) - len(distinct)
    return EdgeLists(
        incoming, outgoing, count, repeats, loops, one_way, columns, records, entries, len(copies)
    )


def _entries(data: GraphData, events: EventRows, order: Ints, copies: Ints) -> pa.Table:
    """`order` has the listed edges pair by pair, and `copies` how many each pair has."""
    (pairs, slots), batches, width = every_slot(copies), [], events.features.shape[1]
    for start in range(0, len(order), _EVENTS_AT_ONCE):
        rows = order[part := slice(start, start + _EVENTS_AT_ONCE)]
        fields = (
            events.times[rows].tolist(),
            [1.0] * len(rows) if data.weights is None else data.weights[rows].tolist(),
            [0] * len(rows) if data.edge_relations is None else data.edge_relations[rows].tolist(),
            [row.tobytes() for row in events.features[rows].astype("<f4")],
            events.ids.take(rows).to_pylist(),
            *(data.ids.take(ends[rows]).to_pylist() for ends in (data.sources, data.targets)),
        )
        values = [Event(*each).packed() for each in zip(*fields, strict=True)]
        batches.append(entry_batch(slot_keys(pairs[part], slots[part]), values, width))
    return pa.Table.from_batches(batches, ENTRIES)


def _merged_records(data: GraphData, columns: EdgeColumns, rows: Ints, which: Ints, edges: int) -> Bytes:
    """Listed edge `rows[i]` is edge `which[i]`. Copies that count add up, and otherwise the last one wins."""
    records, last = columns.blank(edges), np.zeros(edges, np.int64)
    np.maximum.at(last, which, rows)
    for column, listed in data.edge_rows.items():
        columns.rows(column.name, records)[:] = listed[last]
    if data.counted:
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        values = np.column_stack([np.bincount(which), np.bincount(which, weights)]).astype(float)
        looped = (data.sources == data.targets)[rows]
        _mark_uneven_loops(values, which[looped], weights[looped])
        set_weights(columns, records, values)
    elif data.weights is not None:
        set_weights(columns, records, np.column_stack([np.ones(edges), data.weights[last]]))
    return records


def _mark_uneven_loops(values: Doubles, places: Ints, weights: NDArray[Any]) -> None:
    """Each copy of a self-loop has its place in `values`, and its weight."""
    places = np.unique(places[weights != values[places, 1] / values[places, 0]])
    values[places, 1] = marked_uneven(*values[places].T)


def transposed(lists: Lists) -> Lists:
    """The reversed edges, each list in rising order."""
    return Lists(*_transpose(*lists))


@kernel
def _starts(keys: Ints32, nodes: int) -> Ints:
    counts = np.zeros(nodes + 1, np.int64)
    for key in keys:
        counts[key + 1] += 1
    return np.cumsum(counts)


@kernel
def _group(keys: Ints32, values: Ints32, nodes: int) -> tuple[Ints, Ints32]:
    offsets = _starts(keys, nodes)
    cursor, items = offsets.copy(), np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        items[cursor[keys[i]]] = values[i]
        cursor[keys[i]] += 1
    return offsets, items


@kernel
def _transpose(offsets: Ints, items: Ints32) -> tuple[Ints, Ints32]:
    """The reversed edges. Their lists come out sorted."""
    starts = _starts(items, len(offsets) - 1)
    cursor, out = starts.copy(), np.empty(len(items), np.int32)
    for vertex in range(len(offsets) - 1):
        for item in items[offsets[vertex] : offsets[vertex + 1]]:
            out[cursor[item]] = vertex
            cursor[item] += 1
    return starts, out


@kernel
def _drop_repeats(offsets: Ints, items: Ints32) -> int:
    """Compact sorted lists in place, and return how many items remain."""
    kept = start = 0
    for vertex in range(len(offsets) - 1):
        last = -1
        for item in items[start : offsets[vertex + 1]]:
            if item != last:
                items[kept] = last = item
                kept += 1
        start = offsets[vertex + 1]
        offsets[vertex + 1] = kept
    return kept


@kernel
def _count_loops(offsets: Ints, items: Ints32) -> int:
    loops = 0
    for vertex in range(len(offsets) - 1):
        for item in items[offsets[vertex] : offsets[vertex + 1]]:
            loops += item == vertex
    return loops


@kernel
def _union(offsets: Ints, items: Ints32, other_offsets: Ints, other_items: Ints32) -> tuple[Ints, Ints32]:
    starts, out = np.zeros_like(offsets), np.empty(len(items) + len(other_items), np.int32)
    size = 0
    for vertex in range(len(offsets) - 1):
        i, end = offsets[vertex], offsets[vertex + 1]
        j, other_end = other_offsets[vertex], other_offsets[vertex + 1]
        while i < end or j < other_end:
            first = j == other_end or (i < end and items[i] <= other_items[j])
            out[size] = items[i] if first else other_items[j]
            i += i < end and items[i] == out[size]
            j += j < other_end and other_items[j] == out[size]
            size += 1
        starts[vertex + 1] = size
    return starts, out[:size]
