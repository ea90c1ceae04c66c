"""The changes since a generation was written, in memory and in a form that kernels can read.

Nothing is overwritten, so a batch costs what it holds and every earlier handle keeps its version.
"""

from collections import defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Ints, Ints32
from constgnn_storage.graph.columns import FEATURES, SUMS, Column
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.jit import kernel
from constgnn_storage.stores.embedded.cells import Cells
from constgnn_storage.stores.embedded.entries import Entries
from constgnn_storage.stores.embedded.generation import Generation, open_weights
from constgnn_storage.writes import Effects

DEGREE, FEATURE_ROW, SUM_ROW, ID_HASH, ID_NUMBER, VERTEX_OF_ID = range(6)
"""What a cell may say of a vertex. The last is said of an id's number instead. Extra columns count on."""
_PAIR = 1 << 31
_SMALL_BYTES, _MOST_RESERVED_BYTES = 4 << 20, 2 << 30


@kernel
def fact_key(vertex: int, fact: int) -> int:
    return ~(vertex << 20 | fact)


@kernel
def holder_key(vertex: int, slot: int) -> int:
    return vertex << 32 | slot


@kernel
def slot_key(vertex: int, neighbor: int) -> int:
    return vertex << 32 | _PAIR | neighbor


class PatchedColumn(NamedTuple):
    stored: NDArray[Any]
    """The generation's rows."""
    places: Ints32 | None
    """Each vertex's row in `stored`, or -1. None where vertex v has row v."""
    fact: int
    """The cell that overrides them: it holds a row of `changed`, or -1."""
    changed: NDArray[Any]


class Patch(NamedTuple):
    """One version of the overlay."""

    cells: Ints
    horizon: int
    """0 if nothing has changed."""
    marks: Bytes
    """What may have a cell: a byte of facts for each stored vertex, then a bit for each stored slot."""
    columns: dict[str, PatchedColumn]
    value_cells: Ints
    """For each edge with a new record, -2 less their row in `values`."""
    value_horizon: int
    values: Bytes


