"""The oracles of one version of an embedded graph."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Floats, Ints, Words
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, RowHistory, StoredGraph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.embedded import id_table, kernels
from constgnn_storage.stores.embedded.index_folder import IndexFolder
from constgnn_storage.stores.embedded.overlay import (
    FEATURE_ROW,
    ID_HASH,
    ID_NUMBER,
    VERTEX_OF_ID,
    Overlay,
)
from constgnn_storage.stores.embedded.pins import Pin
from constgnn_storage.stores.embedded.targets import targets

_NO_NUMBER = 1 << 40


class EmbeddedGraph(StoredGraph):
    block_bytes = 1 << 20

    def __init__(self, info: GraphInfo, overlay: Overlay, files: IndexFolder, pin: Pin | None = None) -> None:
        """It sees what the overlay holds now, and nothing that is added later.

        `pin` makes the writer keep this version's rows in `files`.
        """
        self.info, self.pin, self.files, self._indexed = info, pin, files, files.columns
        self._overlay, self._weights = overlay, overlay.weights
        base, patch = self._base, self._patch = overlay.base, overlay.patch()
        lists, changes = (base.in_offsets, base.in_items), (patch.cells, patch.horizon, patch.marks)
        self._new_features, new_sums = patch.columns[FEATURES].changed, patch.columns[SUMS].changed
        stored = *lists, base.id_hashes, base.features, base.sum_rows, base.sums, info.hub_degree
        self._degree = partial(kernels.degree, base.in_offsets, *changes)
        self._neighbor = partial(kernels.neighbor, *(lists + changes))
        self._slot = partial(kernels.slot, *lists, base.in_order, patch.cells, patch.horizon)
        self._draw = partial(kernels.draw, base.in_offsets, base.in_items, base.id_hashes, *changes)
        self._gather = partial(kernels.gather, *(stored + changes), self._new_features, new_sums)
        self._patched = partial(kernels.patched, patch.cells, patch.horizon)
        ids = base.id_places, base.id_offsets, base.id_text
        self._find = partial(id_table.find, *ids, patch.marks, 1 << ID_NUMBER, info.nodes)

    def unpinned(self) -> Self:
        (other := copy(self)).pin = None
        return other

    @property
    def same_features(self) -> Path | None:
        """Its generation's folder, if no batch since has changed the features."""
        changed = len(self._new_features) or len(self._base.features) != self.info.nodes
        return None if changed else self._base.folder

    def find(self, ids: Sequence[str]) -> Ints:
        found = np.empty(len(ids), np.int64)
        if not self._find(*id_table.joined(ids), found):
            places, numbers = np.flatnonzero(found < 0), self._overlay.id_numbers
            found[places] = -2 - found[places]
            subjects = np.array([numbers.get(ids[place], _NO_NUMBER) for place in places.tolist()])
            which, vertices = self._patched(VERTEX_OF_ID, subjects)
            found[places[which]] = vertices
        return found

    def ids(self, vertices: Ints) -> list[str]:
        offsets, text = self._base.id_offsets, self._base.id_text.data
        starts, ends = (offsets.take(places, mode="clip").tolist() for places in (vertices, vertices + 1))
        ids = [str(text[start:end], "utf-8") for start, end in zip(starts, ends, strict=True)]
        for position, number in zip(*self._patched(ID_NUMBER, vertices), strict=True):
            ids[position] = self._overlay.ids[number]
        return ids

    def id_array(self, vertices: Ints) -> pa.LargeStringArray:
        """Only changed ids pass through Python, so that a compaction seldom holds the GIL."""
        offsets, text = self._base.id_offsets, self._base.id_text
        stored = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        which, numbers = self._patched(ID_NUMBER, vertices)
        changed = pa.array([self._overlay.ids[number] for number in numbers.tolist()], pa.large_string())
        kept, order = np.delete(np.arange(len(vertices)), which), np.empty(len(vertices), np.int64)
        order[np.concatenate([kept, which])] = np.arange(len(vertices))
        return pa.concat_arrays([stored.take(vertices[kept]), changed]).take(order)

    def id_hashes(self, vertices: Ints) -> Words:
        hashes, (which, new) = _take(self._base.id_hashes, vertices), self._patched(ID_HASH, vertices)
        hashes[which] = new.view(np.uint64)
        return hashes

    def degree(self, vertices: Ints) -> Ints:
        return self._degree(vertices)

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        return self._neighbor(vertices, slots)

    def slot(self, vertices: Ints, neighbors: Ints) -> Ints:
        return self._slot(vertices, neighbors)

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        base, patch = self._base, self._patch
        lists = base.in_offsets, base.in_items, base.in_order
        found = kernels.slot(*lists, patch.value_cells, patch.value_horizon, vertices, neighbors)
        values = _take(base.in_values, base.in_offsets.take(vertices, mode="clip") + found)
        values[found == -1], values[found < -1] = 0xFF, patch.values[-2 - found[found < -1]]
        return values

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        assert self._overlay.entries
        return self._overlay.entries.read(self.info.version, keys)

    def due(self, after: float, until: float) -> list[str]:
        assert self._overlay.entries
        return self._overlay.entries.due(self.info.version, after, until)

    def feature(self, vertices: Ints) -> Floats:
        features = _take(self._base.features, vertices)
        if len(self._new_features):
            which, rows = self._patched(FEATURE_ROW, vertices)
            features[which] = self._new_features[rows]
        return features

    def rows(self, column: str, vertices: Ints) -> NDArray[Any]:
        if column in self._indexed:
            return self.index(column, vertices)
        stored, places, fact, changed = self._patch.columns[column]
        at = vertices if places is None else _take(places, vertices)
        values, blank = _take(stored, at), (at < 0) | (vertices >= len(stored if places is None else places))
        which, new = self._patched(fact, vertices)
        values[which], blank[which] = _take(changed, new), new < 0
        values[blank] = self.info.columns[column].unpack([None])
        return values

    def index(self, column: str, vertices: Ints) -> Bytes:
        return self._indexed[column].read(vertices, self.info)

    def lookup(self, column: str, ids: Sequence[str]) -> Bytes:
        return self._indexed[column].read(self.find(ids), self.info)

    def row_history(self, column: str) -> RowHistory:
        return self._indexed[column]

    def weights(self, index: Index) -> bytes:
        return bytes(self._weights[index.build])

    def neighbor_mean(self, vertices: Ints) -> Floats:
        if ((degrees := self.degree(vertices)) <= self.info.hub_degree).any():
            raise ValueError("no neighbour mean is kept at or below the graph's degree threshold")
        return np.asarray(self.rows(SUMS, vertices) / degrees[:, None], np.float32)

    def targets(self, vertices: Ints) -> tuple[Ints, Ints]:
        return targets(
            self._base.out_offsets, self._base.out_items, self._overlay.targets, self._patch, vertices
        )

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        return self._draw(*reads) if self.info.relation_count == 1 else super().draw(reads)

    def gather(self, reads: Reads) -> Floats:
        return self._gather(*reads)


def _take(stored: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """A row that is not stored gives any value. The patch has the real one."""
    if not len(stored):
        return np.zeros((len(rows), *stored.shape[1:]), stored.dtype)
    return stored.take(rows, axis=0, mode="clip")
