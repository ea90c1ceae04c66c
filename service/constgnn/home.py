"""Where the settings say that graphs and models are."""

from constgnn.settings import Settings
from constgnn_models.registry import Registry
from constgnn_storage.embedded import EmbeddedStore
from constgnn_storage.store import Store


def open_store(settings: Settings) -> Store:
    return EmbeddedStore(settings.home.expanduser() / "graphs")


def open_registry(settings: Settings) -> Registry:
    return Registry(settings.home.expanduser() / "models")
