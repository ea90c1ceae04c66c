"""Read a user's whole graph, for `attach` and `mirror`. Nothing here writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, islice
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Bools, Floats, Ints, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress, no_progress
from constgnn_storage.graph.features import checked_blocks
from constgnn_storage.graph.types import NodeType
from constgnn_storage.stores.neo4j.connection import Connection, escape
from constgnn_storage.stores.neo4j.events import EventProperties
from constgnn_storage.stores.neo4j.source import Source, checked_weights, numbers_in, width_of
from constgnn_storage.writes.changes import check_id

_CHUNK = 10_000
_NO_EVENTS = EventProperties()
Extras = Sequence[tuple[str, pa.DataType]]
"""More columns to read: Cypher over the node `n` or the relationship `r`, and the type it gives."""


@dataclass(frozen=True)
class Scan:
    data: GraphData
    lengths: tuple[int | None, ...]
    integer_ids: int
    """A bit for each label, set if all its ids are integers."""
    source: Source
    """With the `ends` that were found."""
    inside: Bools
    """For each relationship of the types, whether both its ends are nodes of the graph."""
    node_extras: list[pa.ChunkedArray]
    edge_extras: list[pa.ChunkedArray]


def read_source(
    url: str, source: Source, progress: Progress = no_progress, events: EventProperties = _NO_EVENTS
) -> GraphData:
    """The graph, over a connection on which the server itself refuses writes."""
    connection = Connection(url, read_only=True)
    try:
        require_names(connection, source)
        return scan(connection, source, progress, events=events).data
    finally:
        connection.close()


def require_names(connection: Connection, source: Source) -> None:
    """A label or type that matches nothing is an error that lists those there are."""
    nodes, edges = _counts(connection, source)
    for found, name, kind, listing in (
        *((count, label, "node has the label", "db.labels") for label, count in nodes.items()),
        *(
            (count, name, "relationship has the type", "db.relationshipTypes")
            for name, count in edges.items()
        ),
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
    events: EventProperties = _NO_EVENTS,
) -> Scan:
    """Nodes are read first, and numbered in the order they come."""
    _require_one_label(connection, source)
    nodes, edges = _Nodes(connection, source, progress, node_extras), _Columns(edge_extras)
    ends: list[Ints32] = [np.empty((3, 0), np.int32)]
    weights, details = list[Any](), list[Any]()
    label, total = escape(source.label), sum(_counts(connection, source)[1].values())
    near, far = (
        source.real_id(end) if source.kinds else f"CASE WHEN {end}:{label} THEN {source.real_id(end)} END"
        for end in "ab"
    )
    weight = f"r.{escape(source.weight)}" if source.weight else "null"
    values = events.cypher() if any(events) else "null"
    columns = f"{near} AS near, {far} AS far, {weight} AS weight, {values} AS event{edges.cypher}"
    for place, kind in enumerate(source.every_type):
        query = f"MATCH {source.edge(only=kind)} RETURN {columns}"
        chunks = _chunks(connection, query, "Reading relationships", total, progress)
        for first, second, own, event, *extras in chunks:
            sides = [[nodes.vertices.get(node, -1) for node in side] for side in (first, second)]
            ends.append(np.array([*sides, [place] * len(first)], np.int32))
            weights += own if source.weight else ()
            details += event if any(events) else ()
            edges.add(extras)
    rows = np.hstack(ends)
    inside = (rows[0] >= 0) & (rows[1] >= 0)

    notes, ids = [], pa.array(nodes.vertices, pa.large_string())
    if outside := len(inside) - int(inside.sum()):
        types, labels = (" or ".join(map(repr, each)) for each in (source.every_type, _labels(source)))
        notes.append(f"{outside:,} {types} relationships have an end that is no {labels}: left out.")
    if nodes.filled:
        notes.append(f"{nodes.filled:,} nodes lack a feature property: {source.missing:g} stands in for it.")
    data = GraphData(
        ids,
        rows[0, inside],
        rows[1, inside],
        np.vstack(nodes.blocks),
        source.directed,
        counted=source.counted,
    )
    if source.weight:
        data = replace(data, weights=_weights(source.weight, list(compress(weights, inside)), data, notes))
    if any(events):
        data = replace(data, events=events.rows(list(compress(details, inside)), data))
    if source.kinds:
        source, data = _typed(source, data, rows[2, inside], np.array(nodes.kinds), nodes.lengths)
    if data.weights is not None and not data.counted:
        _require_one_weight(data, data.weights)
    for _ in checked_blocks(data, no_progress):  # refuses what is not finite
        pass
    data = replace(data, notes=tuple(notes))
    return Scan(
        data, nodes.lengths, nodes.integer_ids, source, inside, nodes.columns.arrays(), edges.arrays()
    )


class _Nodes:
    def __init__(self, connection: Connection, source: Source, progress: Progress, extras: Extras) -> None:
        self.lengths = tuple(length for _, part in source.parts for length in _lengths(connection, part))
        lengths, totals = source.split(self.lengths), _counts(connection, source)[0]
        width = max(map(width_of, lengths))
        self.vertices: dict[str, int] = {}
        self.blocks: list[Floats] = [np.empty((0, width), np.float32)]
        self.kinds: list[int] = []
        self.columns, self.integer_ids, self.filled = _Columns(extras), 2 ** len(lengths) - 1, 0
        for place, (prefix, part) in enumerate(source.parts):
            values = f"n.{escape(part.id)} AS id, {part.values('n')} AS features{self.columns.cypher}"
            query = f"MATCH (n:{escape(part.label)}) RETURN {values}"
            for ids, rows, *others in _chunks(
                connection, query, "Reading nodes", totals[part.label], progress
            ):
                named = [check_id(prefix + part.node_id(value), "node id") for value in ids]
                for node in named:
                    if node in self.vertices:
                        shared = f"{part.id!r} = {node.removeprefix(prefix)!r}"
                        raise InvalidRequest(f"two {part.label!r} nodes have {shared}: ids must differ")
                    self.vertices[node] = len(self.vertices)
                self.integer_ids &= ~((str in map(type, ids)) << place)
                self.filled += sum(None in properties for properties in rows)
                block = part.matrix(rows, lengths[place], named.__getitem__)
                self.blocks.append(np.pad(block, [(0, 0), (0, width - block.shape[1])]))
                self.kinds += [place] * len(ids)
                self.columns.add(others)


def _weights(name: str, values: list[Any], data: GraphData, notes: list[str]) -> Floats:
    if (lacking := values.count(None)) == len(values) > 0:
        raise InvalidRequest(f"no relationship of the graph has the property {name!r}")
    if lacking:
        notes.append(f"{lacking:,} relationships have no {name!r}, and weigh 1.")

    def edge(at: int) -> str:
        near, far = (data.ids[int(side[at])].as_py() for side in (data.sources, data.targets))
        return f"between {near!r} and {far!r}"

    return checked_weights(values, name, edge)


def _require_one_weight(data: GraphData, weights: Floats) -> None:
    """Relationships have no order, so none of those that make one edge can be the last."""
    relations = np.zeros(len(weights), np.int32) if data.edge_relations is None else data.edge_relations
    two_way = [each.reverse == number for number, each in enumerate(data.relations)] or [not data.directed]
    ends = np.stack([data.sources, data.targets])
    keys = np.vstack([relations, np.where(np.take(two_way, relations), np.sort(ends, axis=0), ends)])
    order = np.lexsort(keys)
    clashes = ~np.diff(keys[:, order]).any(axis=0) & (np.diff(weights[order]) != 0)
    if clashes.any():
        near, far = (data.ids[int(end)].as_py() for end in ends[:, order[clashes.argmax()]])
        raise InvalidRequest(
            f"the relationships between {near!r} and {far!r} make one edge, but their weights differ: pass "
            "--duplicates count to count each, or --direction if they point opposite ways"
        )


def _typed(
    source: Source, data: GraphData, types: Ints32, kinds: Ints, lengths: Sequence[int | None]
) -> tuple[Source, GraphData]:
    """The relations that were found before keep their numbers, also if they have lost their edges."""
    found, which = np.unique(
        np.column_stack([types, kinds[data.sources], kinds[data.targets]]), axis=0, return_inverse=True
    )
    source = replace(source, ends=tuple(dict.fromkeys([*source.ends, *map(tuple, found.tolist())])))
    if not source.ends:
        raise InvalidRequest("no relationship of these types joins two nodes with these labels")
    firsts = [at for at, each in enumerate(source.relations) if each.reverse is None or each.reverse >= at]
    numbers = np.array([firsts[source.ends.index(tuple(ends))] for ends in found.tolist()], np.int32)
    node_types = tuple(map(NodeType, source.names, map(width_of, source.split(lengths))))
    relations = tuple(source.relations)
    return source, replace(
        data, directed=True, types=node_types, relations=relations, edge_relations=numbers[which.ravel()]
    )


def _labels(source: Source) -> list[str]:
    return [part.label for _, part in source.parts]


def _require_one_label(connection: Connection, source: Source) -> None:
    for first, second in combinations(_labels(source), 2):
        if connection.run_long(f"MATCH (n:{escape(first)}:{escape(second)}) RETURN 1 LIMIT 1"):
            raise InvalidRequest(
                f"a node has both the labels {first!r} and {second!r}, and can have one type"
            )


def _counts(connection: Connection, source: Source) -> tuple[dict[str, int], dict[str, int]]:
    """Of each label, and of each type."""
    labels, types = _labels(source), source.every_type
    nodes = ", ".join(f"COUNT {{ (:{escape(label)}) }}" for label in labels)
    edges = ", ".join(f"COUNT {{ ()-[:{escape(name)}]->() }}" for name in types)
    found = connection.run(f"RETURN [{nodes}], [{edges}]")[0]
    return dict(zip(labels, found[0], strict=True)), dict(zip(types, found[1], strict=True))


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
        lengths.append(None if (numbers := numbers_in(rows[0][0])) is None else len(numbers))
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
