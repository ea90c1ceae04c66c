"""One generation: a folder of `.npy` arrays, each written once and then memory-mapped."""

import mmap
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints, Ints32, Words
from constgnn_storage.durable import sync_folder, synced
from constgnn_storage.forks import PerProcess
from constgnn_storage.graph.columns import FEATURES, SUMS, Column
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph, block_rows
from constgnn_storage.graph.snapshot import (
    Snapshot,
    ranges,
    read_all_entries,
    read_column,
    read_ids,
    read_lists,
    read_records,
)
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.jit import kernel
from constgnn_storage.stores.embedded import entries, id_table
from constgnn_storage.stores.indexing import Built

_FILES = (
    *("id_offsets", "id_text", "id_hashes", "in_offsets", "in_items", "in_order"),
    *("out_offsets", "out_items", "features", "sum_rows", "sums"),
)
_IDS_AT_ONCE = 1 << 12  # few, so that a load never keeps the GIL from readers for long
_SHORT_LIST = 256
_UNSYNCED_BYTES = 32 << 20
"""A batch's own sync may have to wait for this much."""
_PARSING = PerProcess(threading.Lock)
"""numpy reads a header with `ast`, which some releases of Python 3.11 cannot run in two threads at once."""


class Generation(NamedTuple):
    """The arrays of `_FILES` come first, in that order. docs/reference/graph-format.md describes them."""

    id_offsets: Ints
    id_text: Bytes
    id_hashes: Words
    in_offsets: Ints
    in_items: Ints32
    in_order: Ints32
    out_offsets: Ints
    out_items: Ints32
    features: Floats
    sum_rows: Ints32
    sums: Doubles
    id_places: Ints32
    folder: Path
    extras: dict[Column, NDArray[Any]]
    """All but those of indexes, which have files of their own."""
    in_values: Bytes
    """The edges' records. Empty in a graph without edge columns."""
    entries: list[NDArray[Any]]
    """The arrays of `entries.FILES`, in a graph with events."""

    @property
    def size(self) -> int:
        """About its bytes."""
        arrays = [
            *(getattr(self, name) for name in _FILES),
            *self.extras.values(),
            self.in_values,
            self.id_places,
            *self.entries,
        ]
        return sum(array.nbytes for array in arrays)


def open_generation(folder: Path, info: GraphInfo) -> Generation:
    """An undirected graph stores no out-lists: they are its in-lists."""
    arrays = [_map(folder, name if info.directed else name.replace("out_", "in_")) for name in _FILES]
    extras = {key: _map(folder, name) for key, name in _files_of_columns(info).items() if name != FEATURES}
    values = _map(folder, "in_values").view(np.uint8) if info.edge_columns else info.edge_columns.blank(0)
    if (folder / "id_table.npy").exists():  # formats 1 and 2 placed ids by another hash
        (places := id_table.build(*arrays[:2])).flags.writeable = False
    else:
        places = _map(folder, "id_places")
    events = [_map(folder, name) for name in entries.FILES if info.events]
    return Generation._make([*arrays, places, folder, extras, values, events])


def open_weights(folder: Path, index: Index) -> Bytes:
    """Empty if it has since been dropped."""
    with suppress(FileNotFoundError):
        return _map(folder, f"weights-{index.build}")
    return np.empty(0, np.uint8)


def is_whole(folder: Path, info: GraphInfo) -> bool:
    """False once it has been deleted, or one of its indexes has."""
    try:
        for name in (FEATURES, *(f"weights-{index.build}" for index in info.indexes)):
            (folder / f"{name}.npy").stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def add_weights(folder: Path, built: Built) -> None:
    _write_weights(folder, {built.index: built.weights})
    sync_folder(folder)


def sweep_indexes(folder: Path, info: GraphInfo) -> None:
    """Delete the files of indexes that were dropped, or never published. Earlier releases kept rows here."""
    for path in (*folder.glob("column-index_*"), *folder.glob("weights-*")):
        if not any(index.build in path.name for index in info.indexes):
            path.unlink()


def blocks_of(rows: NDArray[Any], stage: str, progress: Progress) -> Iterator[NDArray[Any]]:
    spans = ranges(len(rows), stage, progress, 8 * block_rows(rows.shape[1]))
    return (rows[span[0] : span[-1] + 1] for span in spans)


def write_generation(folder: Path, snapshot: Snapshot, progress: Progress) -> None:
    """When this returns, the folder and every array in it are on disk."""
    folder.mkdir()
    for column, name in _files_of_columns(snapshot.info).items():
        rows = snapshot.features if column.name == FEATURES else snapshot.extras[column.name]
        blocks = blocks_of(rows, "Storing features" if column.name == FEATURES else "Storing rows", progress)
        _write_blocks(folder, name, rows.dtype, rows.shape, blocks)
    _write_rest(folder, snapshot, None, snapshot.sums(progress), progress)


