"""Small graphs for the contract's state machine, the models that it indexes, and what PyG makes of both.

Changes fall on eight nodes, so that they collide in every way. A crowd of further nodes can make hubs of two.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from constgnn_models.importers import from_module
from constgnn_storage.graph.types import NodeType, Relation
from constgnn_storage.writes import Edge
from support.architectures import shaken
from support.graphs import graph_data
from support.plain_graph import PlainGraph
from support.plain_typed import PlainTypedGraph
from support.pyg import embeddings, nn
from support.typed import TwoLayers, data, to_hetero

LOADED = 6
"""How many of the eight nodes a graph begins with."""
_RELATIONS = (
    Relation("user", "rates", "movie", 1),
    Relation("movie", "rev_rates", "user", 0),
    Relation("user", "follows", "user"),
)


def _features(count):
    return np.random.default_rng(0).uniform(-3, 3, (count, 2)).round(1)


class Untyped:
    models, plain = ("mean", "gcn", "gat"), PlainGraph
    node = str

    @staticmethod
    def edge(source, target):
        return str(source), str(target)

    @staticmethod
    def data(edges, crowd, directed):
        others = range(LOADED, LOADED + crowd)
        edges = [
            *edges,
            *((a, b) for other in others for hub in (0, 1) for a, b in [(other, hub), (hub, other)]),
        ]
        ids = [*map(str, range(LOADED)), *(f"crowd {other}" for other in others)]
        return graph_data(*np.reshape(edges, (-1, 2)).T, _features(len(ids)), directed, ids)

    @staticmethod
    def truth(model, plain):
        held = plain.data()
        return held.ids.to_pylist(), embeddings(module_of(model), held)


class Typed:
    """Even numbers are users and odd ones movies. A repeated edge counts each time."""

    models, plain = ("typed",), PlainTypedGraph

    @staticmethod
    def node(number):
        return f"{('user', 'movie')[number % 2]}:{number}"

    @classmethod
    def edge(cls, source, target):
        source -= source % 2 and target % 2  # no relation joins two movies
        return Edge(cls.node(source), cls.node(target))

    @classmethod
    def data(cls, edges, crowd, directed):
        """The crowd are users, who rate movie 1, and follow user 0 and are followed by it."""
        others = range(8, 8 + 2 * crowd, 2)
        edges = [*edges, *(edge for other in others for edge in [(other, 1), (other, 0), (0, other)])]
        ids = [cls.node(number) for number in (*range(LOADED), *others)]
        pairs = [sorted(cls.edge(*edge)[:2], key=lambda node: node.startswith("movie")) for edge in edges]
        ends = np.reshape([[ids.index(node) for node in pair] for pair in pairs], (-1, 2)).T
        return replace(
            graph_data(*ends, _features(len(ids)), True, ids),
            types=(NodeType("user", 2), NodeType("movie", 2)),
            relations=_RELATIONS,
            edge_relations=np.int32([0 if target.startswith("movie") else 2 for _, target in pairs]),
            counted=True,
        )

    @staticmethod
    def truth(model, plain):
        ids = {kind: [node for node in plain.features if node.startswith(kind)] for kind in ("user", "movie")}
        x = {kind: np.float32([plain.features[node] for node in own]) for kind, own in ids.items()}
        pairs = {each.key: [] for each in _RELATIONS}
        for (source, target, key), (copies, _) in plain.edges.items():
            pairs[key] += [(ids[key[0]].index(source), ids[key[2]].index(target))] * copies
        with torch.no_grad():
            out = module_of(model)(
                {kind: torch.tensor(rows).reshape(-1, 2) for kind, rows in x.items()},
                {key: torch.tensor(own, dtype=torch.long).reshape(-1, 2).T for key, own in pairs.items()},
            )
        return ids["user"] + ids["movie"], torch.cat([out["user"], out["movie"]]).numpy()


def _hetero():
    graph = data.HeteroData({each.key: {} for each in _RELATIONS}, user={}, movie={})
    return to_hetero(TwoLayers(nn.SAGEConv(2, 4), nn.SAGEConv(4, 2)), graph)


@cache
def module_of(model):
    makers = {
        "mean": lambda: nn.GraphSAGE(2, 4, 3, 2, act="tanh"),
        "gcn": lambda: nn.GCN(2, 4, 2, 2),
        "gat": lambda: nn.GAT(2, 4, 2, 2, heads=2, act="elu"),
        "typed": _hetero,
    }
    return shaken(makers[model])


def imported(model, graph):
    return from_module(module_of(model), head="values", graph=graph).model
