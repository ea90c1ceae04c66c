import itertools
import json

import networkx as nx
import numpy as np
import pytest

from constgnn_models.random_balls.distance import distance, statistics
from constgnn_models.random_balls.families import FAMILIES, family_graph
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.sampling import draw_keys, sample
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.stores.embedded import EmbeddedStore
from support.random_balls import in_memory


def test_statistics_are_those_of_the_drawn_graph():
    graph = nx.gnm_random_graph(200, 300, 0)
    draws = sample(Meter(in_memory(graph), 1), Shape(3, 3, 3), draw_keys(0, 0, 30))
    for row, vertices in zip(
        statistics(draws).tolist(), np.split(draws.vertices, draws.offsets[1:-1]), strict=True
    ):
        part = graph.subgraph(vertices.tolist())
        degrees, count = [degree for _, degree in part.degree], nx.number_connected_components(part)
        squares, cycles = sum(np.square(degrees)), len(nx.cycle_basis(part))
        assert row == [len(part), sum(degrees), count, degrees.count(1), max(degrees), squares, 2 * cycles]


def test_two_copies_are_at_distance_zero():
    graph = nx.barabasi_albert_graph(500, 3, 0)
    shuffled = nx.Graph(np.random.default_rng(0).permutation(list(graph.edges)).tolist())
    pair = in_memory(graph), in_memory(shuffled)
    assert [distance(pair, draws=300, seed=seed).lower_bound for seed in range(40)] == [0] * 40


@pytest.mark.parametrize("families", list(itertools.combinations(FAMILIES, 2)))
def test_two_families_are_apart(families):
    result = distance([MemoryGraph(name, family_graph(name, 3000, 4)) for name in families], draws=1000)
    print(families, result.lower_bound)
    assert 0.1 < result.lower_bound <= 3 / 8


def test_the_bound_is_below_a_known_distance():
    """At radius 1 a draw is an edge or a lone vertex, so the variation is the share of isolated nodes."""
    some = nx.disjoint_union(nx.cycle_graph(70), nx.empty_graph(30))
    pair = in_memory(nx.cycle_graph(100)), in_memory(some)
    bounds = np.array([distance(pair, 0.2, 2000, 1, seed).lower_bound for seed in range(200)])
    assert (bounds > 0.3 / 2).mean() <= 0.2
    assert bounds.min() > 0.1


def test_the_command(cli, home):
    store = EmbeddedStore(home / "graphs")
    for name, family in (("then", "ring"), ("copy", "ring"), ("now", "hubs")):
        store.publish(name, family_graph(family, 1000, 3), seed=1)
    assert "at least 0," in cli("distance", "then", "copy", "--draws", 500).out
    assert json.loads(cli("distance", "then", "now", "--draws", 500, "--json").out)["lower_bound"] > 0.1
    for arguments, cause in ((["then", "gone"], "gone"), (["then", "now", "--delta", "0"], "delta")):
        outcome = cli("distance", *arguments)
        assert (outcome.code, cause in outcome.err) == (1, True)
