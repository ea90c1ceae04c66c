"""Keeping one process's view of a graph up with its log."""

import os
import sqlite3
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.stores.embedded.generation import open_generation
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.log import FILE, Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.stores.indexing import patience


class Follower:
    def __init__(self, folder: Path, log: Log, inode: int) -> None:
        self.inode = inode
        self._base_bytes, self._path = 0, str(folder / FILE)
        self._folder, self._log, self._lock = folder, log, threading.Lock()
        self._head: tuple[int, str | None] = 0, None
        self._overlay: Overlay | None = None
        self._graph: EmbeddedGraph | None = None

    @cached_property
    def writer(self) -> Log:
        """A second connection, for whoever holds the write lock. Readers never wait for its syncs."""
        return Log(self._folder)

    @property
    def generation_bytes(self) -> int:
        graph = self._graph
        return self._base_bytes + (sum(map(graph.info.index_bytes, graph.info.indexes)) if graph else 0)

    @property
    def patience(self) -> float:
        return patience(graph.info) if (graph := self._graph) else 0

    def exists(self) -> bool:
        with self._lock:
            if (head := self._log.head())[1] is None:  # let go of the deleted files
                self._head, self._overlay, self._graph = head, None, None
            return head[1] is not None

    def receipts(self, batch_id: str | None) -> list[Receipt]:
        with self._lock:
            return self._log.receipts(batch_id)

    def newest(self) -> EmbeddedGraph | None:
        """None if the graph was dropped. Without news this is one small query."""
        with self._lock:
            while (head := self._log.head()) != self._head:
                try:
                    with self._log.transaction():
                        self._catch_up()
                    break
                except (OSError, ValueError, EOFError) as error:
                    if self._log.head()[1] == head[1]:  # or else it was replaced while being opened
                        raise Unavailable(
                            f"a file of graph {self._folder.name!r} is missing or cut short: restore it, or "
                            "load with --replace"
                        ) from error
            return self._graph

    def unchanged(self) -> EmbeddedGraph | None:
        """The newest version, unless there is catching up to do or to wait for."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            same_file = os.stat(self._path).st_ino == self.inode  # noqa: PTH116 (pathlib is slower)
            return self._graph if same_file and self._log.head() == self._head else None
        except (OSError, sqlite3.Error):  # `newest` will say what is wrong
            return None
        finally:
            self._lock.release()

    def _catch_up(self) -> None:
        head, (seen, followed) = self._log.head(), self._head
        # The overlay is held back until the end, so that a failure half way starts afresh next time.
        overlay, self._overlay, previous = self._overlay, None, self._graph
        if head[1] is None:
            self._head, self._graph = head, None
            return
        if head[1] != followed or overlay is None:
            overlay, seen = None, 0
        for effects in self._log.after(seen):
            info = effects.info
            if overlay is None:
                overlay = Overlay(open_generation(self._folder / head[1], info))
                self._base_bytes = overlay.base.size
            overlay.apply(effects)
        if overlay is None:
            raise EOFError
        old = previous.info.ball if previous else info.ball
        if old.radius == info.ball.radius and np.array_equal(old.centre, info.ball.centre):
            info = replace(info, ball=old)
        self._head, self._overlay, self._graph = head, overlay, EmbeddedGraph(info, overlay)
