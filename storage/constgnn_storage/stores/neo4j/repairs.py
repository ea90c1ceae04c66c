"""Work out the slots of a user's graph, keeping all the numbers that it has and that still fit."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.features import neighbor_sums
from constgnn_storage.graph.lists import build_edges
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.stores.neo4j.connection import Connection, escape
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
            *(number(f"n.{layout[field]}") for field in ("vertex", "degree", "links")),
            number(layout.source.links("n")),
        ]
        edge_extras = [
            ("elementId(r)", pa.large_string()),
            *(number(f"r.{layout[f]}") for f in layout.edge_fields),
        ]
        self.scan = scan(connection, layout.source, progress, node_extras, edge_extras)
        self.lists, self._layout = build_edges(self.scan.data), layout
        self._find_nodes(threshold, progress)
        self._find_edges()

    def writes(self, progress: Progress) -> Iterator[tuple[str, list[Any]]]:
        """Queries and their rows. An element id can be reused, so a row also says what it expects there."""
        layout, ids = self._layout, self.scan.data.ids
        own = escape(layout.source.id)
        values = ", ".join(f"n.{layout[field]} = row[{at}]" for at, field in enumerate(NODE_FIELDS, 1))
        query = (
            "UNWIND $rows AS row MATCH (n) WHERE elementId(n) = row[0] "
            f"WITH n, row WHERE n:{layout.label} AND toStringOrNull(n.{own}) = row[2] SET {values}"
        )
        for part in batches(len(self.nodes), "Numbering nodes", progress, self.scan.data.features.shape[1]):
            at = self.nodes[part]
            vertices, degrees, links = self._numbers[at].T.tolist()
            elements, sums = self.scan.node_extras[0].take(at).to_pylist(), map(self._sums.get, at.tolist())
            yield (
                query,
                list(zip(elements, vertices, ids.take(at).to_pylist(), degrees, links, sums, strict=True)),
            )
        ends = self._layout.source.edge().replace(f":{layout.type}", "", 1)
        query = (
            f"UNWIND $rows AS pair WITH pair[0] AS element, pair[1] AS row "
            f"MATCH {ends} WHERE elementId(r) = element "
            f"WITH r, row WHERE r:{layout.type} AND (row[2] < 0 OR "
            f"[a.{layout['vertex']}, b.{layout['vertex']}] = row[..2]) {layout.set_edge(2)}"
        )
        for part in batches(len(self.edges), "Numbering relationships", progress):
            at = self.edges[part]
            elements = self.scan.edge_extras[0].take(at).to_pylist()
            yield query, list(zip(elements, self._rows[at].tolist(), strict=True))

    def _find_nodes(self, threshold: int | None, progress: Progress) -> None:
        _, names, sums, *numbers, links = self.scan.node_extras
        data, stored = self.scan.data, np.column_stack([column.to_numpy() for column in numbers])
        degrees = np.diff(self.lists.incoming.offsets)
        vertices = dense_numbers(np.zeros(len(degrees), np.int64), stored[:, 0])
        self._numbers = np.column_stack([vertices, degrees, links.to_numpy()])
        hubs = np.flatnonzero(degrees > (WHOLE if threshold is None else threshold))
        totals = chain.from_iterable(neighbor_sums(data.features, self.lists.incoming, hubs, progress))
        self._sums = {
            hub: total.astype("<f8").tobytes() for hub, total in zip(hubs.tolist(), totals, strict=True)
        }
        wrong = (self._numbers != stored).any(axis=1) | (names.to_numpy() != data.ids.to_numpy(False))
        for at in np.union1d(hubs, np.flatnonzero(sums.is_valid())).tolist():
            wrong[at] |= not _close(sums[at].as_py(), self._sums.get(at))
        self.nodes = np.flatnonzero(wrong)

    def _find_edges(self) -> None:
        """Of parallel relationships one gets the keys: the one that has them, or else the first."""
        layout, data, vertices = self._layout, self.scan.data, self._numbers[:, 0]
        stored = np.column_stack([column.to_numpy() for column in self.scan.edge_extras[1:]])
        at, near, far = np.flatnonzero(self.scan.inside), vertices[data.sources], vertices[data.targets]
        order = np.argsort(stored[at, 0] < 0, kind="stable")
        chosen = order[np.unique(layout.pairs(near, far)[order], return_index=True)[1]]
        at, near, far = at[chosen], near[chosen], far[chosen]
        back = np.flatnonzero((near != far) & (not data.directed))
        owners, neighbors = np.append(far, near[back]), np.append(near, far[back])
        keys = np.append(stored[at, 1], stored[at[back], -1])
        order = np.argsort(key(owners, neighbors))
        slots, back_slots = np.empty(len(order), np.int64), np.zeros(len(at), np.int64)
        slots[order] = dense_numbers(owners[order], np.where(keys < 0, -1, keys % SPAN)[order])
        back_slots[back] = slots[len(at) :]
        self._rows = np.full((len(stored), 2 + stored.shape[1]), -1)
        self._rows[at] = np.column_stack(
            [near, far, layout.edge_keys(near, far, slots[: len(at)], back_slots)]
        )
        self.edges = np.flatnonzero((self._rows[:, 2:] != stored).any(axis=1))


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
