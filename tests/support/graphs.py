"""Graphs for tests, and a plain float64 forward pass to hold the estimator to."""

import numpy as np
import pyarrow as pa
import scipy.sparse
from scipy.special import expit

from constgnn_models.model.stack import Chain, Stack
from constgnn_models.model.steps.activations import Relu, Tanh
from constgnn_models.model.steps.normalize import Normalize
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.data import GraphData
from constgnn_storage.writes import Effects
from support.sage import Sage, random_sage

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


def mixed_model(width):
    """Its layers have different aggregators."""
    (first,) = random_sage([width, 3], aggregator="gcn").stack.stages
    (second,) = random_sage([3, 2], aggregator="pool").stack.stages
    (square,) = random_sage([3, 3], aggregator="gcn", seed=1).stack.stages
    first = first._replace(update=Chain(first.update.linear, (Relu(),)))
    update = Chain(second.update.linear, (Normalize(), Tanh()))
    return Stack(
        (first, second._replace(update=update, message=Chain(square.update.linear, (Tanh(),))))
    ).model()


def adjacency_matrix(data):
    """Row v has a one for each neighbour of v."""
    shape = (len(data.ids),) * 2
    matrix = scipy.sparse.coo_array((np.ones(len(data.sources)), (data.targets, data.sources)), shape).tocsr()
    matrix = (matrix if data.directed else matrix + matrix.T).astype(bool).astype(float)
    matrix.sort_indices()
    return matrix


def aggregate(aggregator, matrix, hidden):
    if aggregator == "pool":
        lists = np.split(matrix.indices, matrix.indptr[1:-1])
        return np.array([hidden[row].max(axis=0) if len(row) else 0 * hidden[0] for row in lists])
    if aggregator != "mean":
        matrix = matrix + scipy.sparse.eye_array(len(hidden))
    if aggregator == "symmetric":
        matrix = matrix.astype(bool).astype(float)
        scales = matrix.sum(axis=1)[:, None] ** -0.5
        return scales * (matrix @ (scales * hidden))
    return matrix @ hidden / np.maximum(matrix.sum(axis=1), 1)[:, None]


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def full_forward(model, data):
    model = Sage.of(model)
    matrix, hidden = adjacency_matrix(data), np.asarray(data.features, np.float64)
    for layer in model.plain:
        offered = hidden
        if layer.projection:
            offered = np.maximum(hidden @ layer.projection.weight.T + layer.projection.bias, 0)
        total = aggregate(model.aggregator, matrix, offered)
        hidden = hidden @ layer.root.T + total @ layer.neighbor.T + layer.bias
        hidden = ACTIVATE[layer.activation](unit(hidden) if layer.normalize == "before" else hidden)
        hidden = unit(hidden) if layer.normalize == "after" else hidden
    return hidden


def with_rows(info, column, vertices, values, cleared=()):
    """The effects of a write to one column."""
    effects = Effects.after(info)
    effects.rows[column] = Rows(np.array(vertices, np.int64), values, np.array(cleared, np.int64))
    return effects
