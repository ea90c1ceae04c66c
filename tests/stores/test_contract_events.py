"""Edges with ids, features and times, against a dict and against PyG."""

import threading
from functools import partial

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local, UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes, Edge
from support.events import Embedder, Ledger

KINDS = {
    "directed": {"features": 2, "directed": True},
    "undirected, with weights": {"features": 2, "weighted": True},
    "with types": {"features": {"node": 2}, "relations": [("node", "pays", "node")], "directed": True},
}


@pytest.fixture
def gnn(settings):
    with Local(settings.home, store=settings.store) as opened:
        yield opened


def assert_answers(gnn, name, module, ledger, **options):
    truth = module(*ledger.tensors()).detach().numpy()
    for epsilon in 1e30, 1e-3, 0:
        found = gnn.embed_many(ledger.nodes, epsilon=epsilon, graph=name, model=name, **options)
        slack = 1e-5 * np.abs(truth).max()
        assert (np.linalg.norm(found.matrix - truth, axis=1) <= found.error_bounds + slack).all()


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize("kind", KINDS)
def test_random_writes_leave_what_the_rules_say_and_the_index_follows(gnn, store, reference, name, kind):
    torch.manual_seed(0)
    random, module, idle = np.random.default_rng(len(kind)), Embedder(), kind != "directed"
    ledger = Ledger(20, "undirected" in kind, idle)
    draw = partial(ledger.random_change, random, "node:" * ("types" in kind), "weights" in kind)
    gnn.create(name, edge_features=2, window=20, **KINDS[kind])
    gnn.set_window(name, 20, drop_idle=idle)
    gnn.import_module(module, graph=name, model=name)
    gnn.index(name, name, tolerance=0.05)
    for step in range(10):
        change = draw() | ({"now": ledger.clock + 15} if step == 6 else {})
        losses = ledger.change(**change)
        if step % 3 == 2:
            assert_answers(gnn, name, module, ledger, assume=change)
        reply = gnn.change(name, **change)
        assert (reply.expired, reply.late, reply.edges) == (*losses, len(ledger.edges))
        assert_answers(gnn, name, module, ledger)
        if step == 4 and hasattr(store, "compact"):
            store.compact(name)
    ledger.assert_stored(gnn, name)
    assert not check_graph(store, name).findings

    store.copy(name, reference)
    reference.copy(name, store, replace=True)
    ledger.window = 5
    ledger.change()
    gnn.set_window(name, 5)
    ledger.assert_stored(gnn, name)
    assert_answers(gnn, name, module, ledger)
    assert not check_graph(store, name).findings and not check_graph(reference, name).findings


def test_a_repeat_changes_nothing_and_a_refusal_loses_nothing(gnn, name):
    gnn.create(name, features=0, directed=True, edge_features=1, window="1h")
    edge = {"id": 7, "source": "a", "target": "b", "features": [1.5], "time": "2024-01-31T10:30:00+01:00"}
    with pytest.raises(UnknownNode, match="create_nodes"):
        gnn.change(name, add_edges=[edge])
    first = gnn.change(name, add_edges=[edge, edge], create_nodes=True)
    assert gnn.change(name, add_edges=[edge | {"time": 1706693400}]) == first and first.edges == 1
    for wrong, cause in [
        ({"time": 1706693400_000}, "more than a window ahead"),
        ({"time": None}, "no time"),
        ({"time": "01/02/2024"}, "its day or its month first"),
        ({"features": [1, 2]}, "2 features"),
        ({"features": [1e30]}, "within 1e.18"),
        ({"id": ""}, "edge id"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            gnn.change(name, add_edges=[edge | {"id": 8}, edge | wrong])
    assert gnn.graphs()[name].version == first.graph_version
    late = gnn.change(
        name, add_edges=[edge | {"id": 9, "source": "new"}], now="2024-02-01", create_nodes=True
    )
    assert (late.nodes, late.edges, late.expired, late.late) == (2, 0, 1, 1)


def test_batches_that_share_a_commit_count_as_they_would_alone(gnn, store, name):
    gnn.create(name, features=0, directed=True, window=10)
    lines = [[("a", 1), ("b", 2)], [("c", 11)], [("x", 99)], [("b", 12), ("d", 1)], [("e", 21)], [("e", 3)]]
    batches = [
        Changes(add_edges=[Edge("u", "v", id=key, time=time) for key, time in line], create_nodes=True)
        for line in lines
    ]
    held, go = threading.Event(), threading.Event()
    blocker = threading.Thread(target=store.commit, args=(name, lambda _: (held.set(), go.wait(), None)[-1]))
    blocker.start()
    held.wait()
    futures = [store.submit(name, each) for each in batches]
    go.set()
    blocker.join()
    with pytest.raises(InvalidRequest, match="ahead"):
        futures.pop(2).result()
    outcomes = [each.result() for each in futures]
    assert [each[2:4] for each in outcomes] == [(0, 0), (1, 0), (0, 1), (1, 0), (0, 1)]
    assert len({each.info.version for each in outcomes}) == 1
    assert [each.id for each in gnn.neighbors("v", graph=name).neighbors] == ["b"]


def test_a_read_that_a_write_to_its_events_overtakes_says_so_or_keeps_its_version(gnn, store, replica, name):
    gnn.create(name, features=0, edge_features=1)
    edge = {"id": "e", "source": "a", "target": "b", "features": [1]}
    gnn.change(name, add_edges=[edge], create_nodes=True)
    before = (handle := replica.open(name)).entries(["0.0"])
    gnn.change(name, add_edges=[edge | {"features": [2]}])
    assert store.open(name).entries(["0.0"]) != before
    assert handle.entries(["0.0"]) == before or not handle.consistent()


@pytest.mark.slow_on_neo4j
def test_a_backlog_may_span_several_windows_but_may_not_leap_one(gnn, name):
    def send(*times):
        edges = [{"id": f"at {time}", "source": "a", "target": "b", "time": time} for time in times]
        return gnn.change(name, add_edges=edges, create_nodes=True)

    gnn.create(name, features=0, window=10)
    send(0)
    assert send(24, 8, 16).edges == 2
    with pytest.raises(InvalidRequest, match="the edge 'at 41' has the time 41"):
        send(30, 41)
