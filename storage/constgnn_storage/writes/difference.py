"""What a batch changes, vertex number by vertex number: all that an index needs to follow it.

A node that takes the number of a removed one is simply a change to that number's features and edges.
"""

from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.graph.columns import FEATURES
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.writes.effects import Effects


class Difference(NamedTuple):
    before: StoredGraph
    after: GraphInfo
    featured: Ints
    """Vertices with new features, rising. All that are new, or now stand for another node, are among them."""
    features: Floats
    degrees: Ints
    """Rows of (vertex, new degree)."""
    gained: Ints
    """Rows of (vertex, neighbour)."""
    lost: Ints
    """The same. The neighbour may have ceased to exist, and the vertex has not."""

    @staticmethod
    def of(before: StoredGraph, effects: Effects) -> "Difference":
        arcs, (featured, features, _) = effects.placed[:, :2], effects.rows[FEATURES]
        new = arcs.max(axis=1) >= before.info.nodes
        new[~new] = before.slot(*arcs[~new].T.copy()) < 0  # the others only moved to another slot
        lost, order = effects.unlinked[effects.unlinked[:, 0] < effects.info.nodes], featured.argsort()
        return Difference(
            before, effects.info, featured[order], features[order], effects.degrees, arcs[new], lost
        )

    def old_arcs_from(self, vertices: Ints) -> Ints:
        """Rows of (target, place in `vertices`), for the edges before the batch whose target still exists."""
        places = np.flatnonzero(vertices < self.before.info.nodes)
        offsets, targets = self.before.out_lists(vertices[places])
        return np.column_stack([targets, places.repeat(np.diff(offsets))])[targets < self.after.nodes]

    def arcs_into(self, vertices: Ints) -> Ints:
        """Rows of (vertex, neighbour), for the edges after the batch."""
        old = vertices[vertices < self.before.info.nodes]
        offsets, neighbors = self.before.in_lists(old)
        arcs = np.column_stack([old.repeat(np.diff(offsets)), neighbors])
        kept = ~np.isin(arcs[:, 0] << 32 | arcs[:, 1], self.lost[:, 0] << 32 | self.lost[:, 1])
        return np.concatenate([arcs[kept], self.gained[np.isin(self.gained[:, 0], vertices)]])
