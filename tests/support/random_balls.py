"""Graphs and models for the tests of random balls."""

from functools import cache

import networkx as nx
import numpy as np
import torch

from constgnn_models.random_balls.families import family_collection
from constgnn_models.random_balls.gnn import RbsGnn
from constgnn_models.random_balls.model import Inputs, Rbs, Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, train
from constgnn_storage.memory import MemoryGraph
from support.graphs import graph_data


def from_networkx(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    ends = np.array(graph.edges, np.int32).reshape(-1, 2)
    return graph_data(ends[:, 0], ends[:, 1], np.empty((len(graph), 0)), graph.is_directed())


def in_memory(graph):
    return MemoryGraph("test", from_networkx(graph))


def untrained(shape=None, inputs=None, classes=("a", "b", "c"), scale=1.0):
    """Every weight is random, so that every input matters. A large `scale` makes draws disagree."""
    model = Rbs(shape or Shape(), inputs or Inputs(), classes, 8, 2, {})
    torch.manual_seed(0)
    module = RbsGnn(model)
    with torch.no_grad():
        module.embed.weight.normal_(0, 0.3)
        module.head[-1].weight.mul_(scale)
    model.weights.update({name: tensor.numpy() for name, tensor in module.state_dict().items()})
    return model


@cache
def family_model(balls=3):
    torch.set_num_threads(1)
    recipe = RbsRecipe(epochs=10, hidden=16, layers=2, batch=32, learning_rate=0.01)
    return train(Examples.of_graphs(family_collection(150)), Shape(balls=balls), "degree", recipe).model
