"""The embedded store: memory-mapped generations and a log of changes. docs/reference/graph-format.md
has the layout.
"""

from constgnn_storage.stores.embedded.store import EmbeddedStore

__all__ = ["EmbeddedStore"]
