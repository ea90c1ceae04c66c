"""What a write does to the stored values."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.graph.columns import FEATURES, Rows
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.relations import list_degrees


@dataclass(frozen=True)
class Effects:
    """Absolute values, with no key twice. So they may be applied in any order, and any number of times.

    Vertices `info.nodes` to `old_nodes - 1` cease to exist. Their edges are in `unlinked` and their sums are
    cleared; a store may delete the rest of what it holds on them. Edges and degrees are of lists: see
    `GraphInfo.relation_count`.
    """

    info: GraphInfo
    """The graph afterwards: its version, counts, ball and radius limit."""
    old_nodes: int
    named: Ints
    """Vertices that are new or now stand for another node. Each is in `degrees`, and has new features."""
    ids: list[str]
    """The id of each of `named`. It sets both directions: vertex to id, and id to vertex."""
    removed_ids: list[str]
    degrees: Ints
    """Rows of (vertex, degree). Slots at and past the degree hold nothing."""
    placed: Ints
    """Rows of (vertex, neighbour, slot): the edge neighbour -> vertex exists, perhaps newly, in this slot.

    An undirected edge is two such entries, and a self-loop one.
    """
    unlinked: Ints
    """Rows of (vertex, neighbour): the edge neighbour -> vertex is gone."""
    rows: dict[str, Rows]
    """By name, for each of `info.columns`. A column that `info` has lost is deleted."""
    recorded: Ints
    """Rows of (vertex, neighbour): with `info.edge_columns`, each new, renumbered or changed edge."""
    records: Bytes
    """The whole record of each."""
    linked: Ints | None = None
    """Those of `placed` that did not exist, as rising keys. It spares an index a read, and is not stored."""
    entries: Mapping[str, bytes | None] = field(default_factory=dict)
    """See `graph/events.py`. None deletes one. Every pair whose events change is `recorded` or `unlinked`."""
    expired: Sequence[float] = ()
    """The times of the events that have left the window. They are not stored."""

    def fingerprint(self) -> bytes:
        """Of what changes in the nodes and edges. The planner gives a batch the same one on every store."""
        featured, features, _ = self.rows[FEATURES]
        arrays = self.named, self.placed, self.unlinked, featured, features, self.recorded, self.records
        hashed = blake2b(json.dumps([self.ids, self.removed_ids, *map(len, arrays)]).encode())
        for array in arrays:
            hashed.update(array.tobytes())
        hashed.update(b"".join(self.entries[key] or b"" for key in sorted(self.entries)))
        return hashed.digest()

    def list_degrees(self, before: Graph) -> tuple[Ints, Ints]:
        """The vertices that are in `degrees`, and the new degree of every list of each."""
        owners, relations = np.divmod(self.degrees[:, 0], self.info.relation_count)
        if self.info.relation_count == 1:
            return owners, self.degrees[:, 1:]
        vertices, places = np.unique(owners, return_inverse=True)
        degrees, old = (
            np.zeros((len(vertices), self.info.relation_count), np.int64),
            vertices < self.old_nodes,
        )
        degrees[old] = list_degrees(before, vertices[old])
        degrees[places, relations] = self.degrees[:, 1]
        return vertices, degrees

    @staticmethod
    def after(info: GraphInfo) -> "Effects":
        """The effects that raise the version and change nothing else."""
        return Effects.none(replace(info, version=info.version + 1))

    @staticmethod
    def none(info: GraphInfo) -> "Effects":
        none = np.empty(0, np.int64)
        return Effects(
            info=info,
            old_nodes=info.nodes,
            named=none,
            ids=[],
            removed_ids=[],
            degrees=none.reshape(0, 2),
            placed=none.reshape(0, 3),
            unlinked=none.reshape(0, 2),
            rows={name: Rows(none, column.unpack([])) for name, column in info.columns.items()},
            recorded=none.reshape(0, 2),
            records=info.edge_columns.blank(0),
        )
