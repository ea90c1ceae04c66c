"""Graphs in Neo4j: loaded into it, or attached where they already live. docs/reference/neo4j.md has the
layout.
"""

from constgnn_storage.stores.neo4j.scan import read_source
from constgnn_storage.stores.neo4j.source import Kind, Source
from constgnn_storage.stores.neo4j.store import Neo4jStore

__all__ = ["Kind", "Neo4jStore", "Source", "read_source"]
