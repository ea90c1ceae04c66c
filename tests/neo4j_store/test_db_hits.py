"""What the server does for each oracle, by PROFILE of the very queries that the handle sends."""

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import random_sage
from constgnn_storage.neo4j.connection import Connection
from support.graphs import graph_data

pytestmark = pytest.mark.neo4j
SMALL, LARGE = 100, 100_000


@pytest.fixture(scope="module")
def hubs(store):
    """Hubs 0 and 1 are adjacent, and of degree SMALL. So are 2 and 3, of degree LARGE."""
    sizes = [SMALL - 1, SMALL - 1, LARGE - 1, LARGE - 1]
    sources = np.concatenate([[0, 2], *(4 + np.arange(size) for size in sizes)])
    targets = np.concatenate([[1, 3], np.repeat(np.arange(4), sizes)])
    features = np.random.default_rng(0).random((LARGE + 3, 2))
    store.publish("hubs", graph_data(sources, targets, features), replace=True, seed=1)
    return "hubs"


@pytest.fixture
def sent(monkeypatch):
    queries, run = [], Connection.run

    def noting(self, query, /, **parameters):
        queries.append((query, parameters))
        return run(self, query, **parameters)

    monkeypatch.setattr(Connection, "run", noting)
    return queries


def test_db_hits_do_not_depend_on_the_degree(store, user, hubs, sent):
    graph = store.open(hubs)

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

    small, large = hits(0, SMALL), hits(2, LARGE)
    print(large)
    assert small == large
    assert 25 <= large.pop("neighbor") < 5 * 25
    assert max(large.values()) < 15


def test_an_answer_takes_a_few_queries_a_layer(store, hubs, sent):
    estimator = Estimator(store.open(hubs), Network(random_sage([2, 8, 8])))
    for nodes in (["0"], list(map(str, range(4, 504)))):
        sent.clear()
        answers = estimator.embed(nodes, Ask(0))
        print(f"{len(sent)} Cypher queries for {answers.counts.sum()} oracle queries")
        assert len(sent) <= 8 and answers.counts.sum() > 1000
