"""A graph of sets and dictionaries that takes changes the obvious way, to hold the stores to."""

import numpy as np

from constgnn_storage.graph.reads import Reads
from constgnn_storage.writes import Changes
from support.graphs import graph_data


class PlainGraph:
    def __init__(self, data):
        ids = data.ids.to_pylist()
        self.directed, self.width = data.directed, data.features.shape[1]
        self.features, self.edges = dict(zip(ids, data.features, strict=True)), set()
        edges = zip(data.sources, data.targets, strict=True)
        self.apply(Changes(add_edges=[(ids[source], ids[target]) for source, target in edges]))

    def apply(self, changes):
        self.features.update((node, np.float32(row)) for node, row in changes.upsert_nodes)
        self.edges |= self._both_ways(changes.add_edges)
        self.edges -= self._both_ways(changes.remove_edges)
        if leaving := set(changes.remove_nodes):
            self.edges = {edge for edge in self.edges if leaving.isdisjoint(edge)}
            self.features = {node: row for node, row in self.features.items() if node not in leaving}

    def random_changes(self, random, size=20):
        """Some of everything, with many edges at the first node. New features stay near the old."""
        nodes, edges = list(self.features), sorted(self.edges)

        def some(items, count):
            return [items[index] for index in random.integers(len(items), size=count)]

        new = [f"new {number}" for number in random.integers(10**9, size=size // 5)]
        upserts = [(node, random.normal(1, 1.2, self.width)) for node in new + some(nodes, size // 5)]
        additions = zip(
            some(nodes, size) + new * 2, some(nodes[:1] * 100 + nodes + new, 2 * size), strict=False
        )
        return Changes(upserts, list(additions), some(edges, size), some(nodes[1:], size // 10))

    def data(self):
        number = {node: vertex for vertex, node in enumerate(self.features)}
        ends = np.reshape([(number[source], number[target]) for source, target in self.edges], (-1, 2)).T
        rows = np.reshape(list(self.features.values()), (len(number), self.width))
        return graph_data(*ends, rows, self.directed, list(number))

    def assert_equals(self, graph):
        info, every = graph.info, np.arange(graph.info.nodes)
        ids = graph.ids(every)
        assert sorted(ids) == sorted(self.features)
        assert graph.find(ids).tolist() == every.tolist()
        features = np.reshape([self.features[node] for node in ids], (len(ids), self.width))
        assert np.array_equal(graph.feature(every), features)
        assert (np.linalg.norm(features - info.ball.centre, axis=1) <= info.ball.radius).all()
        assert info.edges == sum(self.directed or source <= target for source, target in self.edges)

        offsets, neighbors = graph.in_lists(every)
        degrees, owners = np.diff(offsets), np.repeat(every, np.diff(offsets))
        assert sorted((ids[u], ids[v]) for u, v in zip(neighbors, owners, strict=True)) == sorted(self.edges)
        assert np.array_equal(graph.slot(owners, neighbors), np.arange(len(owners)) - offsets[owners])
        offsets, targets = graph.out_lists(every)
        arcs = zip(np.repeat(every, np.diff(offsets)), targets, strict=True)
        assert sorted((ids[u], ids[v]) for u, v in arcs) == sorted(self.edges)
        sources, targets = (ends.ravel() for ends in np.meshgrid(every[-12:], every[:12]))
        joined = [(ids[u], ids[v]) in self.edges for u, v in zip(sources, targets, strict=True)]
        assert graph.adjacency(sources, targets).tolist() == joined

        means = np.zeros(features.shape)
        np.add.at(means, owners, features[neighbors] / degrees[owners, None])
        rows = graph.gather(Reads.whole(every, degrees))
        np.testing.assert_allclose(rows, np.hstack([features, means]), rtol=1e-5, atol=1e-5)
        if info.mean_threshold is not None:
            kept = every[degrees > info.mean_threshold]
            np.testing.assert_allclose(graph.neighbor_mean(kept), means[kept], rtol=1e-6, atol=1e-9)

    def _both_ways(self, edges):
        return {edge for u, v in edges for edge in ([(u, v)] if self.directed else [(u, v), (v, u)])}


def numbering(graph):
    """Equal for two graphs exactly when every vertex and slot holds the same node."""
    every = np.arange(graph.info.nodes)
    return graph.ids(every), *(part.tolist() for part in graph.in_lists(every))
