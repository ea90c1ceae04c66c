"""Which stored values a batch rewrites. A remote store keeps this for a while, so that a read which batches
overtake can tell whether they concern it. It is stored: "Footprints" in docs/reference/graph-format.md.
"""

from collections.abc import Iterable
from enum import IntEnum
from zlib import crc32

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.graph import columns
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.keys import NONE, distinct

FOOTPRINTS_KEPT = 256
TIMELINE = ""
"""Stands for the order of all entries by their times."""
_FORMAT = 1
_MOST_VERTICES = 4096
"""A part that is rewritten at more vertices than this counts as rewritten everywhere."""
_EVERY_VERTEX = -1


class Part(IntEnum):
    """Of a vertex."""

    NODE = 0
    """Which node it stands for, and so all the other parts."""
    LIST = 1
    TARGETS = 2
    FEATURES = 3
    MEAN = 4
    EXTRAS = 5
    ENTRIES = 6
    """Not of a vertex: see `entry_marks`."""

    @staticmethod
    def of(column: str) -> "Part":
        return {columns.FEATURES: Part.FEATURES, columns.SUMS: Part.MEAN}.get(column, Part.EXTRAS)


def footprint(before: GraphInfo, effects: Effects) -> bytes:
    after, counted = effects.info, effects.degrees[:, 0] // effects.info.relation_count
    arcs = np.concatenate([effects.placed[:, :2], effects.unlinked, effects.recorded]) // after.relation_count
    parts = {
        Part.NODE: [effects.named, np.arange(after.nodes, before.nodes)],
        Part.LIST: [counted, arcs[:, 0]],
        Part.TARGETS: [arcs[:, 1]] * after.directed,
        Part.FEATURES: [],
        Part.MEAN: [counted],
        Part.EXTRAS: [np.array([_EVERY_VERTEX])] * (after.extra_columns != before.extra_columns),
    }
    if before.events:
        old = (
            key
            for key in effects.entries
            if key[0] == "#" or int(key.partition(".")[0]) < before.events.pairs
        )
        parts[Part.ENTRIES] = [entry_marks([*old, *[TIMELINE] * bool(effects.entries)])]
    for name, rows in effects.rows.items():
        parts[Part.of(name)] += [rows.vertices, rows.cleared]
    words = [np.array([_FORMAT, after.version])]
    for part, groups in parts.items():
        vertices = distinct(np.concatenate(groups or [NONE]))
        if part != Part.ENTRIES:
            vertices = vertices[vertices < before.nodes]  # no earlier version has the others
        words.append(_keys(part, vertices if len(vertices) <= _MOST_VERTICES else np.array([_EVERY_VERTEX])))
    return np.concatenate(words).astype("<i8").tobytes()


def entry_marks(keys: Iterable[str]) -> Ints:
    """They stand in for vertices. Two keys that share one cost a read no more than a second try."""
    return np.fromiter((crc32(key.encode()) for key in keys), np.int64)


class Rewritten:
    """The footprints of all batches since one version."""

    def __init__(self) -> None:
        self._keys: set[int] = set()

    def add(self, stored: bytes | None) -> None:
        """None stands for a batch that left none, and so may have rewritten anything."""
        words = np.frombuffer(stored or b"", "<i8").tolist()
        self._keys.update(words[2:] if words[:1] == [_FORMAT] else [8 * _EVERY_VERTEX + Part.NODE])

    def meets(self, part: Part, vertices: Ints) -> bool:
        if not (self._keys and len(vertices)):
            return False
        asked = np.append(vertices, _EVERY_VERTEX)
        return any(not self._keys.isdisjoint(_keys(each, asked).tolist()) for each in {part, Part.NODE})


def _keys(part: Part, vertices: Ints) -> Ints:
    return 8 * vertices.astype(np.int64) + int(part)