class Overlay:
    def __init__(self, base: Generation) -> None:
        self.base = base
        self._likely_bytes = min(base.size, _MOST_RESERVED_BYTES)
        """A log is compacted before it outweighs its generation."""
        self.entries = Entries(base.entries) if base.entries else None
        self.ids: list[str] = []
        """Each id that a change has named, at its number."""
        self.id_numbers: dict[str, int] = {}
        self.targets: defaultdict[int, list[int]] = defaultdict(list)
        """In a directed graph, where each vertex has pointed at some time since the generation."""
        self.weights: dict[str, Bytes] = {}
        """The model's file for each index, by its build."""
        self._cells, self._value_cells, self._values = (
            Cells(),
            Cells(),
            _GrowingColumn(base.in_values, None, 0),
        )
        self._marks = np.zeros(len(base.in_offsets) - 1 + len(base.in_items) // 8 + 1, np.uint8)
        self._new_facts, width = count(VERTEX_OF_ID + 1), base.features.shape[1]
        self._columns = {
            Column(FEATURES, "<f4", width): _GrowingColumn(base.features, None, FEATURE_ROW),
            Column(SUMS, "<f8", width): _GrowingColumn(base.sums, base.sum_rows, SUM_ROW),
            **{key: _GrowingColumn(rows, None, next(self._new_facts)) for key, rows in base.extras.items()},
        }

    def patch(self) -> Patch:
        columns = {key.name: column.now for key, column in self._columns.items()}
        values = self._value_cells.array, self._value_cells.horizon, self._values.now.changed
        return Patch(self._cells.array, self._cells.horizon, self._marks, columns, *values)

    def apply(self, effects: Effects) -> None:
        info, known = effects.info, self.weights
        self.weights = {
            index.build: known[index.build] if index.build in known else open_weights(self.base.folder, index)
            for index in info.indexes
        }
        self._columns = {
            key: self._columns.get(key) or self._new_column(key)
            for key in info.columns.values()
            if key.name not in info.index_columns
        }
        named, removed = self._number(effects.ids), self._number(effects.removed_ids)
        facts: list[tuple[int, Ints, Ints]] = [
            (DEGREE, effects.degrees[:, 0], effects.degrees[:, 1]),
            (ID_HASH, effects.named, hash_ids(map(str.encode, effects.ids)).view(np.int64)),
            (ID_NUMBER, effects.named, named),
            (VERTEX_OF_ID, named, effects.named),
            (VERTEX_OF_ID, removed, np.full(len(removed), -1)),
        ]
        for key, column in self._columns.items():
            vertices, values, cleared = effects.rows[key.name]
            facts.append((column.now.fact, vertices, column.append(values, self._likely_bytes)))
            facts.append((column.now.fact, cleared, np.full(len(cleared), -1)))
        subjects, values = (np.concatenate([fact[column] for fact in facts]) for column in (1, 2))
        kinds = np.repeat([fact[0] for fact in facts], [len(fact[1]) for fact in facts])
        arcs = np.concatenate([effects.placed, np.insert(effects.unlinked, 2, -1, axis=1)])
        self._cells.put(*_cells(self.base.in_offsets, self._marks, kinds, subjects, values, arcs))
        if len(recorded := effects.recorded):
            keys = recorded[:, 0] << 32 | _PAIR | recorded[:, 1]
            self._value_cells.put(keys, -2 - self._values.append(effects.records, self._likely_bytes))
        if self.entries and effects.entries:
            self.entries.apply(info.version, effects.entries)
        if effects.info.directed:
            for vertex, neighbor, _ in effects.placed.tolist():
                self.targets[neighbor].append(vertex)

    def _new_column(self, column: Column) -> "_GrowingColumn":
        """It gets a new fact, so nothing shows through of an earlier one of its name."""
        blank = np.frombuffer(b"", column.dtype).reshape(0, column.width)
        return _GrowingColumn(blank, None, next(self._new_facts))

    def _number(self, ids: list[str]) -> Ints:
        for node in ids:
            if node not in self.id_numbers:
                self.id_numbers[node] = len(self.ids)
                self.ids.append(node)
        return np.array([self.id_numbers[node] for node in ids], np.int64)


class _GrowingColumn:
    def __init__(self, stored: NDArray[Any], places: Ints32 | None, fact: int) -> None:
        self.now = PatchedColumn(stored, places, fact, np.empty((0, stored.shape[1]), stored.dtype))
        self._size = 0

    def append(self, rows: NDArray[Any], likely_bytes: int) -> Ints:
        """Returns the rows' places in `now.changed`.

        Growing a large array would stall a batch, so it gets `likely_bytes` at once. Unused pages are free.
        """
        start, self._size, old = self._size, self._size + len(rows), self.now.changed
        if self._size > len(old):
            room = max(
                2 * self._size, len(old) * likely_bytes // old.nbytes if old.nbytes > _SMALL_BYTES else 0
            )
            self.now = self.now._replace(changed=np.empty((room, old.shape[1]), old.dtype))
            self.now.changed[:start] = old[:start]
        self.now.changed[start : self._size] = rows
        return np.arange(start, self._size)


@kernel
def _cells(
    offsets: Ints, marks: Bytes, kinds: Ints, subjects: Ints, facts: Ints, arcs: Ints
) -> tuple[Ints, Ints]:
    """The keys and values of facts, and of rows of (vertex, neighbour, slot or -1). Marks what they cover."""
    nodes, size = len(offsets) - 1, len(kinds)
    keys, values = np.empty(size + 2 * len(arcs), np.int64), np.empty(size + 2 * len(arcs), np.int64)
    for i in range(size):
        keys[i], values[i] = fact_key(subjects[i], kinds[i]), facts[i]
        if kinds[i] < VERTEX_OF_ID and subjects[i] < nodes:
            marks[subjects[i]] |= 1 << kinds[i]
    for i in range(len(arcs)):
        vertex, neighbor, slot = arcs[i, 0], arcs[i, 1], arcs[i, 2]
        keys[size], values[size] = slot_key(vertex, neighbor), slot
        size += 1
        if slot >= 0:
            keys[size], values[size] = holder_key(vertex, slot), neighbor
            size += 1
            if vertex < nodes and slot < offsets[vertex + 1] - offsets[vertex]:
                place = offsets[vertex] + slot
                marks[nodes + (place >> 3)] |= 1 << (place & 7)
    return keys[:size], values[:size]
