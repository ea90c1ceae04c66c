"""Where the settings say that graphs and models are."""

from constgnn.settings import Settings
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.store import Store

_REDIS = ("redis", "rediss", "redis+cluster", "rediss+cluster")
_NEO4J = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")


def open_store(settings: Settings) -> Store:
    """A driver is imported only when its store is asked for."""
    if not settings.store:
        return EmbeddedStore(settings.home.expanduser() / "graphs")
    scheme = settings.store.partition("://")[0].lower()
    if scheme in _REDIS:
        from constgnn_storage.stores.redis import RedisStore

        return RedisStore(settings.store)
    if scheme in _NEO4J:
        from constgnn_storage.stores.neo4j import Neo4jStore

        return Neo4jStore(settings.store)
    # The URL is not repeated, since it may hold a password.
    raise InvalidRequest(
        f"a store's URL starts with one of {', '.join(f'{scheme}://' for scheme in _REDIS + _NEO4J)}; "
        "the embedded store takes none, and lives in --home"
    )


def open_registry(settings: Settings) -> Registry:
    return Registry(settings.home.expanduser() / "models")
