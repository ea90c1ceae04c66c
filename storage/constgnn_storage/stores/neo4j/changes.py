"""Apply a batch's effects inside its transaction.

Effects speak of numbers, and a removal hands a number to another node. Here nodes and relationships are
objects that may be the user's own, so the number moves and the object stays.
"""

from itertools import zip_longest
from typing import Any

import numpy as np

from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.stores.neo4j.connection import Run, escape
from constgnn_storage.stores.neo4j.layout import BATCH, Layout
from constgnn_storage.writes import Effects
from constgnn_storage.writes.draft import Arc, table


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
        self._deleted, self._kept, self._added = self._sort_edges(graph)

    def apply(self) -> None:
        layout, effects, node = self._layout, self._effects, self._node
        self._delete_edges()
        self._delete_nodes()
        self._each(list(self._moves.items()), f"{node} SET n.{layout['vertex']} = row[1]")
        self._create_nodes()
        self._rekey_edges()
        self._each(self._added.tolist(), f"{layout.create_edge()} {self._count_links('1')}")
        self._each(self._featured, f"{node} SET n += row[1]")
        self._each(effects.degrees.tolist(), f"{node} SET n.{layout['degree']} = row[1]")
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
        return [(vertex, self._properties(row)) for vertex, row in rows.items()]

    def _properties(self, row: Floats) -> dict[str, Any]:
        if not self._layout.attached:
            return {"features": row.astype("<f4").tobytes()}
        numbers = map(float, row.astype(str))  # 0.1, as it was sent, and not 0.10000000149
        return {
            name: next(numbers) if length is None else [next(numbers) for _ in range(length)]
            for name, length in zip(self._layout.source.features, self._layout.lengths, strict=True)
        }

    def _sort_edges(self, graph: StoredGraph) -> tuple[Ints, Ints, Ints]:
        """The pairs to delete; the pairs to keep, each with its new row; and the rows to create."""
        effects, directed, layout = self._effects, graph.info.directed, self._layout
        # An edge of a removed node is in no effect if the node that takes its number has one just like it.
        arcs = {*map(tuple, effects.unlinked.tolist()), *map(tuple, effects.placed[:, :2].tolist())}
        offsets, items = graph.in_lists(self._removed)
        arcs.update(zip(np.repeat(self._removed, np.diff(offsets)).tolist(), items.tolist(), strict=True))
        if directed:
            offsets, items = graph.targets(self._removed)
            arcs.update(zip(items.tolist(), np.repeat(self._removed, np.diff(offsets)).tolist(), strict=True))
        else:
            arcs.update([(u, v) for v, u in arcs])
        listed: list[Arc] = sorted(arcs)
        stored = dict(zip(listed, graph.slot(*table(listed, 2).T).tolist(), strict=True))
        final = stored | dict.fromkeys(map(tuple, effects.unlinked.tolist()), -1)
        final |= {(v, u): slot for v, u, slot in effects.placed.tolist()}
        wanted = {arc for arc, slot in final.items() if slot >= 0 and (directed or arc[0] >= arc[1])}

        after = self._moves | dict.fromkeys(self._removed.tolist(), -1)
        deleted, kept = [], {}
        for v, u in listed:
            if stored[v, u] >= 0 and (directed or v >= u):
                arc = after.get(v, v), after.get(u, u)
                arc = arc if directed else (max(arc), min(arc))
                if arc in wanted:
                    kept[v, u] = arc
                else:
                    deleted.append((v, u))

        def pairs(arcs: list[Arc]) -> Ints:
            return layout.pairs(*table(arcs, 2).T[::-1])

        def rows(arcs: list[Arc]) -> Ints:
            values = table([(u, v, final[v, u], final.get((u, v), -1)) for v, u in arcs], 4)
            return np.column_stack([values[:, :2], layout.edge_keys(*values.T)])

        added = sorted(wanted.difference(kept.values()))
        return pairs(deleted), np.column_stack([pairs(list(kept)), rows(list(kept.values()))]), rows(added)

    def _delete_edges(self) -> None:
        """On an attached graph the parallel relationships go too, since they are the same edge."""
        layout, source = self._layout, self._layout.source
        if layout.attached:
            between = source.edge(name="p") if source.directed else f"(a)-[p:{layout.type}]-(b)"
            delete = f"CALL (a, b) {{ MATCH {between} WITH DISTINCT p DELETE p RETURN count(*) AS gone }}"
        else:
            delete = "DELETE r WITH a, b, 1 AS gone"
        self._each(
            self._deleted.tolist(), f"{layout.seek('pair', 'row')} {delete} {self._count_links('-gone')}"
        )

    def _count_links(self, change: str) -> str:
        """Counting anew would hide what another writer did."""
        links = self._layout["links"]
        query = f"SET b.{links} = b.{links} + {change}"
        if not self._layout.source.directed:
            query += f" SET a.{links} = a.{links} + CASE WHEN a = b THEN 0 ELSE {change} END"
        return query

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
        layout, source = self._layout, self._layout.source
        rows = [(vertex, node, _own_id(node, layout)) for vertex, node in self._created]
        if layout.attached and rows:
            known = (
                f"MATCH (n:{layout.label}) WHERE n.{escape(source.id)} IN $ids RETURN n.{escape(source.id)}"
            )
            # Looking for the ids may scan, so it is done only if the label has nodes that are not numbered.
            numbered = self._effects.info.nodes - len(rows)
            if self._run(f"RETURN COUNT {{ (:{layout.label}) }}")[0][0] != numbered:
                for (node,) in self._run(known, ids=[value for row in rows for value in row[1:]]):
                    raise InvalidRequest(
                        f"node {str(node)!r} is in Neo4j but not yet in graph "
                        f"{self._effects.info.name!r}: run `constgnn neo4j attach` again"
                    )
        fields = (
            f"{layout['vertex']}: row[0], {layout['id']}: row[1], {layout['degree']}: 0, {layout['links']}: 0"
        )
        self._each(rows, f"CREATE (n:{layout.label} {{{fields}}}) SET n.{escape(source.id)} = row[2]")

    def _rekey_edges(self) -> None:
        """An undirected relationship may point either way, and `slot` belongs to the end it points at."""
        layout = self._layout
        query = f"{layout.seek('pair', 'row[0]')} "
        if not layout.source.directed:
            turned = "row[..4] + [row[5], row[4]]"
            query += f"WITH r, CASE WHEN b.{layout['vertex']} = row[2] THEN row ELSE {turned} END AS row "
        self._each(self._kept.tolist(), query + layout.set_edge(3))

    def _each(self, rows: list[Any], query: str) -> list[Any]:
        return self._run(f"UNWIND $batch.rows AS row {query}", batch={"rows": rows}) if rows else []


def _own_id(node: str, layout: Layout) -> str | int:
    """Where the user's ids are integers, a new one is too, unless that would change its text."""
    digits = node.removeprefix("-")
    integer = layout.integer_ids and digits.isdecimal() and str(int(node)) == node and abs(int(node)) < 2**63
    return int(node) if integer else node
