"""An index that was built while writes went on, catching up with the batches that it missed."""

from dataclasses import replace
from pathlib import Path

from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.stores.embedded.index_folder import IndexFolder
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.replica import Replica
from constgnn_storage.stores.indexing import Built, Indexer, followed
from constgnn_storage.writes import Effects
from constgnn_storage.writes.difference import Difference


class Latecomer(Replica):
    """In its view, the index has existed since `version`."""

    def __init__(
        self, generation: Path, log: Log, version: int, built: Built, files: IndexFolder, indexer: Indexer
    ) -> None:
        super().__init__(generation, log, next(batches := log.after(0, until=version)))
        for effects in batches:
            super().apply(effects)
        super().apply(Effects.none(built.added_to(self.info)))
        self._built, self._files, self._indexer = built, files, indexer

    def apply(self, effects: Effects) -> None:
        before = EmbeddedGraph(self.info, self.overlay, self._files)
        update = self._indexer.follow(self._built.index, Difference.of(before, effects))
        effects = followed(replace(effects, info=self._built.added_to(effects.info)), update)
        super().apply(self._files.write(self.info, effects))
