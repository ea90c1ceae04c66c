"""Apply a batch's effects inside its transaction.

Effects speak of numbers, and a removal hands a number to another node. Here nodes and relationships are
objects that may be the user's own, so the number moves and the object stays.
"""

from itertools import zip_longest
from typing import Any

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.types import type_of
from constgnn_storage.stores.neo4j.connection import Run, escape
from constgnn_storage.stores.neo4j.edges import EdgeWrites
from constgnn_storage.stores.neo4j.layout import BATCH, Layout
from constgnn_storage.writes import Effects


class Writer:
    def __init__(self, run: Run, layout: Layout, graph: StoredGraph, effects: Effects) -> None:
        """All reading is done here, while `graph` still shows the state before the batch."""
        self._run, self._layout, self._effects = run, layout, effects
        self._node = layout.seek("vertex", "row[0]")
        self._removed = graph.find(effects.removed_ids)
        named = list(zip(graph.find(effects.ids).tolist(), effects.named.tolist(), effects.ids, strict=True))
        self._moves = {old: new for old, new, _ in named if old not in (-1, new)}
        self._created = [(new, node) for old, new, node in named if old < 0]
        self._featured = self._rewritten(graph)
        self._dropped = set(graph.info.without(graph.info.indexes).extra_columns) - {
            *effects.info.extra_columns
        }
        self._edges = EdgeWrites(
            layout, graph, effects, self._moves | dict.fromkeys(self._removed.tolist(), -1)
        )
        vertices, degrees = effects.list_degrees(graph)
        self._degrees = list(
            zip(
                vertices.tolist(),
                (degrees if layout.relation_count > 1 else degrees[:, 0]).tolist(),
                strict=True,
            )
        )

    def apply(self) -> None:
        layout, effects, node = self._layout, self._effects, self._node
        for write in self._edges.deletions():
            self._each(*write)
        self._delete_nodes()
        self._each(list(self._moves.items()), f"{node} SET n.{layout['vertex']} = row[1]")
        self._create_nodes()
        for write in self._edges.others():
            self._each(*write)
        if effects.entries:
            self._each(list(effects.entries), f"{layout.seek('key', 'row')} DELETE n")
            layout.put_entries(self._run, effects.entries)
        self._each(self._featured, f"{node} SET n += row[1]")
        self._each(self._degrees, f"{node} SET n.{layout['degree']} = row[1]")
        for column in self._dropped:
            self._run(f"MATCH (n:{layout.label}) REMOVE n.{layout.column(column.name)}")
        for column in (effects.info.columns[SUMS], *effects.info.extra_columns):
            vertices, values, cleared = effects.rows[column.name]
            rows = list(zip_longest([*vertices.tolist(), *cleared.tolist()], column.pack(values)))
            for start in range(0, len(rows), BATCH):
                self._each(rows[start : start + BATCH], f"{node} SET n.{layout.column(column.name)} = row[1]")
        # A node that moved brings its sum along, and one that has shrunk below the threshold must not.
        shrunk = sorted(set(self._moves.values()).difference(effects.rows[SUMS].vertices.tolist()))
        self._each([[vertex] for vertex in shrunk], f"{node} REMOVE n.{layout['sum']}")

    def _rewritten(self, graph: StoredGraph) -> list[tuple[int, dict[str, Any]]]:
        """A node that only moved keeps its properties, which may have more digits than float32."""
        featured, features, _ = self._effects.rows[FEATURES]
        rows = dict(zip(featured.tolist(), features, strict=True))
        for new, old_row in zip(
            self._moves.values(), graph.feature(np.array(list(self._moves), np.int64)), strict=True
        ):
            if np.array_equal(rows[new], old_row):
                del rows[new]
        if not self._layout.attached:
            return [(vertex, {"features": row.astype("<f4").tobytes()}) for vertex, row in rows.items()]
        ids = dict(zip(self._effects.named.tolist(), self._effects.ids, strict=True))
        steady = [vertex for vertex in rows if vertex not in ids]
        ids.update(zip(steady, graph.ids(np.array(steady, np.int64)), strict=True))
        return [(vertex, self._properties(self._kind(ids[vertex]), row)) for vertex, row in rows.items()]

    def _kind(self, node: str) -> int:
        """The place of its label."""
        return type_of(node, self._effects.info.types) if self._layout.source.kinds else 0

    def _properties(self, kind: int, row: Floats) -> dict[str, Any]:
        source, numbers = self._layout.source, map(float, row.astype(str))  # 0.1, and not 0.10000000149
        lengths = zip(source.parts[kind][1].features, source.split(self._layout.lengths)[kind], strict=True)
        return {
            name: next(numbers) if length is None else [next(numbers) for _ in range(length)]
            for name, length in lengths
        }

    def _delete_nodes(self) -> None:
        rows = self._removed[:, None].tolist()
        for (node,) in self._each(
            rows, f"{self._node} WITH n WHERE EXISTS {{ (n)--() }} RETURN n.{self._layout['id']}"
        ):
            raise InvalidRequest(
                f"node {node!r} has relationships that are no part of graph {self._effects.info.name!r}: "
                "delete those first"
            )
        self._each(rows, f"{self._node} DELETE n")

    def _create_nodes(self) -> None:
        layout, info = self._layout, self._effects.info
        none = str([0] * layout.relation_count) if layout.relation_count > 1 else "0"
        values = {"vertex": "row[0]", "id": "row[1]", "degree": none, "links": "0"}
        fields = ", ".join(f"{layout[field]}: {value}" for field, value in values.items())
        for kind, (prefix, source) in enumerate(layout.source.parts):
            label, key = escape(source.label), escape(source.id)
            integers = bool(layout.integer_ids >> kind & 1)
            own = (
                (vertex, node, node.removeprefix(prefix))
                for vertex, node in self._created
                if self._kind(node) == kind
            )
            rows = [(vertex, node, _own_id(text, integers), text) for vertex, node, text in own]
            numbered = (info.types[kind].nodes if prefix else info.nodes) - len(rows)
            # Looking for the ids may scan, so it is done only if the label has nodes that are not numbered.
            if layout.attached and rows and self._run(f"RETURN COUNT {{ (:{label}) }}")[0][0] != numbered:
                known = f"MATCH (n:{label}) WHERE n.{key} IN $ids RETURN n.{key}"
                for (node,) in self._run(known, ids=[value for row in rows for value in row[2:]]):
                    raise InvalidRequest(
                        f"node {prefix + str(node)!r} is in Neo4j but not yet in graph {info.name!r}: run "
                        "`constgnn neo4j attach` again"
                    )
            self._each(rows, f"CREATE (n:{layout.label} {{{fields}}}) SET n:{label}, n.{key} = row[2]")

    def _each(self, rows: list[Any], query: str) -> list[Any]:
        return self._run(f"UNWIND $batch.rows AS row {query}", batch={"rows": rows}) if rows else []


def _own_id(node: str, integers: bool) -> str | int:
    """Where the user's ids are integers, a new one is too, unless that would change its text."""
    digits = node.removeprefix("-")
    integer = integers and digits.isdecimal() and str(int(node)) == node and abs(int(node)) < 2**63
    return int(node) if integer else node
