"""One relation of a graph with types, read as a graph without."""

from dataclasses import replace

from constgnn_storage.graph.oracles import Graph


class OneRelation(Graph):
    def __init__(self, graph, relation):
        self._graph, self._relation, self._relation_count = graph, relation, graph.info.relation_count
        edges = graph.info.relations[relation].edges if graph.info.relations else graph.info.edges
        self.info = replace(graph.info, edges=edges, types=(), relations=())

    def find(self, ids):
        return self._graph.find(ids)

    def ids(self, vertices):
        return self._graph.ids(vertices)

    def id_hashes(self, vertices):
        return self._graph.id_hashes(vertices)

    def feature(self, vertices):
        return self._graph.feature(vertices)

    def neighbor_mean(self, vertices):
        return self._graph.neighbor_mean(vertices)

    def degree(self, vertices):
        return self._graph.degree(self._lists(vertices))

    def neighbor(self, vertices, slots):
        return self._graph.neighbor(self._lists(vertices), slots) // self._relation_count

    def adjacency(self, sources, targets):
        return self._graph.adjacency(self._lists(sources), self._lists(targets))

    def edge_records(self, vertices, neighbors):
        return self._graph.edge_records(self._lists(vertices), self._lists(neighbors))

    def consistent(self):
        return self._graph.consistent()

    def _lists(self, vertices):
        return vertices * self._relation_count + self._relation
