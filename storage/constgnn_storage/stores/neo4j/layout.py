"""The properties and indexes that give a graph in Neo4j its dense slots.

Neo4j reaches a node's i-th relationship only by walking past i others. So each relationship carries the key
`owner * 2^32 + slot` under a range index, and the i-th neighbour is one seek. An owner is the
number of a list. Where a relation has a reverse, one relationship stands for an edge and its *twin*.
"""

import dataclasses
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.events import time_of
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import ranges
from constgnn_storage.stores.neo4j.connection import Connection, Run, escape
from constgnn_storage.stores.neo4j.source import Source

SPAN = 1 << 32
BATCH = 10_000
"""Rows in one transaction of a long write."""
INDEX_NODE = "(i:ConstgnnIndex {stem: $stem, build: $build})"
NODE_FIELDS = {
    "vertex": "the node's number, from 0",
    "id": "its id as text",
    "degree": "its number of distinct neighbours, in each relation",
    "links": "its real degree, by which other writers are noticed",
    "sum": "the sum of its neighbours' features, on hubs",
}
EDGE_FIELDS = {
    "pair": "the numbers of both ends",
    "slot": "its place in a neighbour list",
    "back": "its place in the other end's list",
    "value": "the number and the total weight of the parallel relationships that it stands for",
}
ENTRY_FIELDS = ("key", "time")
_Number = TypeVar("_Number", int, Ints)


def key(high: _Number, low: _Number) -> _Number:
    return high * SPAN + low


