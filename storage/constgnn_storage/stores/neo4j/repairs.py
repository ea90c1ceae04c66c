"""Work out the slots of a user's graph, keeping all the numbers that it has and that still fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.features import neighbor_sums
from constgnn_storage.graph.lists import build_edges
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.graph.weights import weights_in
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.stores.neo4j.layout import NODE_FIELDS, SPAN, Layout, batches, key
from constgnn_storage.stores.neo4j.scan import scan


class Repairs:
    """The nodes and relationships whose properties are not what the user's data calls for."""

    def __init__(
        self, connection: Connection, layout: Layout, threshold: int | None, progress: Progress
    ) -> None:
        def number(cypher: str) -> tuple[str, pa.DataType]:
            return f"coalesce(toIntegerOrNull({cypher}), -1)", pa.int64()

        # The real degree is read before the relationships: one added in between then shows as stale.
        node_extras = [
            ("elementId(n)", pa.large_string()),
            (f"toStringOrNull(n.{layout['id']})", pa.large_string()),
            (f"n.{layout['sum']}", pa.large_binary()),
            (
                f"[each IN [] + n.{layout['degree']} | coalesce(toIntegerOrNull(each), -1)]",
                pa.list_(pa.int64()),
            ),
            number(f"CASE WHEN n:{layout.label} THEN n.{layout['vertex']} END"),
            number(f"n.{layout['links']}"),
            number(layout.source.links("n")),
        ]
        edge_extras = [
            ("elementId(r)", pa.large_string()),
            *((f"coalesce(r.{layout['value']}[{at}], 0.0)", pa.float64()) for at in (0, 1)),
            *(number(f"r.{layout[f]}") for f in layout.edge_fields),
        ]
        self.scan = scan(connection, layout.source, progress, node_extras, edge_extras)
        self.lists, found = build_edges(self.scan.data), self.scan
        reverses = tuple(-1 if each.reverse is None else each.reverse for each in found.data.relations)
        self.layout = replace(
            layout,
            source=found.source,
            lengths=found.lengths,
            integer_ids=found.integer_ids,
            reverses=reverses,
        )
        self._find_nodes(threshold, progress)
        self._find_edges()

    def writes(self, progress: Progress) -> Iterator[tuple[str, list[Any]]]:
        """Queries and their rows. An element id can be reused, so a row also says what it expects there."""
        layout, ids, source = self.layout, self.scan.data.ids, self.layout.source
        values = ", ".join(f"n.{layout[field]} = row[{at}]" for at, field in enumerate(NODE_FIELDS, 1))
        query = (
            "UNWIND $rows AS row MATCH (n) WHERE elementId(n) = row[0] WITH n, row "
            f"WHERE {'' if source.kinds else f'n:{layout.label} AND '}{source.real_id('n')} = row[2] "
            f"SET n:{layout.label}, {values}"
        )
        for part in batches(len(self.nodes), "Numbering nodes", progress, self.scan.data.features.shape[1]):
            at = self.nodes[part]
            vertices, links = self._numbers[at].T.tolist()
            degrees = (self._degrees[at] if layout.relation_count > 1 else self._degrees[at, 0]).tolist()
            elements, sums = self.scan.node_extras[0].take(at).to_pylist(), map(self._sums.get, at.tolist())
            yield (
                query,
                list(zip(elements, vertices, ids.take(at).to_pylist(), degrees, links, sums, strict=True)),
            )
        ends = source.edge().replace(f":{layout.type}", "", 1)
        query = (
            f"UNWIND $rows AS pair WITH pair[0] AS element, pair[1] AS row, pair[2] AS value "
            f"MATCH {ends} WHERE elementId(r) = element "
            f"WITH r, row, value WHERE (r:{layout.type}) AND (row[2] < 0 OR "
            f"[a.{layout['vertex']}, b.{layout['vertex']}] = row[..2]) "
            f"{layout.set_edge(2)}, r.{layout['value']} = value"
        )
        for part in batches(len(self.edges), "Numbering relationships", progress):
            at = self.edges[part]
            elements = self.scan.edge_extras[0].take(at).to_pylist()
            kept = [value if value[0] else None for value in self._values[at].tolist()]
            yield query, list(zip(elements, self._rows[at].tolist(), kept, strict=True))

    def _find_nodes(self, threshold: int | None, progress: Progress) -> None:
        _, names, sums, old_degrees, *numbers, links = self.scan.node_extras
        data, stored = self.scan.data, np.column_stack([column.to_numpy() for column in numbers])
        degrees, relation_count = np.diff(self.lists.incoming.offsets), self.layout.relation_count
        vertices = dense_numbers(np.zeros(len(stored), np.int64), stored[:, 0])
        self._numbers = np.column_stack([vertices, links.to_numpy()])
        self._degrees = degrees.reshape(-1, relation_count)
        fitting = pc.list_value_length(old_degrees).fill_null(0).to_numpy() == relation_count
        listed = pc.list_flatten(old_degrees.filter(fitting)).to_numpy().reshape(-1, relation_count)
        fitting[fitting] = (listed == self._degrees[fitting]).all(axis=1)
        hubs = np.flatnonzero(degrees > (WHOLE if threshold is None else threshold))
        totals = chain.from_iterable(neighbor_sums(data.features, self.lists.incoming, hubs, progress))
        self._sums = {
            hub: total.astype("<f8").tobytes() for hub, total in zip(hubs.tolist(), totals, strict=True)
        }
        wrong = (
            ~fitting | (self._numbers != stored).any(axis=1) | (names.to_numpy() != data.ids.to_numpy(False))
        )
        for at in np.union1d(hubs, np.flatnonzero(sums.is_valid())).tolist():
            wrong[at] |= not _close(sums[at].as_py(), self._sums.get(at))
        self.nodes = np.flatnonzero(wrong)

    def _find_edges(self) -> None:
        """Of parallel relationships one gets the keys: the one that has them, or else the first.

        Where their weights merge it is the last, whose weight counts.
        """
        layout, data, vertices = self.layout, self.scan.data, self._numbers[:, 0]
        old_values, stored = (
            np.column_stack([column.to_numpy() for column in columns])
            for columns in (self.scan.edge_extras[1:3], self.scan.edge_extras[3:])
        )
        relations = 0 if data.edge_relations is None else data.edge_relations
        near, far = (
            vertices[ends] * layout.relation_count + relations for ends in (data.sources, data.targets)
        )
        at = np.flatnonzero(self.scan.inside)
        merging = data.weights is not None and not data.counted
        order = np.arange(len(at))[::-1] if merging else np.argsort(stored[at, 0] < 0, kind="stable")
        chosen = order[np.unique(layout.pairs(near, far)[order], return_index=True)[1]]
        at, near, far = at[chosen], near[chosen], far[chosen]
        back = np.flatnonzero((layout.mirrored(near) >= 0) & (layout.mirrored(near) != far))
        owners, neighbors = (
            np.append(far, layout.mirrored(near[back])),
            np.append(near, layout.mirrored(far[back])),
        )
        keys = np.append(stored[at, 1], stored[at[back], -1])
        order = np.argsort(key(owners, neighbors))
        slots, back_slots = np.empty(len(order), np.int64), np.zeros(len(at), np.int64)
        slots[order] = dense_numbers(owners[order], np.where(keys < 0, -1, keys % SPAN)[order])
        back_slots[back] = slots[len(at) :]
        self._rows, self._values = np.full((len(stored), 2 + stored.shape[1]), -1), np.zeros((len(stored), 2))
        self._rows[at] = layout.edge_rows(near, far, slots[: len(at)], back_slots)
        if self.lists.records is not None:
            offsets, items = self.lists.incoming
            listed = key(np.arange(len(offsets) - 1).repeat(np.diff(offsets)), items.astype(np.int64))
            ends = (
                side.astype(np.int64) * layout.relation_count + relations
                for side in (data.targets, data.sources)
            )
            records = self.lists.records[listed.searchsorted(key(*ends)[chosen])]
            self._values[at] = weights_in(self.lists.columns, records)
        # The weight of an edge that is one relationship is read from that, so the kept one may be stale.
        same = np.isclose(self._values, old_values, rtol=1e-9, atol=0)
        reweighed = ~(same[:, 0] & (same[:, 1] | (self._values[:, 0] == 1)))
        self.edges = np.flatnonzero((self._rows[:, 2:] != stored).any(axis=1) | reweighed)


def dense_numbers(groups: Ints, wishes: Ints) -> Ints:
    """Number the items of each group from 0 with no gap. `groups` is sorted.

    An item keeps its wish if that is in range and no earlier item has it. The rest fill the gaps in order.
    """
    starts, ends = np.searchsorted(groups, groups), np.searchsorted(groups, groups, "right")
    fitting = np.flatnonzero((wishes >= 0) & (wishes < ends - starts))
    taken, first = np.unique((starts + wishes)[fitting], return_index=True)
    places = np.full(len(groups), -1)
    places[fitting[first]] = taken
    places[places < 0] = np.delete(np.arange(len(groups)), taken)
    return np.asarray(places - starts)


def _close(stored: bytes | None, wanted: bytes | None) -> bool:
    """A sum that changes have moved differs from a fresh one by rounding."""
    if stored is None or wanted is None or len(stored) != len(wanted):
        return stored == wanted
    old, new = np.frombuffer(stored, "<f8"), np.frombuffer(wanted, "<f8")
    return bool(np.allclose(old, new, rtol=0, atol=1e-8 * np.abs(new).max(initial=1)))
