"""The embedded store: immutable memory-mapped generations in a folder. docs/formats.md has the layout."""

from constgnn_storage.embedded.store import EmbeddedStore

__all__ = ["EmbeddedStore"]
