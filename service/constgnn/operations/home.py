"""Where the settings say that graphs and models are. It is all that an operation without a model needs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from constgnn.settings import Settings
from constgnn_models.index.indexer import ModelIndexer
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.store import Store

_REDIS = ("redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel")
_NEO4J = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")


class Home:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.folder = settings, settings.home.expanduser()
        self.registry = Registry(self.folder / "models")

    @cached_property
    def store(self) -> Store:
        store = self._open_store()
        store.indexer = ModelIndexer(self.settings.device)
        store.hold_indexes = lambda graph: self.registry.locked("graph", [graph])
        return store

    def _open_store(self) -> Store:
        """A driver is imported only when its store is asked for."""
        if not (url := self.settings.store):
            return EmbeddedStore(self.folder / "graphs")
        scheme = url.partition("://")[0].lower()
        if scheme in _REDIS:
            from constgnn_storage.stores.redis import RedisStore

            return RedisStore(url)
        if scheme in _NEO4J:
            from constgnn_storage.stores.neo4j import Neo4jStore

            return Neo4jStore(url)
        # The URL is not repeated, since it may hold a password.
        raise InvalidRequest(
            f"a store's URL starts with one of {', '.join(f'{scheme}://' for scheme in _REDIS + _NEO4J)}; "
            "the embedded store takes none, and lives in --home"
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """For large temporary files. It is in the home, since the system's own may live in memory."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".scratch-", dir=self.folder)
        except OSError as error:
            raise Unavailable(f"cannot write in {self.folder}: {error.strerror}") from error
        with folder as scratch:
            yield Path(scratch)