def batches(total: int, stage: str, progress: Progress, width: int = 0) -> Iterator[Ints]:
    """The numbers below `total`, as many at a time as suit one transaction that carries `width` for each."""
    return ranges(total, stage, progress, max(1, min(BATCH, 100 * BATCH // max(width, 1))))


@dataclasses.dataclass(frozen=True)
class Layout:
    """A loaded graph has a label and a type of its own. An attached one borrows the user's."""

    stem: str
    """Starts the name of each index, and on an attached graph of each property."""
    source: Source
    attached: bool
    lengths: tuple[int | None, ...] = dataclasses.field(default=(), compare=False)
    integer_ids: int = dataclasses.field(default=0, compare=False)
    """A bit for each label."""
    columns: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """Of a retired graph: the extra columns that `remove` must strip too."""
    reverses: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    """`GraphInfo.reverses`, of a graph with types."""

    @staticmethod
    def loaded(info: GraphInfo) -> "Layout":
        stem, one_way = f"constgnn:{info.name}:{secrets.token_hex(4)}", max(info.reverses) < 0
        source = Source(stem, stem, "incoming" if one_way else "both", "id", ("features",))
        return Layout(stem, source, False, reverses=info.reverses if info.types else ())

    @staticmethod
    def attaching(name: str, source: Source) -> "Layout":
        return Layout(f"constgnn_{name}", source, True)

    @property
    def label(self) -> str:
        """Nodes of several labels are given one more, so that one index finds any of them."""
        return escape(self.stem if self.source.kinds else self.source.label)

    @property
    def entry_label(self) -> str:
        """Of the nodes that hold the entries of a graph with events."""
        return escape(f"{self.stem}:entry")

    @property
    def type(self) -> str:
        return "|".join(map(escape, self.source.every_type))

    @property
    def relation_count(self) -> int:
        return max(len(self.reverses), 1)

    def type_of(self, relation: int) -> str:
        return list(self.source.relations.values())[relation] if self.source.kinds else self.source.type

    @property
    def edge_fields(self) -> tuple[str, ...]:
        return ("pair", "slot") if self.source.directed else ("pair", "slot", "back")

    @property
    def indexed(self) -> tuple[str, ...]:
        return ("vertex", "id", *self.edge_fields)

    def __getitem__(self, field: str) -> str:
        """A field's property, as Cypher text."""
        return escape(self.name(field) if self.attached else field)

    def column(self, name: str) -> str:
        """The property that holds a node's row of `SUMS` or of an extra column, as Cypher text."""
        return self["sum" if name == SUMS else f"column:{name}"]

    def name(self, field: str) -> str:
        return f"{self.stem}_{field}"

    def mirrored(self, lists: Ints) -> Ints:
        """The same vertices' lists in the reverse relation, or -1."""
        reverses = np.take(self.reverses or [-1 if self.source.directed else 0], lists % self.relation_count)
        return np.where(reverses < 0, -1, lists - lists % self.relation_count + reverses)

    def leads(self, neighbors: Ints, owners: Ints) -> Bools:
        """Whether a relationship is keyed by this edge, and not by its twin."""
        mirrored = self.mirrored(owners)
        return np.asarray(
            (mirrored < 0) | (mirrored > owners) | ((mirrored == owners) & (neighbors <= owners))
        )

    def pairs(self, neighbors: Ints, owners: Ints) -> Ints:
        twins = key(self.mirrored(owners), self.mirrored(neighbors))
        return np.where(self.leads(neighbors, owners), key(neighbors, owners), twins)

    def edge_rows(self, neighbors: Ints, owners: Ints, slots: Ints, back_slots: Ints) -> Ints:
        """For relationships from `neighbors` to `owners`: both vertices, then `edge_fields`. -1 is null."""
        mirrored = self.mirrored(neighbors)
        back = np.where((mirrored < 0) | (mirrored == owners), -1, key(mirrored, back_slots))
        keys = (self.pairs(neighbors, owners), key(owners, slots), back)[: len(self.edge_fields)]
        return np.column_stack([neighbors // self.relation_count, owners // self.relation_count, *keys])

    def set_edge(self, first: int) -> str:
        """Give the relationship `r` the keys that `row` holds from place `first` on."""
        fields = enumerate(self.edge_fields, first)
        return "SET " + ", ".join(f"r.{self[field]} = nullIf(row[{at}], -1)" for at, field in fields)

    def create_edge(self, relation: int = 0) -> str:
        """Create the relationship `r` of a `row` of `edge_rows`, from the neighbour `a` to the owner `b`."""
        ends = f"{self.seek('vertex', 'row[0]', 'a')} {self.seek('vertex', 'row[1]', 'b')}"
        return f"{ends} CREATE {self.source.edge(only=self.type_of(relation))} {self.set_edge(2)}"

    def seek(self, field: str, value: str, node: str = "n") -> str:
        """Match the node, or the relationship `r` from neighbour `a` to owner `b`, whose field has a value.

        Without the hint the planner may start from an end of the relationship, and walk a hub's list.
        """

        def match(name: str, token: str, pattern: str) -> str:
            hint = f"USING INDEX SEEK {name}:{token}({self[field]})"
            return f"MATCH {pattern} {hint} WHERE {name}.{self[field]} = {value}"

        if field in ENTRY_FIELDS:
            return match(node, self.entry_label, f"({node}:{self.entry_label})")
        if field in NODE_FIELDS:
            return match(node, self.label, f"({node}:{self.label})")
        seeks = [match("r", escape(each), self.source.edge(only=each)) for each in self.source.every_type]
        either = " UNION ALL ".join(f"{seek} RETURN a, r, b" for seek in seeks)
        return f"CALL (*) {{ {either} }}" if seeks[1:] else seeks[0]

    def indexes(self, fields: Sequence[str]) -> Iterator[tuple[str, str, str]]:
        """The name of each of their indexes, what it is for, and its field."""
        for field in fields:
            if field in ENTRY_FIELDS:
                yield self.name(field), f"(x:{self.entry_label})", field
                continue
            if field in NODE_FIELDS:
                yield self.name(field), f"(x:{self.label})", field
            for place, each in enumerate(() if field in NODE_FIELDS else self.source.every_type):
                yield self.name(field) + f":{place}" * bool(place), f"()-[x:{escape(each)}]-()", field

    def create_indexes(self, connection: Connection, fields: tuple[str, ...]) -> None:
        for title, target, field in self.indexes(fields):
            connection.run(
                f"CREATE RANGE INDEX {escape(title)} IF NOT EXISTS FOR {target} ON (x.{self[field]})"
            )
        for title, _, _ in self.indexes(fields):
            seconds = int(connection.scan_timeout) + 1
            connection.run_long("CALL db.awaitIndex($name, $seconds)", name=title, seconds=seconds)

    def put_entries(self, run: Run, entries: Mapping[str, bytes | None]) -> None:
        """None of the keys may be there. Those without a value are left out."""
        rows = [[key, value, time_of(value)] for key, value in entries.items() if value]
        fields = "key: row[0], value: row[1], time: CASE WHEN isNaN(row[2]) THEN null ELSE row[2] END"
        run(f"UNWIND $batch.rows AS row CREATE (:{self.entry_label} {{{fields}}})", batch={"rows": rows})

    def keep_weights(self, connection: Connection, index: Index, weights: bytes) -> None:
        query = f"MERGE {INDEX_NODE} SET i.columns = $columns, i.weights = $weights"
        connection.run(query, stem=self.stem, build=index.build, columns=index.columns, weights=weights)

    def remove_indexes(self, connection: Connection, kept: Sequence[Index] = ()) -> None:
        """Of constgnn's kind, not Neo4j's: their rows, and then their weights."""
        query = "MATCH (i:ConstgnnIndex {stem: $stem}) WHERE NOT i.build IN $kept RETURN i.build, i.columns"
        for build, columns in connection.run(query, stem=self.stem, kept=[index.build for index in kept]):
            names = ", ".join(f"x.{self.column(name)}" for name in columns)
            connection.run_long(
                f"MATCH (x:{self.label}) CALL {{ WITH x REMOVE {names} }} IN TRANSACTIONS OF {BATCH} ROWS"
            )
            connection.run(f"MATCH {INDEX_NODE} DELETE i", stem=self.stem, build=build)

    def remove(self, connection: Connection) -> None:
        """Delete a loaded graph, or strip an attached one of all it was given. It can be run again.

        Its Cypher suits servers that are too old for the rest, since one of them may have been attached.
        """
        for title, _, _ in self.indexes((*self.indexed, *ENTRY_FIELDS * (not self.attached))):
            connection.run(f"DROP INDEX {escape(title)} IF EXISTS")
        if not self.attached:
            entries = f"MATCH (x:{self.entry_label})"
            connection.run_long(f"{entries} CALL {{ WITH x DELETE x }} IN TRANSACTIONS OF {BATCH} ROWS")
        edges, nodes = f"()-[x:{self.type}]->()", f"(x:{self.label})"
        on_edges = [self[field] for field in (*self.edge_fields, "value")]
        on_nodes = [*(self[field] for field in NODE_FIELDS), *map(self.column, self.columns)]
        # Attached nodes are not looked for by label, since one may have lost it.
        for pattern, properties in ((edges, on_edges), ("(x)" if self.attached else nodes, on_nodes)):
            names = ", ".join(f"x.{each}" for each in properties)
            where = f"WHERE coalesce({names}) IS NOT NULL" if self.attached else ""
            action = f"REMOVE {names}" if self.attached else "DETACH DELETE x"
            connection.run_long(
                f"MATCH {pattern} {where} CALL {{ WITH x {action} }} IN TRANSACTIONS OF {BATCH} ROWS"
            )
        self.remove_indexes(connection)
        if self.source.kinds:
            connection.run_long(
                f"MATCH {nodes} CALL {{ WITH x REMOVE x:{self.label} }} IN TRANSACTIONS OF {BATCH} ROWS"
            )
