"""Keeping one process's view of a graph up with its log."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.stores.embedded.generation import is_whole, open_generation
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.index_folder import IndexFolder, Unsettled, lineage
from constgnn_storage.stores.embedded.log import FILE, Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.stores.embedded.pins import Pin
from constgnn_storage.stores.embedded.pulse import TRUST_SECONDS, Pulse
from constgnn_storage.stores.embedded.replica import Replica
from constgnn_storage.stores.indexing import patience
from constgnn_storage.writes import Effects

_UNKNOWN = (1, 0.0, None)


class Follower:
    def __init__(self, folder: Path, log: Log, inode: int) -> None:
        self.inode = inode
        self._indexes: IndexFolder | None = None
        self._folder, self._log, self._lock, self._pulse = folder, log, log.lock, Pulse(folder)
        self._head: tuple[int, str | None] = 0, None
        self._overlay: Overlay | None = None
        self._info: GraphInfo | None = None
        self._graph: EmbeddedGraph | None = None
        self._known: tuple[int, float, EmbeddedGraph | None] = _UNKNOWN
        """A pulse, a time, and the graph that is the newest for as long as both hold."""
        self._writer: Log | None = None
        self._expected: Replica | None = None
        self.generation_bytes = 0

    @property
    def writer(self) -> Log:
        """A second connection, for whoever holds the write lock. Readers never wait for its syncs."""
        self._writer = self._writer or Log(self._folder)
        return self._writer

    @property
    def patience(self) -> float:
        return patience(info) if (info := self._info) else 0

    def exists(self) -> bool:
        return self._log.head()[1] is not None

    def weight(self) -> int:
        return self._log.weight()

    def receipts(self, batch_ids: Sequence[str] | None) -> list[Receipt]:
        return self._log.receipts(batch_ids)

    def let_go(self) -> None:
        """Of files that another process has deleted, and of the pin on a version that is not the newest."""
        graph, info, generation = self._graph, self._info, self._head[1]
        if info and generation and not is_whole(self._folder / generation, info):
            with self._lock:
                if self._info is info:
                    self._head, self._overlay, self._graph, self._known = (0, None), None, None, _UNKNOWN
                    self._indexes = None
        elif graph and graph.info.indexes:
            with self._lock, suppress(OSError, sqlite3.Error):
                for column in graph.files.columns.values():
                    column.refresh()
                if self._pulse.read() != self._known[0] and self._log.head() != self._head:
                    self._graph, self._known = None, _UNKNOWN

    def newest(self, *, locked: bool = False) -> EmbeddedGraph | None:
        """None if the graph was dropped. `locked` says that the caller holds the write lock.

        Without that it may raise `Unsettled`.
        """
        if not locked and (graph := self._at_a_glance()):
            return graph
        with self._lock:
            self._pulse.find()
            pulse, span = self._pulse.read(), 0
            while (head := self._log.head()) != self._head or (head[1] and not self._graph):
                try:
                    if self._catch_up(head, span, locked):
                        break
                    span = 2 * span + 1
                except (OSError, ValueError, EOFError) as error:
                    if self._log.head()[1] == head[1]:  # or else it was replaced while being opened
                        raise Unavailable(
                            f"a file of graph {self._folder.name!r} is missing or cut short: restore it, or "
                            "load with --replace"
                        ) from error
            if locked and self._graph and self._graph.info.indexes:
                self._show(self._graph.pin, locked)
            self._remember(pulse)
            return self._graph

    def unchanged(self) -> EmbeddedGraph | None:
        """The newest version, unless there is catching up to do or to wait for."""
        if (graph := self._at_a_glance()) or not self._lock.acquire(blocking=False):
            return graph
        try:
            pulse = self._pulse.read()
            if (self._folder / FILE).stat().st_ino != self.inode or self._log.head() != self._head:
                return None
            self._remember(pulse)
            return self._graph
        except (OSError, sqlite3.Error):  # `newest` will say what is wrong
            return None
        finally:
            self._lock.release()

    def adopt(self, before: GraphInfo, effects: Effects) -> None:
        """The holder of the write lock has just logged this batch, which is safe even if this fails."""
        with self._lock, suppress(OSError, ValueError, EOFError, Unsettled):
            if self._overlay and self._indexes and self._head[0] == before.version:
                self._replay((effects.info.version, self._head[1]), self._overlay, [effects])
                self._show(self._indexes.pin(effects.info.version, effects.info.version), locked=False)
                self._pulse.find()
                self._remember(self._pulse.read())

    @contextmanager
    def expecting(self, replica: Replica) -> Iterator[None]:
        """For a block that switches the log to this replica's generation, which then needs no replay."""
        self._expected = replica
        try:
            yield
            with suppress(Unavailable):
                self.newest(locked=True)
        finally:
            self._expected = None

    def _at_a_glance(self) -> EmbeddedGraph | None:
        pulse, until, graph = self._known
        return graph if pulse == self._pulse.read() and time.monotonic() < until else None

    def _remember(self, pulse: int) -> None:
        """The pulse was read before the log was."""
        self._known = _UNKNOWN if pulse % 2 else (pulse, time.monotonic() + TRUST_SECONDS, self._graph)

    def _catch_up(self, seen: tuple[int, str | None], span: int, locked: bool) -> bool:
        """A version is pinned before it is read. False if the log has moved past `span` more meanwhile."""
        if (generation := seen[1]) is None:
            self._head, self._overlay, self._graph, self._indexes = seen, None, None, None
            return True
        if not (self._indexes and self._indexes.lineage == lineage(generation)):
            self._indexes = IndexFolder(self._folder, generation)
        pin = self._indexes.pin(seen[0], seen[0] + span)
        with self._log.transaction():
            if (head := self._log.head())[1] != generation or head[0] > seen[0] + span:
                return False
            overlay, version = self._overlay if generation == self._head[1] else None, self._head[0]
            if (replica := self._expected) and replica.overlay.base.folder.name == generation and not overlay:
                overlay, version, self._expected = replica.overlay, replica.info.version, None
            self._replay(head, overlay, self._log.after(version if overlay else 0))
        self._show(pin, locked)
        return True

    def _replay(
        self, head: tuple[int, str | None], overlay: Overlay | None, batches: Iterable[Effects]
    ) -> None:
        # The overlay is held back until the end, so that a failure half way starts afresh next time.
        info, self._overlay, self._graph, self._known = self._info, None, None, _UNKNOWN
        for effects in batches:
            info = effects.info
            if overlay is None:
                overlay = Overlay(open_generation(self._folder / str(head[1]), info))
            overlay.apply(effects)
        if overlay is None or info is None:
            raise EOFError
        old = (self._info or info).ball
        if old is not info.ball and old.radius == info.ball.radius:
            info = replace(info, ball=old) if np.array_equal(old.centre, info.ball.centre) else info
        self._head, self._overlay, self._info = head, overlay, info
        self.generation_bytes = overlay.base.size

    def _show(self, pin: Pin | None, locked: bool) -> None:
        assert self._overlay and self._info and self._indexes
        self._info = info = self._indexes.show(self._info, locked=locked)
        if not (self._graph and self._graph.info is info):
            self._graph = EmbeddedGraph(info, self._overlay, self._indexes, pin)
