"""The graphs of one folder: opening them, writing to them, and compacting their logs."""

import dataclasses
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import Timeout

from constgnn_storage.errors import Unavailable, UnknownGraph
from constgnn_storage.forks import PerProcess
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.names import NAME, check_name
from constgnn_storage.stores.embedded.failures import failing, failure
from constgnn_storage.stores.embedded.folder import Folder, before_and_after
from constgnn_storage.stores.embedded.follower import Follower
from constgnn_storage.stores.embedded.followers import Followers
from constgnn_storage.stores.embedded.generation import (
    add_weights,
    sweep_indexes,
    write_compacted,
    write_generation,
)
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.index_folder import IndexFolder, Unsettled
from constgnn_storage.stores.embedded.latecomer import Latecomer
from constgnn_storage.stores.embedded.log import FILE, Log
from constgnn_storage.stores.embedded.replica import Replica
from constgnn_storage.stores.embedded.room import Room
from constgnn_storage.stores.indexing import Builder
from constgnn_storage.stores.store import Planner, Store, graph_exists, unknown_graph
from constgnn_storage.writes import Effects

COMPACT_ABOVE = 32 << 20
"""A log is compacted when it outweighs both this and half of its generation.

A writer whose next batch would take it to twice that waits for the compaction, and is refused if that fails.
This bounds the memory and the disk.
"""
_WRITE_WAIT = 10.0
_WAL_ROOM = 32 << 20
"""SQLite lets the write-ahead log reach half of this, and then needs as much again to empty it."""
_COMPACTION_PAUSE = 30.0
_logger = logging.getLogger(__name__)


