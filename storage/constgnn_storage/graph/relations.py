"""Reading the edges of a graph with types or weights, all relations together."""

from typing import Any

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.errors import Interrupted, Unavailable
from constgnn_storage.graph.events import slot_keys
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.weights import has_weights, weights_in

RELATION, COPIES, WEIGHT, PAIR = range(4)
"""The *traits* of an edge, as a row of int64. The weight is the bits of a float64. A graph with neither types
nor weights has rows of width 0, and only one with events has the pair's number.
"""


def traits_of(info: GraphInfo, lists: Ints, records: Bytes | None) -> Ints:
    if records is not None and has_weights(info.edge_columns):
        values = weights_in(info.edge_columns, records)
    elif info.types:
        values = np.ones((len(lists), 2))
    else:
        return np.empty((len(lists), 0), np.int64)
    pairs = [info.edge_columns.rows("pair", records)] if info.events and records is not None else []
    copies, totals = values[:, 0].astype(np.int64), values.view(np.int64)[:, 1]
    return np.column_stack([lists % info.relation_count, copies, totals, *pairs])


def read_traits(graph: Graph, lists: Ints, neighbors: Ints) -> Ints:
    columns = graph.info.edge_columns
    records = graph.edge_records(lists, neighbors) if has_weights(columns) else None
    if records is not None and np.isnan(weights_in(columns, records)).any():
        if not graph.consistent():
            raise Interrupted(f"graph {graph.info.name!r} changed while it was being read: try again")
        raise Unavailable(f"an edge of graph {graph.info.name!r} has lost its weight: run `constgnn check`")
    return traits_of(graph.info, lists, records)


def read_entries(graph: Graph, keys: list[str]) -> list[bytes]:
    """Those that must be there."""
    found: list[Any] = graph.entries(keys) if keys else []
    if None in found:
        if not graph.consistent():
            raise Interrupted(f"graph {graph.info.name!r} changed while it was being read: try again")
        raise Unavailable(f"graph {graph.info.name!r} has lost an edge: restore a backup, or load it again")
    return found


def read_events(graph: Graph, pairs: Ints, slots: Ints) -> list[bytes]:
    return read_entries(graph, slot_keys(pairs, slots))


def list_degrees(graph: Graph, vertices: Ints) -> Ints:
    """Shape (vertices, relations)."""
    return graph.degree(graph.info.lists_of(vertices)).reshape(len(vertices), graph.info.relation_count)


def whole_lists(graph: Graph, vertices: Ints, degrees: Ints) -> tuple[Ints, Ints, Ints]:
    """Offsets, neighbours and traits of all the edges into each vertex, given its `list_degrees`."""
    lists, relation_count = graph.info.lists_of(vertices), graph.info.relation_count
    offsets, neighbors = graph.draw(Reads.whole(lists, degrees := degrees.ravel()))
    return (
        offsets[::relation_count],
        neighbors // relation_count,
        read_traits(graph, lists.repeat(degrees), neighbors),
    )
