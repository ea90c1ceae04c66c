"""Embeddings of many nodes, on every core, to files. docs/export.md has the formats."""
