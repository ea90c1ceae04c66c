"""What a batch changes, vertex number by vertex number: all that an index needs to follow it.

A node that takes the number of a removed one is simply a change to that number's features and edges.
"""

from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bools, Floats, Ints
from constgnn_storage.graph.columns import FEATURES
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.relations import RELATION, list_degrees, read_traits, traits_of, whole_lists
from constgnn_storage.writes.effects import Effects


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

    @staticmethod
    def of(before: StoredGraph, effects: Effects) -> "Difference":
        info, (featured, features, _) = effects.info, effects.rows[FEATURES]
        arcs, lost = effects.recorded if info.edge_columns else effects.placed[:, :2], effects.unlinked
        new = arcs.max(axis=1) >= before.info.lists
        new[~new] = before.slot(*arcs[~new].T.copy()) < 0
        if info.edge_columns:
            lost = np.concatenate([lost, arcs[~new]])
        else:
            arcs = arcs[new]  # the others only moved to another slot
        lost, order = lost[lost[:, 0] < info.lists], featured.argsort()
        vertices, degrees = effects.list_degrees(before)
        return Difference(
            before,
            info,
            featured[order],
            features[order],
            dict(zip(effects.named.tolist(), effects.ids, strict=True)),
            np.column_stack([vertices, degrees.sum(axis=1)]),
            np.hstack([arcs // info.relation_count, traits_of(info, arcs[:, 0], effects.records)]),
            np.hstack([lost // info.relation_count, read_traits(before, *lost.T.copy())]),
        )

    @property
    def edges(self) -> int:
        """How many are gained or lost. An undirected one counts once, by its end with the lower number."""
        both = self.gained, self.lost
        return sum(
            len(arcs) if self.after.directed else int((arcs[:, 0] <= arcs[:, 1]).sum()) for arcs in both
        )

    def ids(self, vertices: Ints) -> list[str]:
        """After the batch."""
        steady = [vertex for vertex in vertices.tolist() if vertex not in self.names]
        names = self.names | dict(zip(steady, self.before.ids(np.array(steady, np.int64)), strict=True))
        return [names[vertex] for vertex in vertices.tolist()]

    def old_arcs_from(self, vertices: Ints) -> Ints:
        """The edges before the batch whose target still exists, with places in `vertices` as neighbours."""
        places, info = np.flatnonzero(vertices < self.before.info.nodes), self.after
        offsets, targets = self.before.out_lists(lists := info.lists_of(vertices[places]))
        which = np.arange(len(lists)).repeat(np.diff(offsets))[exists := targets < info.lists]
        traits = read_traits(self.before, targets := targets[exists], lists[which])
        return np.column_stack([targets // info.relation_count, places[which // info.relation_count], traits])

    def arcs_into(self, vertices: Ints) -> Ints:
        """The edges after the batch."""
        old = vertices[vertices < self.before.info.nodes]
        offsets, neighbors, traits = whole_lists(self.before, old, list_degrees(self.before, old))
        arcs = np.column_stack([old.repeat(np.diff(offsets)), neighbors, traits])
        return np.concatenate([arcs[self.stay(arcs)], self.gained[np.isin(self.gained[:, 0], vertices)]])

    def stay(self, arcs: Ints) -> Bools:
        """Which of these edges, from before the batch, are not `lost`."""

        def keys(rows: Ints) -> Ints:
            lists = (
                rows[:, 0] * self.after.relation_count + rows[:, 2 + RELATION]
                if self.after.types
                else rows[:, 0]
            )
            return lists << 32 | rows[:, 1]

        return ~np.isin(keys(arcs), keys(self.lost))
