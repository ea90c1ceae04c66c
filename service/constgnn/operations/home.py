"""Where the settings say that graphs and models are. It is all that an operation without a model needs."""

from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from constgnn.settings import Settings
from constgnn_models.indexer import ModelIndexer
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.scratch import scratch_in
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.store import Store

_REDIS = ("redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel")
_NEO4J = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")


class Home:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.folder = settings, settings.home.expanduser()
        self.registry, self.ledgers = Registry(self.folder / "models"), self.folder / "ledgers"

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

    def scratch(self) -> AbstractContextManager[Path]:
        """For large temporary files. It is in the home, since the system's own may live in memory."""
        return scratch_in(self.folder)
