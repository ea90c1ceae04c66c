import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.sampling import components, draw_budget, draw_keys, grow, sample
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, UnknownNode
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.induced import pair_count, split
from constgnn_storage.sampling.meter import Meter, Queries
from constgnn_storage.sampling.subgraphs import part_budget, read_part
from constgnn_storage.stores.redis import RedisStore
from support import redis_servers
from support.graphs import adjacency_matrix, mixed_graph
from support.random_balls import from_networkx, in_memory


def dense(draw):
    matrix = np.zeros((len(draw.vertices),) * 2)
    np.add.at(matrix, (np.repeat(np.arange(len(matrix)), np.diff(draw.starts)), draw.neighbors), 1)
    return matrix


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("shape", [Shape(1, 1, 1), Shape(2, 3, 3), Shape(3, 2, 2, rooted=True)])
def test_a_draw_is_the_induced_subgraph(publish, directed, shape):
    data = mixed_graph(directed)
    graph, whole, root = publish(data), adjacency_matrix(data).toarray(), 1 if shape.rooted else None
    draws = sample(Meter(graph, 1), shape, draw_keys(5, 0, 40), root)
    for number in range(40):
        draw, meter = draws.part(number, number + 1), Meter(graph, 1)
        expected = whole[np.ix_(draw.vertices, draw.vertices)] * (1 - np.eye(len(draw.vertices)))
        assert (dense(draw) == expected).all()
        assert (draw.degrees == whole.sum(axis=1)[draw.vertices]).all()
        assert (components(draw.starts, draw.neighbors) == connected_components(expected)[1]).all()
        assert root in (None, draw.vertices[draw.roots[0]])
        alone = sample(meter, shape, draw_keys(5, number, 1), root)
        assert all(np.array_equal(*pair) for pair in zip(alone, draw, strict=True))
        assert meter.counts.sum() <= draw_budget(shape, directed)


@pytest.mark.parametrize("directed", [False, True])
def test_memory_and_stores_give_the_same_draws(publish, directed):
    data = mixed_graph(directed)
    with redis_servers.single() as url, RedisStore(url) as remote:
        remote.publish("remote", data)
        meters = [Meter(graph, 1) for graph in (publish(data), MemoryGraph("g", data), remote.open("remote"))]
        first, *others = (sample(meter, Shape(), draw_keys(3, 0, 50)) for meter in meters)
    for draws, meter in zip(others, meters[1:], strict=True):
        assert all(np.array_equal(*pair) for pair in zip(first, draws, strict=True))
        assert (meter.counts == meters[0].counts).all()


@pytest.mark.parametrize("directed", [False, True])
def test_the_split_is_the_cheapest_of_all(directed):
    random = np.random.default_rng(0)
    for _ in range(100):
        degrees = random.integers(0, 9, random.integers(1, 8))

        def cost(read, degrees=degrees):
            rest = len(degrees) - sum(read)
            probes = rest * (len(degrees) - 1) if directed else rest * (rest - 1) // 2
            return degrees[np.array(read)].sum() + probes

        read, total = split(np.array([0, len(degrees)]), degrees, directed)
        assert total == cost(read) == min(map(cost, itertools.product([False, True], repeat=len(degrees))))
        assert total <= pair_count(len(degrees), directed)


def test_balls_start_uniformly():
    draws = sample(Meter(in_memory(nx.star_graph(9)), 1), Shape(1, 1, 1), draw_keys(0, 0, 5000))
    assert chisquare(np.bincount(draws.vertices[draws.roots])).pvalue > 0.001


def test_entries_at_one_vertex_draw_independently():
    """From two starts at a star's centre, two rounds of two: four uniform leaves with replacement."""
    keys, meter = draw_keys(0, 0, 20_000), Meter(in_memory(nx.star_graph(4)), 1)
    leaves = np.diff(grow(meter, Shape(2, 2, 2), keys, np.zeros((len(keys), 2), np.int64)).offsets) - 1
    assert chisquare(np.bincount(leaves)[1:], np.array([4, 84, 144, 24]) / 256 * len(keys)).pvalue > 0.001
    leaves = np.diff(grow(meter, Shape(2, 2, 1), keys, np.ones((len(keys), 1), np.int64)).offsets) - 1
    assert chisquare(np.bincount(leaves)[1:], np.array([1, 45, 150, 60]) / 256 * len(keys)).pvalue > 0.001


def test_balls_follow_in_edges():
    meter = Meter(in_memory(nx.path_graph(6, nx.DiGraph)), 1)
    draws = grow(meter, Shape(2, 2, 1), draw_keys(0, 0, 2), np.array([[4], [0]]))
    assert draws.vertices.tolist() == [2, 3, 4, 0]


@pytest.mark.parametrize("directed", [False, True])
def test_a_part_is_the_induced_subgraph(publish, directed):
    data = mixed_graph(directed)
    graph, chosen = publish(data), np.arange(0, 400, 3)
    meter, nodes = Meter(graph, 1), list(map(str, [*chosen[::-1], 0]))
    part = read_part(graph, meter, nodes, True, 10**6)
    targets, sources = np.indices((len(chosen),) * 2).reshape(2, -1)
    assert (
        part.adjacency(sources, targets) == adjacency_matrix(data).toarray()[np.ix_(chosen, chosen)].ravel()
    ).all()
    assert (part.feature(part.find(["6"])) == data.features[6]).all()
    assert meter.counts.sum() <= part_budget(len(chosen), directed)


def test_a_part_does_not_read_its_hub(publish):
    graph = publish(from_networkx(nx.star_graph(20_000)))
    meter = Meter(graph, 1)
    assert read_part(graph, meter, ["0", "1", "2", "3"], False, 100).info.edges == 3
    assert Queries(*meter.counts[0]).total <= 11
    with pytest.raises(BudgetExceeded):
        read_part(graph, Meter(graph, 1, 100), list(map(str, range(50))), False, 100)
    with pytest.raises(UnknownNode, match="'x'"):
        read_part(graph, meter, ["0", "x"], False, 100)


@pytest.mark.parametrize("numbers", [(0, 5, 3), (9, 9, 9), (10**9, 10**9, 1)])
def test_impossible_shapes_are_refused(numbers):
    with pytest.raises(InvalidRequest):
        Shape(*numbers)
