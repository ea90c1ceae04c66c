"""Graphs, labels and matrices from users' files. Every fault in a file is an `InvalidRequest`."""

from constgnn_storage.readers.columns import Columns
from constgnn_storage.readers.fill import Fill
from constgnn_storage.readers.graph import read_graph
from constgnn_storage.readers.inputs import Types, read_input
from constgnn_storage.readers.labels import read_labels
from constgnn_storage.readers.matrices import from_sparse, with_features
from constgnn_storage.readers.networks import from_networkx
from constgnn_storage.readers.npy import read_matrix
from constgnn_storage.readers.report import Loaded, load_graph
from constgnn_storage.readers.tu import read_collection
from constgnn_storage.readers.weights import Duplicates

__all__ = [
    "Columns",
    "Duplicates",
    "Fill",
    "Loaded",
    "Types",
    "from_networkx",
    "from_sparse",
    "load_graph",
    "read_collection",
    "read_graph",
    "read_input",
    "read_labels",
    "read_matrix",
    "with_features",
]