class EmbeddedStore(Store):
    def __init__(self, folder: Path) -> None:
        self._path, self._room = folder, Room(folder)
        self._followers = PerProcess(partial(Followers, folder))
        self._folders = PerProcess(dict[str, Folder])
        self._compactions: dict[str, threading.Thread] = {}
        self._paused_until: dict[str, float] = {}
        self._last_batch: dict[str, int] = {}

    def names(self) -> list[str]:
        found = (path.parent.name for path in self._path.glob(f"*/{FILE}"))
        return sorted(name for name in found if NAME.fullmatch(name) and self._holds(name))

    def open(self, name: str) -> StoredGraph:
        return self._newest(name)[1]

    def open_at_once(self, name: str) -> StoredGraph | None:
        follower = self._followers.value.known.get(name)
        return follower.unchanged() if follower else None

    def install(self, snapshot: Snapshot, *, replace: bool, progress: Progress = no_progress) -> GraphInfo:
        folder = self._folder(name := check_name(snapshot.info.name, "graph"))
        with folder.making(create=True) as log:
            if log.head()[1] is not None and not replace:
                raise graph_exists(name)
            used = log.head()[0]
            generation = folder.add_generation(lambda path: write_generation(path, snapshot, progress))
            (files := IndexFolder(folder.path, generation)).add(snapshot, progress)
            with self._write_lock(name):
                info = dataclasses.replace(
                    snapshot.info, version=max(snapshot.info.version, log.head()[0] + 1)
                )
                files.vouch(info)
                files.sync()
                log.restart(generation, info, snapshot.receipts)
            if used:
                folder.erase(log, self._followers.value.forget_deleted)
        return info

    def make_room(self, name: str) -> None:
        follower = self._newest(name)[0]
        with self._failing(name):
            self._room.keep_reserve()
            expected = follower.weight() + self._last_batch.get(name, 0)
            if expected > 2 * self._due(follower):
                self._compact_if_due(name, wait=True, needed=expected > 2 * _heavy(follower))

    def commit(self, name: str, plan: Planner, receipts: Sequence[Receipt] = ()) -> GraphInfo:
        self.open(name)  # an unknown graph has no folder for the lock
        with self._failing(name), self._write_lock(name):
            return self._append(name, plan, receipts)

    def receipts(self, name: str, batch_ids: Sequence[str] | None = None) -> list[Receipt]:
        with self._failing(name):
            return self._newest(name)[0].receipts(batch_ids)

    def _append(self, name: str, plan: Planner, receipts: Sequence[Receipt]) -> GraphInfo:
        """The rows go first, so whoever finds the batch in the log finds them too."""
        follower, graph = self._newest(name, locked=True)
        if (effects := plan(graph)) and effects.info.indexes:
            self._room.need_for_rows(effects)
            effects = graph.files.write(graph.info, effects)
        if self._room.free() < _WAL_ROOM:
            with suppress(sqlite3.OperationalError):
                follower.writer.empty_wal()
        append = partial(follower.writer.append, effects, receipts)
        frees = effects and len(effects.info.indexes) < len(graph.info.indexes)
        weight, self._last_batch[name] = self._room.with_reserve(append) if frees else append()
        if effects:
            follower.adopt(graph.info, effects)
        if weight > self._due(follower):
            self._compact_soon(name)
        return effects.info if effects else graph.info

    def _add_index(self, name: str, build: Builder, progress: Progress) -> GraphInfo:
        """Writes go on during the build, and the index then catches up with them."""
        self.open(name)
        with self._tidying(name) as (log, generation):
            files = IndexFolder(generation.parent, generation.name)
            built = build(graph := self._newest(name)[1].unpinned(), files.keep)
            add_weights(generation, built)

            def publish(graph: StoredGraph) -> Effects:
                assert isinstance(graph, EmbeddedGraph)
                files.vouch((effects := Effects.after(built.added_to(graph.info))).info)
                graph.files.columns = graph.files.columns | files.columns  # their pages are mapped already
                return effects

            late = Latecomer(generation, log, graph.info.version, built, files, self.need_indexer(name))
            info = late.catch_up(partial(self._write_lock, name), partial(self._append, name, publish, ()))
            files.sync()
        return info

    def drop_indexes(self, name: str, unwanted: Callable[[Index], bool]) -> list[Index]:
        self.open(name)
        with self._tidying(name):
            dropped = super().drop_indexes(name, unwanted)
        if dropped:  # now there may be room to compact the log
            self._paused_until.pop(name, None)
            self._compact_soon(name)
        return dropped

    def drop(self, name: str) -> None:
        """It also finishes a drop that was cut short."""
        held, followers = self._holds(check_name(name, "graph")), self._followers.value
        if held or name in followers.known:
            self._folder(name).drop(self._write_wait(name), followers.forget_deleted)
            followers.known.pop(name, None)
        if not held:
            raise unknown_graph(name, self.names())

    def compact(self, name: str, progress: Progress = no_progress) -> GraphInfo:
        """Fold the log into a new generation, and leave no trace of what was removed.

        Reads and writes go on meanwhile. No vertex or slot moves.
        """
        self.open(name)
        with (folder := self._folder(name)).making() as log:
            info = self._fold(name, log, progress, erasing=True)
            with folder.locks.switching():
                (files := self._newest(name, locked=True)[1].files).erase()
            files.sync()
            folder.erase(log, self._followers.value.forget_deleted)
        return info

    def close(self) -> None:
        for thread in list(self._compactions.values()):
            thread.join()
        self._followers.renew()

    def _newest(self, name: str, *, locked: bool = False) -> tuple[Follower, EmbeddedGraph]:
        def find() -> tuple[Follower, EmbeddedGraph] | None:
            follower = self._followers.value.of(name)
            return (follower, graph) if follower and (graph := follower.newest(locked=locked)) else None

        try:
            if found := self._room.with_reserve(find):
                return found
        except Unsettled:
            with failing("read", self._path / name), self._folder(name).locks.switching():
                return self._newest(name, locked=True)
        except (OSError, sqlite3.Error) as error:
            raise failure("read", self._path / name, error) from error
        raise unknown_graph(name, self.names())

    def _holds(self, name: str) -> bool:
        """A graph that cannot be read is held all the same."""
        try:
            return self._room.with_reserve(
                lambda: (follower := self._followers.value.of(name)) is not None and follower.exists()
            )
        except (OSError, sqlite3.Error, Unavailable):
            return True

    def _compact_soon(self, name: str) -> None:
        running = self._compactions.get(name)
        if not (running and running.is_alive()):
            work = partial(self._compact_if_due, name, wait=False)
            thread = threading.Thread(target=work, name="constgnn-compaction", daemon=True)
            thread.start()
            self._compactions[name] = thread

    def _due(self, follower: Follower) -> float:
        """The weight at which to compact. On a small disk, that is before the log takes the room for it."""
        arrays, heavy = follower.generation_bytes, _heavy(follower)
        spare = self._room.free() - 2 * arrays
        return min(heavy, max(spare / 8, arrays / 16)) if spare > 0 else heavy

    def _compact_if_due(self, name: str, *, wait: bool, needed: bool = False) -> None:
        """Unless a write needs it, one that fails is only logged, and is not tried again for a while."""
        if not needed and time.monotonic() < self._paused_until.get(name, 0):
            return
        try:
            with (folder := self._folder(name)).making(wait=wait) as log:
                follower, graph = self._newest(name)
                if log.weight() > self._due(follower):
                    if self._room.free() < 2 * follower.generation_bytes + _WAL_ROOM:
                        with folder.locks.switching():
                            log.empty_wal()
                    self._room.need_for_compaction(graph.info)
                    self._fold(name, log, no_progress)
            self._paused_until.pop(name, None)
        except (Unavailable, UnknownGraph) as error:
            if needed and isinstance(error, Unavailable):
                raise Unavailable(f"the log is at its limit, and compacting it failed: {error}") from error
            if not isinstance(error.__cause__, Timeout):  # another process is at it
                self._paused_until[name] = time.monotonic() + _COMPACTION_PAUSE
                _logger.warning("compaction is put off: %s", error)

    def _fold(self, name: str, log: Log, progress: Progress, *, erasing: bool = False) -> GraphInfo:
        """A kept sum holds, in its rounding, a trace of the features that have left it."""
        folder, old = self._folder(name), self._newest(name)[1].unpinned()
        generation = folder.add_generation(
            lambda path: write_compacted(path, old, old.same_features, progress, sums_afresh=erasing),
            after=log.head()[1],
        )
        info = old.info
        replica = Replica(folder.path / generation, log, Effects.none(info))

        def switch() -> None:
            follower, graph = self._newest(name, locked=True)
            graph.files.shrink(graph.info)
            with follower.expecting(replica):
                log.rebase(generation, info)
            # Under writes, moving the later batches forward would stall them, and they will fill the room.
            if graph.info.version == info.version or self._due(follower) < _heavy(follower):
                log.shrink()

        replica.catch_up(folder.locks.switching, switch)
        return info

    @contextmanager
    def _tidying(self, name: str) -> Iterator[tuple[Log, Path]]:
        """Holds the generation in use. Before and after, it loses the files that no index owns."""
        with self._folder(name).making() as log:
            generation = self._path / name / str(log.head()[1])

            def sweep() -> None:
                sweep_indexes(generation, info := self.open(name).info)
                IndexFolder(generation.parent, generation.name).sweep(info)

            with before_and_after(sweep):
                yield log, generation

    def _write_lock(self, name: str) -> AbstractContextManager[None]:
        return self._folder(name).locks.writing(self._write_wait(name))

    def _write_wait(self, name: str) -> float:
        follower = self._followers.value.known.get(name)
        return _WRITE_WAIT + (follower.patience if follower else 0)

    def _folder(self, name: str) -> Folder:
        known = self._folders.value
        return known.get(name) or known.setdefault(name, Folder(self._path / name, self._room))

    def _failing(self, name: str) -> AbstractContextManager[None]:
        return failing("write", self._path / name)


def _heavy(follower: Follower) -> float:
    return max(COMPACT_ABOVE, follower.generation_bytes / 2)
