"""Graphs, labels and matrices from users' files. Every fault in a file is an `InvalidRequest`."""

from constgnn_storage.readers.graph import read_graph
from constgnn_storage.readers.labels import read_labels
from constgnn_storage.readers.npy import read_matrix
from constgnn_storage.readers.tu import read_collection

__all__ = ["read_collection", "read_graph", "read_labels", "read_matrix"]
