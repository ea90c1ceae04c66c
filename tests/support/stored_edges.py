"""What a `Local` has stored, as plain dicts."""

import numpy as np

from constgnn_storage.graph.types import relation_named
from constgnn_storage.graph.weights import read_weights
from support.one_relation import OneRelation


def _opened(local):
    graph = local._store.open("default")
    return graph, np.arange(graph.info.nodes)


def edges_of(local, relation=None):
    """The copies and the total weight of each (source, target)."""
    graph, vertices = _opened(local)
    if relation:
        graph = OneRelation(graph, relation_named(relation, graph.info.relations))
    degrees = graph.degree(vertices)
    targets = vertices.repeat(degrees)
    sources = graph.neighbor(targets, np.concatenate([np.arange(degree) for degree in degrees]))
    values = read_weights(graph, targets, sources) if graph.info.edge_columns else np.ones((len(targets), 2))
    pairs = zip(graph.ids(sources), graph.ids(targets), strict=True)
    return dict(zip(pairs, map(tuple, values.tolist()), strict=True))


def features_of(local):
    graph, vertices = _opened(local)
    return dict(zip(graph.ids(vertices), graph.feature(vertices).tolist(), strict=True))
