"""An index that was built while writes went on, catching up with the batches that it missed."""

import time
from dataclasses import replace
from pathlib import Path

from constgnn_storage.stores.embedded.generation import open_generation
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.index_folder import IndexFolder
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.stores.indexing import Built, Indexer, followed
from constgnn_storage.writes import Effects
from constgnn_storage.writes.difference import Difference


class Latecomer:
    """It replays the log on a view of its own, in which the index has existed since `version`."""

    def __init__(
        self, generation: Path, files: IndexFolder, log: Log, indexer: Indexer, built: Built, version: int
    ) -> None:
        self._files, self._log, self._indexer, self._built = files, log, indexer, built
        overlay = None
        for effects in log.after(0, until=version):
            overlay = overlay or Overlay(open_generation(generation, effects.info))
            overlay.apply(effects)
        assert overlay
        self._overlay, self._last_lag = overlay, 0
        self._show(Effects.none(built.added_to(effects.info)))

    def gains(self, seconds: float) -> bool:
        """Catch up for a while beside the writers. False once that has ended, or gets no nearer."""
        lag, deadline = self._lag(), time.monotonic() + seconds
        while time.monotonic() < deadline and self._follow():
            pass
        self._last_lag = self._lag()
        return 0 < self._last_lag < lag

    def closes_in(self, seconds: float) -> bool:
        """Catch up for a while under the write lock, and end nearer than last time. True if level."""
        deadline = time.monotonic() + seconds
        while (time.monotonic() < deadline or self._lag() >= self._last_lag) and self._follow():
            pass
        self._last_lag = self._lag()
        return not self._last_lag

    def _lag(self) -> int:
        return self._log.head()[0] - self._graph.info.version

    def _follow(self) -> bool:
        """The next batch. False if there is none."""
        if effects := next(self._log.after(self._graph.info.version), None):
            update = self._indexer.follow(self._built.index, Difference.of(self._graph, effects))
            effects = followed(replace(effects, info=self._built.added_to(effects.info)), update)
            self._show(self._files.write(self._graph.info, effects))
        return effects is not None

    def _show(self, effects: Effects) -> None:
        self._overlay.apply(effects)
        self._graph = EmbeddedGraph(effects.info, self._overlay, self._files)
