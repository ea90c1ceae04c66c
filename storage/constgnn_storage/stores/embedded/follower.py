"""Keeping one process's view of a graph up with its log."""

import os
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.oracles import Ball
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.stores.embedded.generation import is_whole, open_generation
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.log import FILE, Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.stores.indexing import patience


class Follower:
    def __init__(self, folder: Path, log: Log, inode: int) -> None:
        self.inode = inode
        self._base_bytes, self._path = 0, str(folder / FILE)
        self._folder, self._log, self._lock = folder, log, log.lock
        self._head: tuple[int, str | None] = 0, None
        self._overlay: Overlay | None = None
        self._graph: EmbeddedGraph | None = None
        self._ball: Ball | None = None
        self._writer: Log | None = None

    @property
    def writer(self) -> Log:
        """A second connection, for whoever holds the write lock. Readers never wait for its syncs."""
        self._writer = self._writer or Log(self._folder)
        return self._writer

    @property
    def generation_bytes(self) -> int:
        graph = self._graph
        return self._base_bytes + (sum(map(graph.info.index_bytes, graph.info.indexes)) if graph else 0)

    @property
    def patience(self) -> float:
        return patience(graph.info) if (graph := self._graph) else 0

    def exists(self) -> bool:
        return self._log.head()[1] is not None

    def weight(self) -> int:
        return self._log.weight()

    def receipts(self, batch_ids: Sequence[str] | None) -> list[Receipt]:
        return self._log.receipts(batch_ids)

    def forget_deleted(self) -> None:
        """Let go of a view whose files another process has deleted."""
        graph, generation = self._graph, self._head[1]
        if graph and generation and not is_whole(self._folder / generation, graph.info):
            with self._lock:
                if self._graph is graph:
                    self._head, self._overlay, self._graph = (0, None), None, None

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
        overlay, self._overlay = self._overlay, None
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
        old = self._ball or info.ball
        if old.radius == info.ball.radius and np.array_equal(old.centre, info.ball.centre):
            info = replace(info, ball=old)
        self._ball = info.ball
        self._head, self._overlay, self._graph = head, overlay, EmbeddedGraph(info, overlay)
