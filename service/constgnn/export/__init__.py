"""Embeddings of many nodes, on every core, to files. docs/reference/export.md has the formats."""
