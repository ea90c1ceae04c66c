"""The graphs of one folder: opening them, writing to them, and compacting their logs."""

import dataclasses
import logging
import os
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import Timeout

from constgnn_storage.durable import sync_folder
from constgnn_storage.errors import Unavailable, UnknownGraph
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.snapshot import Snapshot, take_snapshot
from constgnn_storage.names import NAME, check_name
from constgnn_storage.stores.embedded.follower import Follower
from constgnn_storage.stores.embedded.generation import (
    finish_index,
    keep_column,
    sweep_indexes,
    write_generation,
)
from constgnn_storage.stores.embedded.latecomer import Latecomer
from constgnn_storage.stores.embedded.locks import Locks
from constgnn_storage.stores.embedded.log import FILE, Log
from constgnn_storage.stores.indexing import Builder
from constgnn_storage.stores.store import Accepted, Planner, Store, graph_exists, unknown_graph
from constgnn_storage.writes import Changes

COMPACT_ABOVE = 32 << 20
"""A log is compacted when it outweighs both this and half of its generation.

A writer whose next batch would take it to twice that waits for the compaction, which bounds the memory.
"""
_WRITE_WAIT = 10.0
_CATCH_UPS = 5
_COMPACTION_PAUSE = 30.0
_logger = logging.getLogger(__name__)


class EmbeddedStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._followers: dict[str, Follower] = {}
        self._compactions: dict[str, threading.Thread] = {}
        self._paused_until: dict[str, float] = {}
        self._graph_locks: dict[str, Locks] = {}
        self._nearly_full: set[str] = set()

    def names(self) -> list[str]:
        found = (path.parent.name for path in self._folder.glob(f"*/{FILE}"))
        return sorted(name for name in found if NAME.fullmatch(name) and self._holds(name))

    def open(self, name: str) -> StoredGraph:
        return self._newest(name)[1]

    def open_at_once(self, name: str) -> StoredGraph | None:
        follower = self._followers.get(name)
        return follower.unchanged() if follower else None

    def install(self, snapshot: Snapshot, *, replace: bool, progress: Progress = no_progress) -> GraphInfo:
        name = check_name(snapshot.info.name, "graph")
        with self._making(name, create=True) as log:
            if log.head()[1] is not None and not replace:
                raise graph_exists(name)
            generation = self._write_generation(snapshot, progress)
            with self._write_lock(name):
                info = dataclasses.replace(
                    snapshot.info, version=max(snapshot.info.version, log.head()[0] + 1)
                )
                log.restart(generation, info, snapshot.receipts)
        return info

    def accept(self, name: str, changes: Changes) -> Accepted:
        if name in self._nearly_full:
            self._compact_if_heavy(name, wait=True)
            self._nearly_full.discard(name)
        return super().accept(name, changes)

    def commit(self, name: str, plan: Planner, receipt: Receipt | None = None) -> GraphInfo:
        self.open(name)  # an unknown graph has no folder for the lock
        with self._failing(name), self._write_lock(name):
            info = self._append(name, plan, receipt)
        self._catch_up(name)
        return info

    def receipt(self, name: str, batch_id: str) -> Receipt | None:
        with self._failing(name):
            return next(iter(self._newest(name)[0].receipts(batch_id)), None)

    def receipts(self, name: str) -> list[Receipt]:
        with self._failing(name):
            return self._newest(name)[0].receipts(None)

    def _append(self, name: str, plan: Planner, receipt: Receipt | None) -> GraphInfo:
        follower, graph = self._newest(name)
        effects = plan(graph)
        (weight, added), heavy = follower.writer.append(effects, receipt), _heavy(follower)
        if weight > heavy:
            self._compact_soon(name)
        if weight + added > 2 * heavy:
            self._nearly_full.add(name)
        return effects.info if effects else graph.info

    def _add_index(self, name: str, build: Builder, progress: Progress) -> GraphInfo:
        """The files join the generation in use. Writers wait only for the last of the catching up."""
        self.open(name)
        with self._tidying(name) as (log, generation):
            built = build(graph := self.open(name), partial(keep_column, generation))
            finish_index(generation, built)
            late = Latecomer(generation, log, self.need_indexer(name), built, graph.info.version)
            for _ in range(_CATCH_UPS):
                if not late.catch_up():
                    break
            with self._write_lock(name):
                late.catch_up()
                log.append(effects := late.publication(), None)
        return effects.info

    def drop_indexes(self, name: str, unwanted: Callable[[Index], bool]) -> list[Index]:
        self.open(name)
        with self._tidying(name):
            return super().drop_indexes(name, unwanted)

    def drop(self, name: str) -> None:
        if not self._holds(check_name(name, "graph")):
            raise unknown_graph(name, self.names())
        with self._making(name) as log, self._write_lock(name):
            log.drop()
        self._followers.pop(name, None)

    def compact(self, name: str, progress: Progress = no_progress) -> GraphInfo:
        """Fold the log into a new generation, while reads and writes go on. No vertex or slot moves."""
        self.open(name)
        with self._making(name) as log:
            return self._fold(name, log, progress)

    def close(self) -> None:
        for thread in list(self._compactions.values()):
            thread.join()
        self._followers.clear()

    def _newest(self, name: str) -> tuple[Follower, StoredGraph]:
        try:
            if (follower := self._follower(name)) and (graph := follower.newest()):
                return follower, graph
        except (OSError, sqlite3.Error) as error:
            raise self._failure("read", name, error) from error
        raise unknown_graph(name, self.names())

    def _follower(self, name: str) -> Follower | None:
        """The inode tells when a folder was swapped for another, whose log needs its own connection."""
        # Joined as text, since pathlib would take longer than the whole look-up on every request.
        path = f"{self._folder}{os.sep}{check_name(name, 'graph')}{os.sep}{FILE}"
        try:
            inode = os.stat(path).st_ino  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        follower = self._followers.get(name)
        if follower is None or follower.inode != inode:
            if not (log := Log(self._folder / name)).exists:
                return None
            follower = self._followers[name] = Follower(self._folder / name, log, inode)
        return follower

    def _holds(self, name: str) -> bool:
        """A graph that cannot be read is held all the same."""
        try:
            return (follower := self._follower(name)) is not None and follower.exists()
        except (OSError, sqlite3.Error, Unavailable):
            return True

    def _catch_up(self, name: str) -> None:
        """The writer does it, to spare the next reader. What it wrote is safe even if this fails."""
        with suppress(Unavailable, UnknownGraph):
            self.open(name)

    def _compact_soon(self, name: str) -> None:
        running = self._compactions.get(name)
        if not (running and running.is_alive()):
            work = partial(self._compact_if_heavy, name, wait=False)
            thread = threading.Thread(target=work, name="constgnn-compaction", daemon=True)
            thread.start()
            self._compactions[name] = thread

    def _compact_if_heavy(self, name: str, *, wait: bool) -> None:
        """One that fails must not fail a write, and is not tried again for a while."""
        if time.monotonic() < self._paused_until.get(name, 0):
            return
        try:
            follower = self._newest(name)[0]
            with self._making(name, wait=wait) as log:
                if log.weight() > _heavy(follower):
                    self._fold(name, log, no_progress)
        except (Unavailable, UnknownGraph) as error:
            if not isinstance(error.__cause__, Timeout):  # another process is at it
                self._paused_until[name] = time.monotonic() + _COMPACTION_PAUSE
                _logger.warning("compaction is put off: %s", error)

    def _fold(self, name: str, log: Log, progress: Progress) -> GraphInfo:
        snapshot = take_snapshot(self.open(name), self._folder / name, progress).sound()
        generation = self._write_generation(snapshot, progress)
        with self._locks(name).switching():
            log.rebase(generation, snapshot.info)
        self._catch_up(name)
        return snapshot.info

    def _write_generation(self, snapshot: Snapshot, progress: Progress) -> str:
        generation = f"generation-{secrets.token_hex(8)}"
        write_generation(self._folder / snapshot.info.name / generation, snapshot, progress)
        return generation

    @contextmanager
    def _making(self, name: str, *, create: bool = False, wait: bool = True) -> Iterator[Log]:
        """Before and after, generations that are outdated or were never published go. Maps outlive them."""
        folder = self._folder / name

        def sweep() -> None:
            current = log.head()[1]
            for path in folder.glob("generation-*"):
                if path.name != current:
                    shutil.rmtree(path)

        with self._failing(name):
            folder.mkdir(parents=True, exist_ok=True)
            with self._locks(name).making(wait):
                log = Log(folder, create=create)
                sync_folder(self._folder)
                sweep()
                try:
                    yield log
                finally:
                    sweep()
                    log.close()

    @contextmanager
    def _tidying(self, name: str) -> Iterator[tuple[Log, Path]]:
        """Holds the generation in use. Before and after, it loses the files that no index owns."""
        with self._making(name) as log:
            info, generation = self.open(name).info, self._folder / name / str(log.head()[1])
            sweep_indexes(generation, info)
            try:
                yield log, generation
            finally:
                sweep_indexes(generation, self.open(name).info)

    def _write_lock(self, name: str) -> AbstractContextManager[None]:
        follower = self._followers.get(name)
        return self._locks(name).writing(_WRITE_WAIT + (follower.patience if follower else 0))

    def _locks(self, name: str) -> Locks:
        return self._graph_locks.get(name) or self._graph_locks.setdefault(name, Locks(self._folder / name))

    @contextmanager
    def _failing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self._failure("write", name, error) from error

    def _failure(self, action: str, name: str, error: OSError | sqlite3.Error) -> Unavailable:
        cause = (
            "another writer is busy with it"
            if isinstance(error, Timeout)
            else getattr(error, "strerror", None) or error
        )
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            cause = f"its {FILE} is damaged; restore the graph's folder, or delete it and load again"
        return Unavailable(f"cannot {action} graph {name!r} in {self._folder}: {cause}")


def _heavy(follower: Follower) -> float:
    return max(COMPACT_ABOVE, follower.generation_bytes / 2)
