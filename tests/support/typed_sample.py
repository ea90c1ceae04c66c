"""The part of a stored sample that has types, weights and copies. Its model lies in its index."""

import numpy as np
import torch
from torch.nn import Embedding, Linear

from constgnn.operations.engine import estimator_on
from constgnn_models.answers import Ask
from constgnn_models.answers.scores import Vectors, decoded
from constgnn_models.codec import decode
from constgnn_models.importers import from_module
from constgnn_models.network import Network
from constgnn_models.registry import ModelId
from constgnn_storage.graph.types import Relation
from constgnn_storage.writes import Changes, Edge
from support.indexes import build
from support.plain_typed import shop
from support.pyg import nn

NAME, ATTACHED = "typed", "Typed"
"""The second is attached to a user's own data in Neo4j, and equals the first."""
RELATIONS = (
    Relation("user", "rates", "movie", 1),
    Relation("movie", "rev_rates", "user", 0),
    Relation("tag", "marks", "movie", 3),
    Relation("movie", "rev_marks", "tag", 2),
)
DATA = shop(RELATIONS, weighted=True, counted=True)
NODES = ["user:0", "user:77", "movie:0", "movie:9"]
CHANGES = Changes([("user:77", [0.5, 1])], [Edge("user:77", "movie:0", None, -2)], [], ["tag:3"], "first")


class Links(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tags, self.score = Embedding(10, 2), Linear(3, 1)
        self.conv = nn.HeteroConv({each.key: nn.GraphConv((-1, -1), 3) for each in RELATIONS})

    def forward(self, x_dict, edge_index_dict, edge_weight_dict, edge_label_index):
        z = self.conv(x_dict | {"tag": self.tags.weight}, edge_index_dict, edge_weight_dict)
        users, movies = z["user"][edge_label_index[0]].tanh(), z["movie"][edge_label_index[1]].tanh()
        return self.score(users * movies).view(-1) + (users * movies).sum(-1)


def fill(store):
    store.publish(NAME, DATA, seed=3)
    change(store, NAME)


def change(store, name):
    torch.manual_seed(0)
    module, edges = Links(), {each.key: torch.zeros(2, 1).long() for each in RELATIONS}
    module.conv({each.name: torch.ones(1, each.features or 2) for each in DATA.types}, edges)
    build(store, name, from_module(module, graph=store.open(name)).model, 0.05)
    store.apply(name, CHANGES)


def answers(store, name=NAME):
    """From one row each and exactly, with the decoder's scores."""
    graph, found = store.open(name), []
    (index,) = graph.info.indexes
    model = decode("it", graph.weights(index))
    estimator = estimator_on(graph, Network(model), ModelId(index.model, index.model_version))
    for epsilon in (1e30, 0):
        rows = Vectors.of(estimator.embed(NODES, Ask(epsilon)).values, np.zeros(len(NODES)))
        scores, _ = decoded(model.decoder, False, rows.take([1]), rows.take([2, 3]))
        found += [*rows.rows.ravel().tolist(), *scores.tolist()]
    return found
