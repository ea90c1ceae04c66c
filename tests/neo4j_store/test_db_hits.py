"""What the server does for each oracle, by PROFILE of the very queries that the handle sends."""

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import random_sage
from support.graphs import graph_data

pytestmark = [pytest.mark.neo4j, pytest.mark.slow]
SMALL, LARGE = 100, 100_000


def four_hubs(large, directed):
    """Hubs 0 and 1 are adjacent, and of degree SMALL. So are 2 and 3, of degree `large`."""
    sizes = [SMALL - 1, SMALL - 1, large - 1, large - 1]
    sources = np.concatenate([[0, 1, 2, 3], *(4 + np.arange(size) for size in sizes)])
    targets = np.concatenate([[1, 0, 3, 2], np.repeat(np.arange(4), sizes)])
    return graph_data(sources, targets, np.random.default_rng(0).random((large + 3, 2)), directed)


@pytest.fixture(scope="module")
def hubs(store):
    store.publish("hubs", four_hubs(LARGE, directed=False), replace=True, seed=1)
    return "hubs"


def test_db_hits_are_the_same_at_degree_100_and_100_000(store, user, hubs, sent):
    compare_hits(store.open(hubs), LARGE, user, sent)


def test_db_hits_of_an_attached_directed_graph_do_not_grow_with_the_degree(store, user, name, sent):
    store.attach(name, user.put(name, four_hubs(2000, directed=True)), mean_threshold=32)
    compare_hits(store.open(name), 2000, user, sent)


def compare_hits(graph, high, user, sent):
    def hits(hub, degree):
        one, other, slots = np.array([hub]), np.array([hub + 1]), np.arange(degree - 25, degree)
        assert graph.degree(one) == degree == graph.degree(other)
        oracles = {
            "degree": lambda: graph.degree(one),
            "neighbor": lambda: graph.neighbor(np.repeat(one, 25), slots),
            "feature": lambda: graph.feature(one),
            "neighbor_mean": lambda: graph.neighbor_mean(one),
            "vertex": lambda: graph.vertex(np.arange(25, dtype=np.uint64)),
            "adjacency of two hubs": lambda: (
                graph.adjacency(one, other).item() or pytest.fail("not adjacent")
            ),
            "adjacency, absent": lambda: graph.adjacency(one, one).item() and pytest.fail("adjacent"),
            "find": lambda: graph.find([str(hub)]),
        }
        found = {}
        for oracle, call in oracles.items():
            sent.clear()
            call()
            found[oracle] = sum(user.db_hits(query, **parameters) for query, parameters in sent)
        return found

    small, large = hits(0, SMALL), hits(2, high)
    print(large)
    assert small == large
    assert 25 <= large.pop("neighbor") < 5 * 25
    assert max(large.values()) < 25


def test_an_answer_takes_a_few_queries_a_layer(store, hubs, sent):
    estimator = Estimator(store.open(hubs), Network(random_sage([2, 8, 8])))
    for nodes in (["0"], list(map(str, range(4, 504)))):
        sent.clear()
        answers = estimator.embed(nodes, Ask(0))
        print(f"{len(sent)} Cypher queries for {answers.counts.sum()} oracle queries")
        assert len(sent) <= 8 and answers.counts.sum() > 1000
