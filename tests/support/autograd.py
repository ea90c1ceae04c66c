"""Gradients by autograd over the full graph, in float64, to hold `gradient` to."""

import numpy as np
import scipy.sparse
import torch
from torch.nn.functional import normalize

from support.graphs import adjacency_matrix
from support.sage import Sage

ACTIVATE = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh, "none": lambda x: x}


def arrays(layer):
    return [layer.root, layer.neighbor, layer.bias, *(layer.projection or ())]


def flat(answer):
    return np.concatenate([array.ravel() for layer in answer.layers for array in arrays(layer)])


def full_gradient(model, data, node, cotangent):
    """Laid out as `flat` lays out an answer."""
    model = Sage.of(model)
    rooted, matrix = model.aggregator in ("mean", "pool"), adjacency_matrix(data)
    if not rooted:
        matrix = matrix + scipy.sparse.eye_array(matrix.shape[0])
    if model.aggregator == "symmetric":
        matrix = matrix.astype(bool).astype(float)
    edges, sizes = matrix.tocoo(), matrix.sum(axis=1)
    others = sizes[edges.col if model.aggregator == "symmetric" else edges.row]
    shares = torch.tensor(edges.data / np.sqrt(sizes[edges.row] * others))
    targets, sources = torch.tensor(edges.row).long(), torch.tensor(edges.col).long()
    sparse = torch.sparse_coo_tensor(
        torch.stack([targets, sources]), shares, matrix.shape, check_invariants=True
    )

    hidden, leaves = torch.tensor(data.features, dtype=torch.float64), []
    for layer in model.plain:
        own = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays(layer)]
        root, neighbor, bias, *projection = own
        leaves += own
        if model.aggregator == "pool":
            offered = (hidden @ projection[0].T + projection[1]).relu() if projection else hidden
            places = targets[:, None].expand(-1, hidden.shape[1])
            # From zeros, autograd would count a maximum of zero as tied with the starting value.
            total = torch.full_like(hidden, -torch.inf).scatter_reduce(0, places, offered[sources], "amax")
            total = torch.where(total.isinf(), 0, total)
        else:
            total = sparse @ hidden
        hidden = rooted * hidden @ root.T + total @ neighbor.T + bias
        hidden = ACTIVATE[layer.activation](normalize(hidden) if layer.normalize == "before" else hidden)
        hidden = normalize(hidden) if layer.normalize == "after" else hidden
    score = hidden[node] @ torch.tensor(cotangent, dtype=torch.float64)
    return torch.cat([part.ravel() for part in torch.autograd.grad(score, leaves)]).numpy()
