"""An answer keeps its bound unless writes keep changing what it reads. Only then is no label certified."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import constgnn
from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.errors import Interrupted
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph
from support.random_balls import untrained

MODELS = {"sage": replace(random_sage([5, 6, 2]), classes=("a", "b")), "rbs": untrained(scale=20)}


@pytest.fixture
def gnn(settings, store, name):
    store.publish(name, mixed_graph(), seed=1)
    store.apply(name, Changes([("loner", [1.0] * 5)]))
    for kind, model in MODELS.items():
        Registry(settings.home / "models").save(kind, model)
    with constgnn.Local(settings.home, store=settings.store, device="cpu") as opened:
        yield opened


@pytest.fixture
def race(store, name, monkeypatch):
    """From now on, each time that the service opens the graph, the next of these batches lands."""
    real = type(store).open

    def start(batches):
        def open_then_write(self, graph):
            handle = real(self, graph)
            if self is not store and (batch := next(batches, None)):
                store.apply(name, batch)
            return handle

        monkeypatch.setattr(type(store), "open", open_then_write)

    return start


def around_the_hub():
    edges = [("0", str(other)) for other in range(1, 40)]
    return (Changes(add_edges=edges) if turn % 2 else Changes(remove_edges=edges) for turn in count())


def classify(gnn, name, kind):
    terms = {"graph": name, "model": kind}
    return gnn.classify_node(0, epsilon=0, **terms) if kind == "sage" else gnn.classify_graph(**terms)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow_on_neo4j
def test_writes_that_keep_changing_what_is_read_take_the_certificate_away(settings, gnn, name, kind, race):
    calm = classify(gnn, name, kind)
    race(around_the_hub())
    raced = classify(gnn, name, kind)
    assert calm.consistent and calm.label_certified
    assert raced.label_certified == raced.consistent == (not settings.store)


def test_writes_to_what_is_not_read_leave_the_first_reading_standing(gnn, store, name, race):
    def ask():
        return gnn.embed(0, graph=name, model="sage", epsilon=0), gnn.estimate("local-clustering", graph=name)

    (hub, estimate), version = ask(), store.open(name).info.version
    race(Changes([("loner", [1 + 1 / turn] * 5), (f"new {turn}", [1.0] * 5)]) for turn in count(2))
    raced = gnn.estimate("local-clustering", graph=name), gnn.embed(0, graph=name, model="sage", epsilon=0)
    assert [(each.consistent, each.graph_version - version) for each in raced] == [(True, 0), (True, 1)]
    assert raced[0] == estimate and np.array_equal(raced[1].embedding, hub.embedding)


@pytest.mark.slow_on_neo4j
def test_a_spoilt_reading_is_made_again_and_states_its_second_chance(settings, gnn, name, race):
    race(iter([next(around_the_hub())]))
    raced, later = (gnn.estimate("local-clustering", graph=name, epsilon=0.03) for _ in range(2))
    assert raced.consistent and later.delta == 0.05
    if settings.store:
        assert (raced.graph_version, raced.value, raced.delta) == (later.graph_version, later.value, 0.1)


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize("directed", [False, True])
def test_whatever_an_overtaken_handle_calls_consistent_is_of_its_version(store, reference, name, directed):
    random, verdicts = np.random.default_rng(0), []
    data = graph_data(*random.integers(30, size=(2, 45)), random.uniform(size=(30, 2)), directed=directed)
    for each in store, reference:
        each.publish(name, data, seed=1, mean_threshold=1)

    def oracles(graph, vertex, node):
        at = np.array([vertex])
        yield lambda: graph.find([node])
        yield lambda: graph.ids(at)
        yield lambda: graph.degree(at)
        yield lambda: graph.in_lists(at)[1]
        yield lambda: np.sort(graph.out_lists(at)[1])
        yield lambda: graph.feature(at)
        yield lambda: graph.rows("sums", at).round(9)
        yield lambda: graph.adjacency(np.arange(graph.info.nodes), at.repeat(graph.info.nodes))

    for turn in range(8):
        truth = reference.open(name)
        ids = truth.ids(np.arange(truth.info.nodes))
        a, b, c, d, gone = (ids[vertex] for vertex in random.choice(len(ids), 5, replace=False))
        probes = [(ids.index(node), node, which) for node in (a, b, c, gone, ids[-1]) for which in range(8)]
        handles = [store.open(name) for _ in probes]
        cut = [(ids[source], c) for source in truth.in_lists(truth.find([c]))[1][:1]]
        batches = (
            Changes([(a, random.uniform(size=2)), (f"new {turn}", [0.5, 0.5])], [(b, d)]),
            Changes([], [], cut, [gone] * (turn % 2)),
        )
        for batch in batches:
            store.apply(name, batch), reference.apply(name, batch)
        for graph, (vertex, node, which) in zip(handles, probes, strict=True):
            try:
                value = list(oracles(graph, vertex, node))[which]()
            except Interrupted:
                continue
            verdicts.append(graph.consistent())
            if graph.consistent():
                np.testing.assert_array_equal(value, list(oracles(truth, vertex, node))[which]())
    assert verdicts.count(True) > 100
