"""Read a user's whole graph, for `attach` and `mirror`. Nothing here writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Bools, Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress, no_progress
from constgnn_storage.graph.features import checked_blocks
from constgnn_storage.stores.neo4j.connection import Connection, escape
from constgnn_storage.stores.neo4j.source import Source

_CHUNK = 10_000
Extras = Sequence[tuple[str, pa.DataType]]
"""More columns to read: Cypher over the node `n` or the relationship `r`, and the type it gives."""


@dataclass(frozen=True)
class Scan:
    data: GraphData
    lengths: tuple[int | None, ...]
    integer_ids: bool
    inside: Bools
    """For each relationship of the type, whether both its ends are nodes of the graph."""
    node_extras: list[pa.ChunkedArray]
    edge_extras: list[pa.ChunkedArray]


def read_source(url: str, source: Source, progress: Progress = no_progress) -> GraphData:
    """The graph, over a connection on which the server itself refuses writes."""
    connection = Connection(url, read_only=True)
    try:
        require_names(connection, source)
        return scan(connection, source, progress).data
    finally:
        connection.close()


def require_names(connection: Connection, source: Source) -> None:
    """A label or type that matches nothing is an error that lists those there are."""
    nodes, edges = _count(connection, source)
    for found, name, kind, listing in (
        (nodes, source.label, "node has the label", "db.labels"),
        (edges, source.type, "relationship has the type", "db.relationshipTypes"),
    ):
        if not found:
            known = ", ".join(sorted(repr(row[0]) for row in connection.run(f"CALL {listing}()"))[:30])
            raise InvalidRequest(f"no {kind} {name!r}; there are: {known or 'none'}")


def scan(
    connection: Connection,
    source: Source,
    progress: Progress,
    node_extras: Extras = (),
    edge_extras: Extras = (),
) -> Scan:
    """Nodes are read first, and numbered in the order they come."""
    nodes, edges = _count(connection, source)
    label, key, lengths = escape(source.label), escape(source.id), _lengths(connection, source)
    width = sum(1 if length is None else length for length in lengths)
    vertices: dict[str, int] = {}
    blocks: list[Floats] = [np.empty((0, width), np.float32)]
    node_columns, integer_ids, filled = _Columns(node_extras), True, 0
    query = f"MATCH (n:{label}) RETURN n.{key} AS id, {source.values('n')} AS features{node_columns.cypher}"
    for ids, values, *extras in _chunks(connection, query, "Reading nodes", nodes, progress):
        named = list(map(source.node_id, ids))
        for node in named:
            if node in vertices:
                raise InvalidRequest(
                    f"two {source.label!r} nodes have {source.id!r} = {node!r}: ids must differ"
                )
            vertices[node] = len(vertices)
        integer_ids &= str not in map(type, ids)
        filled += sum(None in properties for properties in values)
        blocks.append(source.matrix(values, lengths, named.__getitem__))
        node_columns.add(extras)

    ends: list[Ints32] = [np.empty((2, 0), np.int32)]
    edge_columns = _Columns(edge_extras)
    near, far = (f"CASE WHEN {end}:{label} THEN toStringOrNull({end}.{key}) END AS {end}" for end in "ab")
    query = f"MATCH {source.edge()} RETURN {near}, {far}{edge_columns.cypher}"
    for first, second, *extras in _chunks(connection, query, "Reading relationships", edges, progress):
        ends.append(
            np.array([[vertices.get(node, -1) for node in side] for side in (first, second)], np.int32)
        )
        edge_columns.add(extras)
    pairs = np.hstack(ends)
    inside = (pairs[0] >= 0) & (pairs[1] >= 0)

    notes = []
    if outside := len(inside) - int(inside.sum()):
        notes.append(
            f"{outside:,} {source.type!r} relationships have an end that is no {source.label!r}: left out."
        )
    if filled:
        notes.append(f"{filled:,} nodes lack a feature property: {source.missing:g} stands in for it.")
    ids = pa.array(vertices, pa.large_string())
    data = GraphData(
        ids, pairs[0, inside], pairs[1, inside], np.vstack(blocks), source.directed, tuple(notes)
    )
    for _ in checked_blocks(data, no_progress):  # refuses what is not finite
        pass
    return Scan(data, lengths, integer_ids, inside, node_columns.arrays(), edge_columns.arrays())


def _count(connection: Connection, source: Source) -> tuple[int, int]:
    query = f"RETURN COUNT {{ (:{escape(source.label)}) }}, COUNT {{ ()-[:{escape(source.type)}]->() }}"
    nodes, edges = connection.run(query)[0]
    return nodes, edges


def _lengths(connection: Connection, source: Source) -> tuple[int | None, ...]:
    """The first node that has a property sets its length."""
    lengths = []
    for name in source.features:
        value = f"n.{escape(name)}"
        rows = connection.run_long(
            f"MATCH (n:{escape(source.label)}) WHERE {value} IS NOT NULL RETURN {value} LIMIT 1"
        )
        if not rows:
            raise InvalidRequest(f"no {source.label!r} node has the property {name!r}")
        lengths.append(len(rows[0][0]) if isinstance(rows[0][0], list) else None)
    return tuple(lengths)


def _chunks(
    connection: Connection, query: str, stage: str, total: int, progress: Progress
) -> Iterator[list[tuple[Any, ...]]]:
    """The query's columns, a bounded number of rows at a time."""
    records, done = connection.stream(query), 0
    while rows := list(islice(records, _CHUNK)):
        yield list(zip(*rows, strict=True))
        done += len(rows)
        progress(stage, done, max(done, total))


class _Columns:
    def __init__(self, extras: Extras) -> None:
        self.cypher = "".join(f", {text} AS extra{index}" for index, (text, _) in enumerate(extras))
        self._parts: list[tuple[list[pa.Array], pa.DataType]] = [([], kind) for _, kind in extras]

    def add(self, columns: Sequence[Sequence[Any]]) -> None:
        for (parts, kind), column in zip(self._parts, columns, strict=True):
            parts.append(pa.array(column, kind))

    def arrays(self) -> list[pa.ChunkedArray]:
        return [pa.chunked_array(parts, kind) for parts, kind in self._parts]
