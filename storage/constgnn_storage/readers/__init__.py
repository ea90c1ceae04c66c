"""Graphs and matrices from users' files. Every fault in a file is an `InvalidRequest`."""

from constgnn_storage.readers.graph import read_graph
from constgnn_storage.readers.npy import read_matrix

__all__ = ["read_graph", "read_matrix"]
