"""One immutable generation: a folder of `.npy` arrays, written once and then memory-mapped."""

import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints, Ints32, Words
from constgnn_storage.data import GraphData, Progress
from constgnn_storage.durable import sync_folder, synced
from constgnn_storage.embedded import id_table
from constgnn_storage.features import checked_blocks, enclosing_ball, neighbor_sums
from constgnn_storage.graph import Ball
from constgnn_storage.jit import kernel
from constgnn_storage.lists import Edges
from constgnn_storage.reads import WHOLE
from constgnn_storage.streams import hash_ids

_IDS_AT_ONCE = 1 << 16


class Generation(NamedTuple):
    """Each field is the file of that name. docs/formats.md describes them."""

    id_offsets: Ints
    id_text: Bytes
    id_hashes: Words
    id_table: Ints32
    in_offsets: Ints
    in_items: Ints32
    in_order: Ints32
    out_offsets: Ints
    out_items: Ints32
    features: Floats
    sum_rows: Ints32
    sums: Doubles


def open_generation(folder: Path, directed: bool) -> Generation:
    """An undirected graph stores no out-lists: they are its in-lists."""
    names = [name if directed else name.replace("out_", "in_") for name in Generation._fields]
    return Generation(*(_map(folder, name) for name in names))


def write_generation(
    folder: Path, data: GraphData, edges: Edges, mean_threshold: int | None, progress: Progress
) -> Ball:
    """Write every array to disk, and return the ball that holds the features."""
    folder.mkdir()
    _write_blocks(folder, "features", np.float32, data.features.shape, checked_blocks(data, progress))
    features = _map(folder, "features")

    _write_ids(folder, data, progress)
    _write(folder, "in_offsets", edges.incoming.offsets)
    _write(folder, "in_items", edges.incoming.items)
    _write(folder, "in_order", _slot_numbers(edges.incoming.offsets))
    if data.directed:
        _write(folder, "out_offsets", edges.outgoing.offsets)
        _write(folder, "out_items", edges.outgoing.items)

    busy = np.flatnonzero(
        np.diff(edges.incoming.offsets) > (WHOLE if mean_threshold is None else mean_threshold)
    )
    sum_rows = np.full(len(data.ids), -1, np.int32)
    sum_rows[busy] = np.arange(len(busy))
    _write(folder, "sum_rows", sum_rows)
    sums = neighbor_sums(features, edges.incoming, busy, progress)
    _write_blocks(folder, "sums", np.float64, (len(busy), features.shape[1]), sums)
    sync_folder(folder)
    return enclosing_ball(features)


def _write_ids(folder: Path, data: GraphData, progress: Progress) -> None:
    nodes = len(data.ids)
    hashes, offsets, text = np.empty(nodes, np.uint64), np.zeros(nodes + 1, np.int64), bytearray()
    for start in range(0, nodes, _IDS_AT_ONCE):
        ids = data.ids[start : start + _IDS_AT_ONCE].cast("large_binary").to_pylist()
        hashes[start : start + len(ids)] = hash_ids(ids)
        offsets[start + 1 : start + 1 + len(ids)] = list(map(len, ids))
        text += b"".join(ids)
        progress("Indexing ids", start + len(ids), nodes)
    _write(folder, "id_offsets", np.cumsum(offsets))
    _write(folder, "id_text", np.frombuffer(text, np.uint8))
    _write(folder, "id_hashes", hashes)
    _write(folder, "id_table", id_table.build(hashes))


@kernel
def _slot_numbers(offsets: Ints) -> Ints32:
    """Freshly built lists are sorted, so their slots are already in neighbour order."""
    out = np.empty(offsets[-1], np.int32)
    for vertex in range(len(offsets) - 1):
        for slot in range(offsets[vertex + 1] - offsets[vertex]):
            out[offsets[vertex] + slot] = slot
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
        for block in blocks:
            file.write(block.data)


def _map(folder: Path, name: str) -> NDArray[Any]:
    """Scattered reads want huge pages while a file fits in memory, and no read-ahead if it does not."""
    mapped = np.load(folder / f"{name}.npy", mmap_mode="r")
    fits = mapped.nbytes < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE / 4
    with suppress(OSError):  # advice only, and not every kernel takes it
        mapped.base.madvise(getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL) if fits else mmap.MADV_RANDOM)
    return np.asarray(mapped)
