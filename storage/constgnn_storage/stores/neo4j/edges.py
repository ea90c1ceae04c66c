"""A batch's effects on relationships: which go, which get new keys, which are made, and their records."""

from typing import Any

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.weights import read_weights, weights_in
from constgnn_storage.stores.neo4j.connection import escape
from constgnn_storage.stores.neo4j.layout import SPAN, Layout
from constgnn_storage.writes import Effects

Arc = tuple[int, int]
"""A vertex and one of its neighbours."""
Write = tuple[list[Any], str]
"""Rows, and the Cypher to run for each `row`."""


class EdgeWrites:
    def __init__(self, layout: Layout, graph: StoredGraph, effects: Effects, moves: dict[int, int]) -> None:
        """`moves` takes a vertex to its new number, or to -1. All reading is done here."""
        self._layout, self._effects, relation_count = layout, effects, layout.relation_count
        removed = graph.info.lists_of(np.array([old for old, new in moves.items() if new < 0], np.int64))
        # An edge of a removed node is in no effect if the node that takes its number has one just like it.
        touched = [effects.unlinked, effects.placed[:, :2], effects.recorded]
        offsets, items = graph.in_lists(removed)
        touched.append(np.column_stack([removed.repeat(np.diff(offsets)), items]))
        if graph.info.directed:
            offsets, items = graph.targets(removed)
            touched.append(np.column_stack([items, removed.repeat(np.diff(offsets))]))
        twins = layout.mirrored((arcs := np.concatenate(touched))[:, ::-1])
        arcs = np.unique(np.concatenate([arcs, twins[twins[:, 0] >= 0]]), axis=0)
        slots = graph.slot(*arcs.T)
        self._slots: dict[Arc, int] = dict(zip(_listed(arcs), slots.tolist(), strict=True))
        self._slots |= dict.fromkeys(_listed(effects.unlinked), -1)
        self._slots |= {(v, u): slot for v, u, slot in effects.placed.tolist()}
        leading = layout.leads(arcs[:, 1], arcs[:, 0])
        wanted = {arc for arc in _listed(arcs[leading]) if self._slots[arc] >= 0}

        old = arcs[leading & (slots >= 0)]
        vertices = np.array(
            [moves.get(each, each) for each in (old // relation_count).ravel().tolist()], np.int64
        ).reshape(-1, 2)
        new = np.column_stack(
            np.divmod(layout.pairs(*(vertices * relation_count + old % relation_count).T[::-1]), SPAN)[::-1]
        )
        stays = (vertices >= 0).all(axis=1) & np.array([arc in wanted for arc in _listed(new)], bool)
        self._deleted, self._kept, self._renamed = old[~stays], old[stays], new[stays]
        self._added = np.array(sorted(wanted.difference(_listed(self._renamed))), np.int64).reshape(-1, 2)
        self._records: list[Write] = []
        if graph.info.edge_columns:
            self._records = self._plan_weights(graph) if layout.attached else [self._plan_records()]

    def deletions(self) -> list[Write]:
        """On an attached graph the parallel relationships go too, since they are the same edge."""
        writes = []
        for relation, arcs in self._by_relation(self._deleted):
            delete = "DELETE r WITH a, b, 1 AS gone"
            if self._layout.attached:
                delete = f"CALL (a, b) {{ {self._parallel(relation)} DELETE p RETURN count(*) AS gone }}"
            query = f"{self._layout.seek('pair', 'row')} {delete} {self._count_links('-gone')}"
            writes.append((self._pairs(arcs).tolist(), query))
        return writes

    def others(self) -> list[Write]:
        """Once the nodes have their new numbers."""
        layout = self._layout
        rekey = f"{layout.seek('pair', 'row[0]')} "
        if not layout.source.directed:  # it may point either way, and `slot` belongs to the end it points at
            turned = "row[..4] + [row[5], row[4]]"
            rekey += f"WITH r, CASE WHEN b.{layout['vertex']} = row[2] THEN row ELSE {turned} END AS row "
        rows = np.column_stack([self._pairs(self._kept), self._rows(self._renamed)]).tolist()
        creations = (
            (self._rows(arcs).tolist(), f"{layout.create_edge(relation)} {self._count_links('1')}")
            for relation, arcs in self._by_relation(self._added)
        )
        return [(rows, rekey + layout.set_edge(3)), *creations, *self._records]

    def _plan_records(self) -> Write:
        layout, effects = self._layout, self._effects
        leading = layout.leads(*effects.recorded.T[::-1])
        records = effects.info.edge_columns.record.pack(effects.records[leading])
        rows = list(zip(self._pairs(effects.recorded[leading]).tolist(), records, strict=True))
        return rows, f"{layout.seek('pair', 'row[0]')} SET r.{layout['value']} = row[1]"

    def _plan_weights(self, graph: StoredGraph) -> list[Write]:
        """The user's relationships follow: a copy is one more of them, and a weight is their property."""
        layout, source, effects = self._layout, self._layout.source, self._effects
        before = dict(zip(_listed(self._renamed), read_weights(graph, *self._kept.T).tolist(), strict=True))
        weights = weights_in(effects.info.edge_columns, effects.records)
        values = dict(zip(_listed(effects.recorded), weights.tolist(), strict=True))
        seek, writes = layout.seek("pair", "row[0]"), list[Write]()
        for relation, arcs in self._by_relation(effects.recorded[layout.leads(*effects.recorded.T[::-1])]):
            pairs = dict(zip(_listed(arcs), self._pairs(arcs).tolist(), strict=True))
            writes.append(
                ([[pairs[arc], values[arc]] for arc in pairs], f"{seek} SET r.{layout['value']} = row[1]")
            )
            weighed, copied = [], []
            for arc in pairs:
                (copies, total), (old_copies, old_total) = values[arc], before.get(arc, (0, 0))
                more, weight = int(copies - old_copies), total - old_total if source.counted else total
                if more > 1 and source.weight:
                    raise InvalidRequest(
                        "an attached graph with weights takes one copy of an edge in a batch"
                    )
                row = [pairs[arc], float(str(np.float32(weight)))]  # 0.1, as it was sent
                weighed += [row] * (arc not in before or (not source.counted and total != old_total))
                copied += [row] * (more - (arc not in before))
            weigh = f"SET p.{escape(source.weight)} = row[1]" if source.weight else ""
            if weigh:
                writes.append((weighed, f"{seek} CALL (a, b, row) {{ {self._parallel(relation)} {weigh} }}"))
            copy = source.edge(name="p", only=layout.type_of(relation))
            writes.append((copied, f"{seek} CREATE {copy} {weigh} {self._count_links('1')}"))
        return writes

    def _by_relation(self, arcs: Ints) -> list[tuple[int, Ints]]:
        relations = arcs[:, 0] % self._layout.relation_count
        return [(relation, arcs[relations == relation]) for relation in np.unique(relations).tolist()]

    def _parallel(self, relation: int) -> str:
        """Matches as `p` each relationship that is the edge between `a` and `b`."""
        layout, kind = self._layout, self._layout.type_of(relation)
        either_way = layout.mirrored(np.array(relation)) == relation
        pattern = f"(a)-[p:{escape(kind)}]-(b)" if either_way else layout.source.edge(name="p", only=kind)
        return f"MATCH {pattern} WITH DISTINCT p"

    def _pairs(self, arcs: Ints) -> Ints:
        return self._layout.pairs(arcs[:, 1], arcs[:, 0])

    def _rows(self, arcs: Ints) -> Ints:
        twins = self._layout.mirrored(arcs[:, ::-1])
        slots = (
            np.array([self._slots.get(arc, -1) for arc in _listed(each)], np.int64) for each in (arcs, twins)
        )
        return self._layout.edge_rows(arcs[:, 1], arcs[:, 0], *slots)

    def _count_links(self, change: str) -> str:
        """Counting anew would hide what another writer did."""
        links = self._layout["links"]
        query = f"SET b.{links} = b.{links} + {change}"
        if not self._layout.source.directed:
            query += f" SET a.{links} = a.{links} + CASE WHEN a = b THEN 0 ELSE {change} END"
        return query


def _listed(arcs: Ints) -> list[Arc]:
    return list(map(tuple, arcs.tolist()))
