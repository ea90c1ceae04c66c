"""What a batch changes, vertex number by vertex number: all that an index needs to follow it.

A node that takes the number of a removed one is simply a change to that number's features and edges.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bools, Floats, Ints
from constgnn_storage.graph.columns import FEATURES
from constgnn_storage.graph.events import slot_keys
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.relations import (
    PAIR,
    RELATION,
    list_degrees,
    read_entries,
    read_traits,
    traits_of,
    whole_lists,
)
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.keys import among, packed


class Difference(NamedTuple):
    before: StoredGraph
    after: GraphInfo
    featured: Ints
    """Vertices with new features, rising. All that are new, or now stand for another node, are among them."""
    features: Floats
    names: dict[int, str]
    """The ids of those last."""
    degrees: Ints
    """Rows of (vertex, new degree), over all relations."""
    gained: Ints
    """Rows of a vertex, a neighbour and the edge's traits. An edge with a new record is lost and gained."""
    lost: Ints
    """The same. The neighbour may have ceased to exist, and the vertex has not."""
    entries: Mapping[str, bytes | None]
    """Those that the batch changes. A `gained` edge has the complement of its pair's number, for `events`."""

    @staticmethod
    def of(before: StoredGraph, effects: Effects) -> "Difference":
        info, (featured, features, _) = effects.info, effects.rows[FEATURES]
        arcs, lost = effects.recorded if info.edge_columns else effects.placed[:, :2], effects.unlinked
        if effects.linked is not None:
            new = among(packed(arcs[:, 0], arcs[:, 1]), effects.linked)
        else:
            new = np.maximum(arcs[:, 0], arcs[:, 1]) >= before.info.lists
            new[~new] = before.slot(arcs[:, 0][~new], arcs[:, 1][~new]) < 0
        if info.edge_columns:
            lost = np.concatenate([lost, arcs[~new]])
        else:
            arcs = arcs.compress(new, axis=0)  # the others only moved to another slot
        lost, order = lost.compress(lost[:, 0] < info.lists, axis=0), featured.argsort()
        vertices, degrees = effects.list_degrees(before)
        traits = traits_of(info, arcs[:, 0], effects.records)
        traits[:, PAIR:] = ~traits[:, PAIR:]
        return Difference(
            before,
            info,
            featured[order],
            features[order],
            dict(zip(effects.named.tolist(), effects.ids, strict=True)),
            np.column_stack([vertices, degrees.sum(axis=1)]),
            np.hstack([arcs // info.relation_count, traits]),
            np.hstack([lost // info.relation_count, read_traits(before, *lost.T.copy())]),
            effects.entries,
        )

    @property
    def edges(self) -> int:
        """How many are gained or lost. An undirected one counts once, by its end with the lower number."""
        both = self.gained, self.lost
        return sum(
            len(arcs) if self.after.directed else int((arcs[:, 0] <= arcs[:, 1]).sum()) for arcs in both
        )

    def events(self, pairs: Ints, slots: Ints) -> list[bytes]:
        """As they were before the batch, or for a pair's complement as they are after it."""
        keys = slot_keys(np.maximum(pairs, ~pairs), slots)
        new = [later and self.entries.get(key) for key, later in zip(keys, (pairs < 0).tolist(), strict=True)]
        old = iter(
            read_entries(self.before, [key for key, value in zip(keys, new, strict=True) if not value])
        )
        return [value or next(old) for value in new]

    def ids(self, vertices: Ints) -> list[str]:
        """After the batch."""
        steady = [vertex for vertex in vertices.tolist() if vertex not in self.names]
        names = self.names | dict(zip(steady, self.before.ids(np.array(steady, np.int64)), strict=True))
        return [names[vertex] for vertex in vertices.tolist()]

    def old_arcs_from(self, vertices: Ints) -> tuple[Ints, Ints, Ints]:
        """Of the edges that the batch leaves alone: targets, sources' places in `vertices`, and traits."""
        places, info = np.flatnonzero(vertices < self.before.info.nodes), self.after
        offsets, lists = self.before.out_lists(sources := info.lists_of(vertices[places]))
        counts = offsets[1:] - offsets[:-1]
        places = places.repeat(info.relation_count).repeat(counts)
        sources = sources.repeat(counts) if info.edge_columns else places
        if info.nodes < self.before.info.nodes:
            exists = lists < info.lists
            lists, sources, places = lists[exists], sources[exists], places[exists]
        targets = lists // info.relation_count if info.relation_count > 1 else lists
        traits = read_traits(self.before, lists, sources)
        if len(self.lost):
            kept = self._stay(targets, vertices[places], traits)
            return targets[kept], places[kept], traits[kept]
        return targets, places, traits

    def arcs_into(self, vertices: Ints) -> Ints:
        """The edges after the batch."""
        old = vertices[vertices < self.before.info.nodes]
        offsets, neighbors, traits = whole_lists(self.before, old, list_degrees(self.before, old))
        arcs = np.column_stack([old.repeat(np.diff(offsets)), neighbors, traits])
        if len(self.lost):
            arcs = arcs.compress(self._stay(arcs[:, 0], neighbors, traits), axis=0)
        return np.concatenate(
            [arcs, self.gained.compress(among(self.gained[:, 0], np.sort(vertices)), axis=0)]
        )

    def _stay(self, targets: Ints, sources: Ints, traits: Ints) -> Bools:
        """Which of these edges, from before the batch, are not `lost`."""

        def keys(targets: Ints, sources: Ints, traits: Ints) -> Ints:
            each = self.after.relation_count
            return packed(targets * each + traits[:, RELATION] if each > 1 else targets, sources)

        lost = keys(self.lost[:, 0], self.lost[:, 1], self.lost[:, 2:])
        suspect = np.flatnonzero(np.isin(targets, self.lost[:, 0]))
        kept = np.ones(len(targets), bool)
        kept[suspect] = ~among(keys(targets[suspect], sources[suspect], traits[suspect]), np.sort(lost))
        return kept
