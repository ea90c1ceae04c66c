"""The rows of a graph's indexes. They are derived, so they are neither logged nor synced with a batch.

A batch changes them before it enters the log. So every logged version has its rows, for as long as the
machine keeps its pages. A token tells that it has, and otherwise a checksum decides.
"""

import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from hashlib import blake2b
from pathlib import Path

from constgnn_storage.arrays import Bytes
from constgnn_storage.durable import sync_folder
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.stores.embedded.generation import blocks_of
from constgnn_storage.stores.embedded.index_column import IndexColumn
from constgnn_storage.stores.embedded.pins import Pin, pinned
from constgnn_storage.writes import Effects

_WITNESS, _READERS = "witness", "readers"


class Unsettled(Exception):
    """Only the holder of the write lock can tell whether an index's files are whole."""


def lineage(generation: str) -> str:
    """The part of a generation's name that a compaction keeps."""
    return generation.split("-")[1]


class IndexFolder:
    """One process's view of the folder that a load and all its compactions share."""

    def __init__(self, graph_folder: Path, generation: str) -> None:
        self.lineage = lineage(generation)
        self.path = graph_folder / f"indexes-{self.lineage}"
        self.columns: dict[str, IndexColumn] = {}
        """Those of the version last shown. The dictionary is replaced, and never changed."""
        self._readers = self.path / _READERS

    def pin(self, first: int, last: int) -> Pin:
        return Pin(self._readers, first, last)

    def show(self, info: GraphInfo, *, locked: bool) -> GraphInfo:
        """Open this version's columns. In the result, an index that cannot be trusted is outdated."""
        found = {index: self._open(index, info, locked) for index in info.indexes if not index.outdated}
        self.columns = {name: column for columns in found.values() for name, column in columns.items()}
        lost = [index for index, columns in found.items() if not columns]
        return info.outdating(lost) if lost else info

    def write(self, before: GraphInfo, effects: Effects) -> Effects:
        """Returns what is left for the log."""
        if not (names := effects.info.index_columns):
            return effects
        pins = pinned(self._readers, before.version)
        for name in names & self.columns.keys():
            self.columns[name].write(before, effects.info, effects.rows[name], pins)
        rows = {name: Rows(*(part[:0].copy() for part in effects.rows[name])) for name in names}
        return replace(effects, rows=effects.rows | rows)

    def add(self, snapshot: Snapshot, progress: Progress) -> None:
        """Store the columns of all its indexes."""
        for name in snapshot.info.index_columns:
            rows = snapshot.extras[name]
            self.keep(name, blocks_of(rows, "Storing rows", progress), (len(rows), rows.shape[1]))
        self.sync()

    def keep(self, name: str, blocks: Iterable[Bytes], shape: tuple[int, int]) -> Bytes:
        """Add a column of a new index."""
        self._readers.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (self.path / _WITNESS).touch(exist_ok=False)
        self.columns = self.columns | {name: IndexColumn.create(self.path, name, blocks, shape)}
        threading.Thread(target=_sync_early, args=[self.columns[name]], name="constgnn-sync").start()
        return self.columns[name].as_built()

    def vouch(self, info: GraphInfo) -> None:
        """The columns that were added here are true of this version."""
        for column in self.columns.values():
            column.vouch(info, self._token(column))

    def shrink(self, info: GraphInfo) -> None:
        if self.columns and pinned(self._readers, info.version)[0, 0] >= info.version:
            for column in self.columns.values():
                column.shrink()

    def erase(self) -> None:
        for column in self.columns.values():
            column.erase()

    def sync(self) -> None:
        for column in self.columns.values():
            column.sync()
        for folder in (self.path, self.path.parent) if self.columns else ():
            sync_folder(folder)

    def sweep(self, info: GraphInfo) -> None:
        """Delete the files of indexes that were dropped, outdated or never published."""
        kept = info.index_columns
        for path in self.path.glob("index_*"):
            if path.stem not in kept:
                path.unlink()
        if not kept:
            shutil.rmtree(self.path, ignore_errors=True)

    def _open(self, index: Index, info: GraphInfo, locked: bool) -> dict[str, IndexColumn]:
        """All its columns, or none."""
        found = {}
        for name in index.columns:
            try:
                known = self.columns.get(name)
                found[name] = column = known or IndexColumn(self.path, name, info.columns[name].width)
                if locked:
                    if not column.settle(info, self._token(column)):
                        return {}
                elif not (known or column.holds(info, self._token(column))):
                    if column.writable:
                        raise Unsettled
                    return {}
            except FileNotFoundError:
                return {}
        return found

    def _token(self, column: IndexColumn) -> int:
        """No copy of a file keeps its time of change, and nothing writes to the witness."""
        witness = (self.path / _WITNESS).stat()
        facts = repr((boot(), witness.st_ino, witness.st_ctime_ns, column.inodes)).encode()
        return int.from_bytes(blake2b(facts, digest_size=8).digest(), "little", signed=True)


def _sync_early(column: IndexColumn) -> None:
    """So that the disk works while the next column is built. The checksum finds whatever it loses."""
    with suppress(OSError):
        column.sync()


@cache
def boot() -> str:
    """A name for this run of the operating system, or failing that for this process."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True)
    return secrets.token_hex()
