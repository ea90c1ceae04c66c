"""A graph of dictionaries with types, weights and copies, which takes changes the obvious way."""

from collections import Counter
from dataclasses import replace

import numpy as np

from constgnn_storage.graph.types import NodeType, Relation
from constgnn_storage.graph.weights import read_weights
from constgnn_storage.writes import Changes, Edge
from support.graphs import graph_data
from support.one_relation import OneRelation

TYPES = NodeType("user", 2), NodeType("movie", 3), NodeType("tag", 0)
RELATIONS = (
    Relation("user", "rates", "movie", 1),
    Relation("movie", "rev_rates", "user", 0),
    Relation("user", "knows", "user", 2),
    Relation("user", "follows", "user"),
    Relation("tag", "marks", "movie"),
    Relation("movie", "precedes", "movie", 6),
    Relation("movie", "succeeds", "movie", 5),
)
"""Every way to have a reverse, or none."""
ONE_WAY = tuple(each._replace(reverse=None) for each in RELATIONS[:4:2] + RELATIONS[3:5])


def shop(relations=RELATIONS, *, weighted=False, counted=False, directed=True, nodes=30, seed=0):
    """The types are mixed among the vertices, and the first nodes are hubs. Without relations, no types."""
    random, types = np.random.default_rng(seed), TYPES if relations else ()
    kinds = np.arange(nodes) % 3
    features = random.normal(size=(nodes, 3))
    if types:
        features *= (np.arange(3) < np.array([2, 3, 0])[kinds, None]) * np.array([1, 100, 0])[kinds, None]
    ids = [f"{types[kind].name}:{node // 3}" if types else str(node) for node, kind in enumerate(kinds)]
    ends, names = (random.random((2, 5 * nodes)) ** 2 * (nodes // 3)).astype(int) * 3, [t.name for t in TYPES]
    listed = [at for at, each in enumerate(relations) if each.reverse is None or each.reverse >= at]
    numbers = random.choice(listed, 5 * nodes).astype(np.int32) if types else None
    if types:
        ends += np.array([list(map(names.index, relations[at].key[::2])) for at in numbers]).T
    weights = random.integers(-8, 9, 5 * nodes).astype(np.float32) / 4 if weighted else None
    data = replace(graph_data(*ends, features, directed, ids), weights=weights, counted=counted)
    return replace(data, types=types, relations=relations, edge_relations=numbers)


class PlainTypedGraph:
    """`edges` has the copies and the total weight of each (source, target, relation's key)."""

    def __init__(self, data):
        self.weighted, self.counted = data.weights is not None, data.counted
        self.widths = {each.name: each.features for each in data.types} or {None: data.features.shape[1]}
        self.reverses = {
            each.key: None if each.reverse is None else data.relations[each.reverse].key
            for each in data.relations
        } or {(None,) * 3: None if data.directed else (None,) * 3}
        ids, self.edges = data.ids.to_pylist(), {}
        self.features = {node: row[: self._width(node)] for node, row in zip(ids, data.features, strict=True)}
        for at, (source, target) in enumerate(zip(data.sources, data.targets, strict=True)):
            name = data.relations[data.edge_relations[at]].name if data.types else None
            self._add(Edge(ids[source], ids[target], name, data.weights[at] if self.weighted else None))

    def apply(self, changes):
        self.features.update((node, np.float32(row)) for node, row in changes.upsert_nodes)
        for edge in changes.add_edges:
            self._add(Edge(*edge))
        for arc in [arc for edge in changes.remove_edges for arc in self._arcs(Edge(*edge))]:
            self.edges.pop(arc, None)
        leaving = set(changes.remove_nodes)
        self.edges = {arc: value for arc, value in self.edges.items() if leaving.isdisjoint(arc)}
        self.features = {node: row for node, row in self.features.items() if node not in leaving}

    def random_changes(self, random, size=12, repeats=True):
        """Some of everything. Without `repeats`, no edge is added twice."""

        def some(items, count):
            return [items[index] for index in random.integers(len(items), size=count)] if items else []

        def weight():
            return random.integers(-8, 9) / 4 if self.weighted and random.random() < 0.8 else None

        numbers = random.integers(100, 10**9, size=size // 3)
        kinds = some(list(self.widths), len(numbers))
        new = [f"{kind}:{n}" if kind else str(n) for kind, n in zip(kinds, numbers, strict=True)]
        old, arcs = list(self.features), sorted(self.edges)
        upserts = [(node, random.normal(size=self._width(node))) for node in new + some(old, size // 4)]
        of = {kind: [node for node in old + 3 * new if self._type(node) == kind] for kind in self.widths}
        fresh = [(*some(of[key[0]], 1), *some(of[key[2]], 1), key) for key in some(list(self.reverses), size)]
        added = [Edge(u, v, key[1], weight()) for u, v, key in fresh + fresh[:2] + some(arcs, size // 2)]
        if not repeats:
            added = list({frozenset(self._arcs(edge)): edge for edge in added}.values())
        removed = [Edge(u, v, key[1]) for u, v, key in some(arcs + fresh, size // 2)]
        return Changes(upserts, added, removed, some(old + new[:1], size // 4))

    def assert_equals(self, graph):
        info, every = graph.info, np.arange(graph.info.nodes)
        ids, rows = graph.ids(every), graph.feature(every)
        assert sorted(ids) == sorted(self.features) and graph.find(ids).tolist() == every.tolist()
        padded = [np.pad(self.features[node], (0, info.width - self._width(node))) for node in ids]
        assert np.array_equal(rows, np.reshape(padded, rows.shape))
        assert (np.linalg.norm(rows - info.ball.centre, axis=1) <= info.ball.radius).all()
        for each in info.types:
            own = rows[[self._type(node) == each.name for node in ids]].astype(float)
            assert len(own) == each.nodes and (np.linalg.norm(own, axis=1) <= each.radius).all()
        keys = [each.key for each in info.relations] or list(self.reverses)
        counts = Counter(key for u, v, key in self.edges if info.directed or u <= v)
        assert info.edges == counts.total() and all(r.edges == counts[r.key] for r in info.relations)

        def named(sources, targets):
            ends = zip(
                sources // info.relation_count,
                targets // info.relation_count,
                targets % info.relation_count,
                strict=True,
            )
            assert np.array_equal(sources % info.relation_count, targets % info.relation_count)
            return [(ids[u], ids[v], keys[relation]) for u, v, relation in ends]

        offsets, neighbors = graph.in_lists(lists := np.arange(info.lists))
        owners = lists.repeat(np.diff(offsets))
        assert sorted(arcs := named(neighbors, owners)) == sorted(self.edges)
        assert np.array_equal(graph.slot(owners, neighbors), np.arange(len(owners)) - offsets[owners])
        if self.weighted or self.counted:
            values, loops = read_weights(graph, owners, neighbors), owners == neighbors
            values[loops] = values[loops].round(12)  # the last bit marks copies that differ in weight
            found = map(tuple, values.tolist())
            assert dict(zip(arcs, found, strict=True)) == self.edges
        offsets, targets = graph.out_lists(lists)
        assert sorted(named(lists.repeat(np.diff(offsets)), targets)) == sorted(self.edges)
        sources, targets = (ends.ravel() for ends in np.meshgrid(every[:6], every[:6]))
        for number, key in enumerate(keys):
            joined = [(ids[u], ids[v], key) in self.edges for u, v in zip(sources, targets, strict=True)]
            assert OneRelation(graph, number).adjacency(sources, targets).tolist() == joined

    def _type(self, node):
        return None if None in self.widths else node.partition(":")[0]

    def _width(self, node):
        return self.widths[self._type(node)]

    def _arcs(self, edge):
        ends = self._type(edge.source), self._type(edge.target)
        (key,) = [key for key in self.reverses if key[::2] == ends and edge.relation in (None, key[1])]
        twins = [(edge.target, edge.source, self.reverses[key])] if self.reverses[key] else []
        return {(edge.source, edge.target, key), *twins}

    def _add(self, edge):
        for arc in self._arcs(edge):
            copies, total = self.edges.get(arc, (0, 0))
            if self.counted:
                self.edges[arc] = copies + 1, total + (1 if edge.weight is None else float(edge.weight))
            elif edge.weight is not None or not copies:
                self.edges[arc] = 1, 1 if edge.weight is None else float(edge.weight)