def write_compacted(
    folder: Path, graph: StoredGraph, same_features: Path | None, progress: Progress, *, sums_afresh: bool
) -> None:
    """The same for a stored graph. `same_features` is a generation whose file of features can be shared.

    Adding up the neighbour sums afresh takes longer than all the rest.
    """
    folder.mkdir()
    if same_features:
        with suppress(OSError):  # not every file system has hard links
            (folder / f"{FEATURES}.npy").hardlink_to(same_features / f"{FEATURES}.npy")
    for column, name in _files_of_columns(info := graph.info).items():
        if not (folder / f"{name}.npy").exists():
            shape = info.nodes, column.width
            _write_blocks(folder, name, column.dtype, shape, read_column(graph, column, progress))
    ids, lists = read_ids(graph, progress), read_lists(graph, progress)
    weights = {index: graph.weights(index) for index in info.indexes}
    records = read_records(graph, lists, progress)
    events = read_all_entries(graph, records, progress)
    snapshot = Snapshot(info, ids, lists, _map(folder, FEATURES), {}, weights, records, (), events).sound()
    hubs, step = snapshot.summed(), block_rows(2 * info.width, graph.block_bytes)
    kept = (graph.rows(SUMS, hubs[part]) for part in ranges(len(hubs), "Reading sums", progress, step))
    hashes = graph.id_hashes(np.arange(info.nodes))
    _write_rest(folder, snapshot, hashes, snapshot.sums(progress) if sums_afresh else kept, progress)


def _files_of_columns(info: GraphInfo) -> dict[Column, str]:
    extras = {column: f"column-{column.name}" for column in info.without(info.indexes).extra_columns}
    return {info.columns[FEATURES]: FEATURES, **extras}


def _write_rest(
    folder: Path, snapshot: Snapshot, hashes: Words | None, sums: Iterable[Doubles], progress: Progress
) -> None:
    info, incoming = snapshot.info, snapshot.incoming
    _write_weights(folder, snapshot.weights)
    _write_ids(folder, snapshot.ids, hashes, progress)
    _write(folder, "in_offsets", incoming.offsets)
    _write(folder, "in_items", incoming.items)
    _write(folder, "in_order", _slots_by_neighbor(*incoming))
    if snapshot.records is not None:
        _write(folder, "in_values", snapshot.records)
    if snapshot.entries is not None:
        entries.entry_files(snapshot.entries, partial(_written, folder))
    if info.directed:
        outgoing = snapshot.outgoing()
        _write(folder, "out_offsets", outgoing.offsets)
        _write(folder, "out_items", outgoing.items)
    summed, sum_rows = snapshot.summed(), np.full(info.nodes, -1, np.int32)
    sum_rows[summed] = np.arange(len(summed))
    _write(folder, "sum_rows", sum_rows)
    _write_blocks(folder, "sums", np.float64, (len(summed), info.width), sums)
    sync_folder(folder)
    sync_folder(folder.parent)


def _write_weights(folder: Path, weights: Mapping[Index, bytes]) -> None:
    for index, content in weights.items():
        _write(folder, f"weights-{index.build}", np.frombuffer(content, np.uint8))


def _write_ids(folder: Path, ids: pa.LargeStringArray, hashes: Words | None, progress: Progress) -> None:
    ids = ids.cast("large_binary")
    if hashes is None:
        hashes = np.empty(len(ids), np.uint64)
        for vertices in ranges(len(ids), "Indexing ids", progress, _IDS_AT_ONCE):
            hashes[vertices] = hash_ids(ids.slice(vertices[0], len(vertices)).to_pylist())
    _write(folder, "id_hashes", hashes)
    stored = map(partial(_written, folder), ("id_offsets", "id_text"), entries.end_to_end(ids))
    _write(folder, "id_places", id_table.build(*stored))


def _written(folder: Path, name: str, array: NDArray[Any]) -> NDArray[Any]:
    _write(folder, name, array)
    return _map(folder, name)


def _slots_by_neighbor(offsets: Ints, items: Ints32) -> Ints32:
    """A list is a few rising runs, of which both sorts take advantage."""
    out = _sort_short_lists(offsets, items)
    for vertex in np.flatnonzero(np.diff(offsets) > _SHORT_LIST).tolist():
        span = slice(offsets[vertex], offsets[vertex + 1])
        out[span] = items[span].argsort(kind="stable")
    return out


@kernel
def _sort_short_lists(offsets: Ints, items: Ints32) -> Ints32:
    out = np.empty(len(items), np.int32)
    for vertex in range(len(offsets) - 1):
        start, end = offsets[vertex], offsets[vertex + 1]
        for place in range(start, end if end - start <= _SHORT_LIST else start):
            at = place
            while at > start and items[start + out[at - 1]] > items[place]:
                out[at], at = out[at - 1], at - 1
            out[at] = place - start
    return out


def _write(folder: Path, name: str, array: NDArray[Any]) -> None:
    _write_blocks(folder, name, array.dtype, array.shape, [array])


def _write_blocks(
    folder: Path, name: str, dtype: DTypeLike, shape: tuple[int, ...], blocks: Iterable[NDArray[Any]]
) -> None:
    """Plain writes, not a writable map: on a full disk they raise, where a map would kill the process."""
    with synced(folder / f"{name}.npy") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.flush()  # making a block calls the caller's `progress`, and a child forked there would flush too
        synced_to = 0
        for block in blocks:
            content = block.reshape(-1).view(np.uint8)
            for start in range(0, len(content), _UNSYNCED_BYTES):
                file.write(content[start : start + _UNSYNCED_BYTES].data)
                file.flush()
                if file.tell() - synced_to >= _UNSYNCED_BYTES:
                    os.fsync(file.fileno())
                    synced_to = file.tell()


def _map(folder: Path, name: str) -> NDArray[Any]:
    """Scattered reads want huge pages while a file fits in memory, and no read-ahead if it does not."""
    with _PARSING.value:
        mapped = np.load(folder / f"{name}.npy", mmap_mode="r")
    fits = mapped.nbytes < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE / 4
    with suppress(OSError):  # advice only, and not every kernel takes it
        mapped.base.madvise(getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL) if fits else mmap.MADV_RANDOM)
    return np.asarray(mapped)
