"""Event graphs as plain dicts, and the PyG models that read their edges."""

import math

import numpy as np
import torch
from torch.nn import Linear, ReLU, Sequential

from support.pyg import nn

WIDTH = 8


class Ledger:
    """What a graph of events must hold, by the rules of docs/reference/events.md."""

    def __init__(self, window=None, both_ways=False, drop_idle=False):
        self.window, self.both_ways, self.drop_idle = window, both_ways, drop_idle
        self.nodes, self.edges, self.clock = {}, {}, -math.inf

    def change(self, upsert_nodes=None, add_edges=(), remove_edges=(), remove_nodes=(), now=None, **_):
        """Returns how many expired, and how many were late."""
        self.nodes |= upsert_nodes or {}
        self.clock = max(self.clock, -math.inf if now is None else now, *(each["time"] for each in add_edges))
        cutoff, late = self.clock - (self.window or math.inf), 0
        old = {name: edge for name, edge in self.edges.items() if edge["time"] <= cutoff}
        for edge in add_edges:
            self.edges[edge.get("id") or object()] = edge
            late += edge["time"] <= cutoff
            if edge["time"] > cutoff and not {edge["source"], edge["target"]} & {*remove_nodes}:
                for node in edge["source"], edge["target"]:
                    self.nodes.setdefault(node, [0.0, 0.0])
        ids, pairs = {each.get("id") for each in remove_edges}, {self._pair(each) for each in remove_edges}
        self.edges = {
            name: edge
            for name, edge in self.edges.items()
            if edge["time"] > cutoff
            and name not in ids
            and self._pair(edge) not in pairs
            and not {edge["source"], edge["target"]} & {*remove_nodes}
        }
        expired = [edge for name, edge in old.items() if name not in self.edges]
        idle = _ends(expired) - _ends(self.edges.values()) - {*(upsert_nodes or ())}
        for node in {*remove_nodes, *(idle if self.drop_idle else ())}:
            self.nodes.pop(node, None)
        return len(expired), late

    def arcs(self):
        edges = list(self.edges.values())
        turned = (each | {"source": each["target"], "target": each["source"]} for each in edges)
        return edges + [each for each in turned if self.both_ways and each["source"] != each["target"]]

    def tensors(self):
        """x, edge_index and edge_attr, with the nodes in the order of `nodes`."""
        numbers, arcs = {node: at for at, node in enumerate(self.nodes)}, self.arcs()
        index = torch.tensor([[numbers[each[end]] for each in arcs] for end in ("source", "target")]).long()
        features = torch.tensor([each["features"] for each in arcs]).reshape(len(arcs), 2)
        return torch.tensor(list(self.nodes.values())), index, features

    def random_change(self, random, prefix="", weighted=False):
        """Hot pairs, loops, repeats, replacements, late edges, new nodes, and each kind of removal."""
        clock, held = max(self.clock, 100), list(self.edges.values())

        def node():
            return f"{prefix}{int(random.random() ** 3 * 25)}"

        def numbers():
            return random.normal(size=2).astype(np.float32).tolist()

        added = [
            {"source": node(), "target": node(), "time": clock + int(random.integers(-24, 7))}
            | {"features": numbers()}
            | ({"id": f"tx{random.integers(150)}\0é"} if random.random() < 0.9 else {})
            | ({"weight": float(random.integers(1, 9)) / 4} if weighted else {})
            for _ in range(30)
        ]
        some = [held[at] for at in random.integers(len(held), size=6)] if held else []
        added += [each for each in some[:3] if "id" in each]
        removed = [{"id": each["id"]} for each in some[3:5] if "id" in each]
        removed += [{end: each[end] for end in ("source", "target")} for each in some[5:]]
        leaving = [node()] * (random.random() < 0.4)
        change = {"upsert_nodes": {node(): numbers()}, "add_edges": added, "remove_edges": removed}
        return change | {"remove_nodes": leaving, "create_nodes": True}

    def assert_stored(self, gnn, graph="default"):
        entry, found = gnn.graphs()[graph], []
        assert (entry.nodes, entry.edges, entry.clock) == (len(self.nodes), len(self.edges), self.clock)
        for node in self.nodes:
            offset = 0
            while offset is not None:
                page = gnn.neighbors(node, graph=graph, offset=offset, limit=7)
                found += [
                    (each.id or "", each.node, node, each.time, each.features) for each in page.neighbors
                ]
                offset = page.next_offset
        fields = "source", "target", "time", "features"
        assert sorted(found) == sorted((each.get("id", ""), *map(each.get, fields)) for each in self.arcs())

    def _pair(self, edge):
        ends = edge.get("source"), edge.get("target")
        return frozenset(ends) if self.both_ways else ends


def _ends(edges):
    return {edge[end] for edge in edges for end in ("source", "target")}


def mlp(*widths):
    return Sequential(Linear(*widths[:2]), ReLU(), Linear(*widths[1:]))


def gine(inputs, width, features):
    return nn.GINEConv(mlp(inputs, width, width), edge_dim=features)


def gat(inputs, width, features):
    return nn.GATConv(inputs, width // 2, heads=2, edge_dim=features)


class Embedder(torch.nn.Module):
    def __init__(self, layer=gine, inputs=2, width=WIDTH, features=2):
        super().__init__()
        self.first, self.second = layer(inputs, width, features), layer(width, width, features)

    def forward(self, x, edge_index, edge_attr):
        x = self.first(x, edge_index, edge_attr=edge_attr).relu()
        return self.second(x, edge_index, edge_attr=edge_attr)


class Judge(torch.nn.Module):
    """A head on the source, the target and the features of an edge that is not in the graph."""

    def __init__(self, layer=gine, inputs=2, width=WIDTH, features=2, outputs=2):
        super().__init__()
        self.body, self.head = (
            Embedder(layer, inputs, width, features),
            mlp(2 * width + features, width, outputs),
        )

    def forward(self, x, edge_index, edge_attr, edge_label_index, edge_label_attr):
        z = self.body(x, edge_index, edge_attr)
        return self.head(torch.cat([z[edge_label_index[0]], z[edge_label_index[1]], edge_label_attr], 1))


class Updater(torch.nn.Module):
    """Layers update the edges' vectors too, and there is an output for each edge, as in Multi-GNN."""

    def __init__(self):
        super().__init__()
        self.nodes, self.edges, self.head = Linear(2, WIDTH), Linear(2, WIDTH), mlp(3 * WIDTH, WIDTH, 2)
        self.convs = torch.nn.ModuleList(gine(WIDTH, WIDTH, WIDTH) for _ in range(2))
        self.updates = torch.nn.ModuleList(mlp(3 * WIDTH, WIDTH, WIDTH) for _ in range(2))

    def forward(self, x, edge_index, edge_attr):
        (sources, targets), x, edges = edge_index, self.nodes(x), self.edges(edge_attr)
        for conv, update in zip(self.convs, self.updates, strict=True):
            x = (x + conv(x, edge_index, edges).relu()) / 2
            edges = edges + update(torch.cat([x[sources], x[targets], edges], dim=-1)) / 2
        ends = x[edge_index.T].reshape(-1, 2 * WIDTH).relu()
        return self.head(torch.cat((ends, edges.view(-1, edges.shape[1])), 1))
