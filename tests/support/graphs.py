"""Graphs for tests, and a plain float64 forward pass to hold the estimator to."""

import numpy as np
import pyarrow as pa
import scipy.sparse
from scipy.special import expit

from constgnn_storage.data import GraphData

ACTIVATE = {"relu": lambda x: np.maximum(x, 0), "sigmoid": expit, "tanh": np.tanh, "none": lambda x: x}


def graph_data(sources, targets, features, directed=False, ids=None):
    ids = [str(node) for node in range(len(features))] if ids is None else ids
    return GraphData(
        pa.array(ids, pa.large_string()),
        np.asarray(sources, np.int32),
        np.asarray(targets, np.int32),
        np.asarray(features, np.float32),
        directed,
    )


def mixed_graph(directed=False, nodes=400, width=5, seed=0):
    """Two hubs, self-loops, repeated edges, and ten isolated nodes at the end."""
    random = np.random.default_rng(seed)
    sources, targets = random.integers(nodes - 10, size=(2, 4 * nodes))
    targets[:nodes], targets[nodes : nodes + 60] = 0, 1
    sources[-5:] = targets[-5:] = np.arange(5)
    return graph_data(sources, targets, random.normal(1, 1, (nodes, width)), directed)


def adjacency_matrix(data):
    """Row v has a one for each neighbour of v."""
    shape = (len(data.ids),) * 2
    matrix = scipy.sparse.coo_array((np.ones(len(data.sources)), (data.targets, data.sources)), shape).tocsr()
    matrix = (matrix if data.directed else matrix + matrix.T).astype(bool).astype(float)
    matrix.sort_indices()
    return matrix


def full_forward(model, data):
    matrix, hidden = adjacency_matrix(data), np.asarray(data.features, np.float64)
    if model.aggregator == "gcn":
        matrix = matrix + scipy.sparse.eye_array(len(hidden))
    sizes = np.maximum(matrix.sum(axis=1), 1)[:, None]
    for layer in model.layers:
        mean = matrix @ hidden / sizes
        hidden = ACTIVATE[layer.activation](hidden @ layer.root.T + mean @ layer.neighbor.T + layer.bias)
    return hidden
