"""Reading back what a store holds, and batches whose outcome is easy to state."""

import numpy as np

from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes


def edges_of(graph):
    """Every (source, target) by id."""
    vertices = np.arange(graph.info.nodes)
    ids, (offsets, sources) = graph.ids(vertices), graph.in_lists(vertices)
    targets = np.repeat(vertices, np.diff(offsets))
    return {(ids[source], ids[target]) for source, target in zip(sources, targets, strict=True)}


def spokes(node, count=40):
    """A new node of a `mixed_graph`, joined to nodes 0 to count - 1: enough to pass the degree threshold."""
    edges = [(node, str(other)) for other in range(count)]
    return Changes([(node, [1.0, 0.5, 1.0, 1.5, 1.0])], edges)


def whole_spokes(store, name="g", count=40):
    """The nodes that `spokes` added. Fails if any has only a part of its edges, or if `check` objects."""
    assert check_graph(store, name).findings == []
    graph = store.open(name)
    added = {node for node in graph.ids(np.arange(graph.info.nodes)) if not node.isdecimal()}
    ends = [(node, str(other)) for node in added for other in range(count)]
    found = {edge for edge in edges_of(graph) if not added.isdisjoint(edge)}
    assert found == {*ends, *(edge[::-1] for edge in ends)}
    return added
