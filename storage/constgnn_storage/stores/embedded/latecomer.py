"""An index that was built while writes went on, catching up with the batches that it missed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from constgnn_storage.graph.columns import Rows
from constgnn_storage.stores.embedded.generation import open_generation
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.stores.indexing import Built, Indexer, followed
from constgnn_storage.writes import Effects
from constgnn_storage.writes.difference import Difference


class Latecomer:
    """It replays the log on a view of its own, in which the index has existed since `version`."""

    def __init__(self, generation: Path, log: Log, indexer: Indexer, built: Built, version: int) -> None:
        self._log, self._indexer, self._built = log, indexer, built
        self._written = {name: [np.empty(0, np.int64)] for name in built.rows}
        overlay = None
        for effects in log.after(0, until=version):
            overlay = overlay or Overlay(open_generation(generation, effects.info))
            overlay.apply(effects)
        assert overlay
        self._overlay = overlay
        self._show(Effects.none(built.added_to(effects.info)))

    def catch_up(self) -> int:
        """Returns how many batches there were."""
        first = self._graph.info.version
        for effects in self._log.after(first):
            update = self._indexer.follow(self._built.index, Difference.of(self._graph, effects))
            for name, rows in update.rows.items():
                self._written[name].append(rows.vertices)
            self._show(followed(replace(effects, info=self._built.added_to(effects.info)), update))
        return self._graph.info.version - first

    def publication(self) -> Effects:
        """The batch that adds the index, with each row that differs from the one in its files."""
        info = self._graph.info
        effects = Effects.after(info)
        for name, written in self._written.items():
            vertices = np.unique(np.concatenate(written))
            vertices = vertices[vertices < info.nodes]
            effects.rows[name] = Rows(vertices, self._graph.index(name, vertices))
        return effects

    def _show(self, effects: Effects) -> None:
        self._overlay.apply(effects)
        self._graph = EmbeddedGraph(effects.info, self._overlay)
