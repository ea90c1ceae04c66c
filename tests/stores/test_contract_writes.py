from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.errors import InvalidRequest, UnknownGraph, UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes, Edge
from support.graphs import graph_data, mixed_graph
from support.plain_graph import PlainGraph, numbering

ONES = np.ones(5)


@pytest.mark.parametrize("directed", [False, True])
def test_every_change_is_seen_by_the_next_read_on_another_replica(store, replica, name, directed):
    data, random = mixed_graph(directed), np.random.default_rng(1)
    plain, version = PlainGraph(data), store.publish(name, data).info.version
    plain.assert_equals(replica.open(name))
    for step in range(1, 5):
        changes = plain.random_changes(random, 40)
        plain.apply(changes)
        assert store.apply(name, changes).version == replica.open(name).info.version == version + step
        plain.assert_equals(replica.open(name))


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"add_edges": [("new", "0"), ("0", "nobody")]}, UnknownNode, "'nobody'"),
        ({"upsert_nodes": [("new", ONES), ("0", [1, 2])]}, InvalidRequest, "2 features"),
        ({"upsert_nodes": [("new", ONES), ("0", ONES * np.nan)]}, InvalidRequest, "finite"),
        ({"upsert_nodes": [("new", ONES), ("0", ONES * 1e39)]}, InvalidRequest, "finite"),
        ({"upsert_nodes": [("new", ONES), ("far", ONES * 1e3)]}, InvalidRequest, "'far'.*radius limit"),
        ({"upsert_nodes": [("new", ONES), ("", ONES)]}, InvalidRequest, "node id"),
        ({"upsert_nodes": [("new", ONES), ("é" * 257, ONES)]}, InvalidRequest, "512 bytes"),
        ({"upsert_nodes": [("new", ONES), ("\ud800", ONES)]}, InvalidRequest, "UTF-8"),
    ],
)
@pytest.mark.slow_on_neo4j
def test_a_bad_batch_changes_nothing_and_does_not_spend_its_id(store, name, bad, error, message):
    data = mixed_graph(nodes=80)
    version = store.publish(name, data).info.version
    good = {
        "upsert_nodes": [("new", ONES)],
        "add_edges": [("new", "0")],
        "remove_nodes": ["3"],
        "batch_id": "b",
    }
    with pytest.raises(error, match=message):
        store.apply(name, Changes(**good | bad))
    PlainGraph(data).assert_equals(store.open(name))
    assert store.apply(name, Changes(**good)).version == version + 1


def test_a_batch_is_safe_to_send_twice(store, name):
    store.publish(name, mixed_graph(nodes=80))
    changes = Changes(
        [("a", ONES), ("b", ONES)], [("a", "b"), ("a", "0"), ("5", "0")], [("1", "0")], ["5", "b"]
    )
    version, before = store.apply(name, changes).version, numbering(store.open(name))
    assert store.apply(name, changes).version == version
    assert (
        store.apply(name, Changes(remove_edges=[("x", "0")], remove_nodes=["x", "\ud800"])).version == version
    )
    assert numbering(store.open(name)) == before


def test_a_late_repeat_of_a_batch_id_is_ignored(store, replica, name):
    store.publish(name, graph_data([0], [1], np.zeros((3, 1))))
    adding = Changes(add_edges=[("0", "2")], batch_id="first {\0'")
    idle = Changes(add_edges=[("0", "1")], batch_id="changed nothing")
    store.apply(name, adding), store.apply(name, idle)
    version = store.apply(name, Changes(remove_edges=[("0", "1"), ("0", "2")])).version
    assert replica.apply(name, adding).version == replica.apply(name, idle).version == version
    assert replica.open(name).info.edges == 0
    store.publish(name, graph_data([0], [1], np.zeros((3, 1))), replace=True)
    assert store.apply(name, adding).edges == 2


def test_other_changes_under_a_used_batch_id_are_refused(store, replica, name):
    store.publish(name, graph_data([0], [1], np.zeros((3, 1))))
    first = Changes([("a", [1]), ("b", [2])], [("0", "2"), ("a", "b")], batch_id="x")
    idle = Changes(add_edges=[("0", "1")], batch_id="idle")
    assert store.accept(name, first).applied and store.accept(name, idle).applied
    reordered = Changes([("b", np.float32([2])), ("a", [1.0])], [Edge("a", "b"), ("0", "2")], batch_id="x")
    assert not replica.accept(name, reordered).applied and not replica.accept(name, idle).applied
    for other in (
        replace(first, upsert_nodes=[("a", [1]), ("b", [3])]),
        replace(first, add_edges=[("0", "2")]),
        replace(first, add_edges=[], remove_edges=first.add_edges),
        replace(idle, remove_nodes=["1"]),
    ):
        with pytest.raises(InvalidRequest, match="other changes under the batch id"):
            replica.apply(name, other)
    with pytest.raises(UnknownNode):
        store.apply(name, Changes(add_edges=[("0", "nobody")], batch_id="refused"))
    info, applied, *_ = store.accept(name, Changes(remove_nodes=["b"], batch_id="refused"))
    assert (applied, info.nodes, info.edges) == (True, 4, 2)


@pytest.mark.slow_on_neo4j
def test_batch_ids_survive_a_copy_in_both_directions(store, reference, name):
    reference.publish(name, graph_data([0], [1], np.zeros((3, 1))))
    adding = Changes(add_edges=[("0", "2")], batch_id="z/é")
    reference.apply(name, adding), reference.apply(name, Changes(remove_edges=[("0", "2")], batch_id="a"))
    reference.copy(name, store)
    store.apply(name, Changes(batch_id="m"))
    store.copy(name, reference, replace=True)
    for each in (store, reference):
        info, applied, *_ = each.accept(name, adding)
        assert not applied and info.edges == 1
        assert [receipt.batch_id for receipt in each.receipts(name)] == ["z/é", "a", "m"]
        with pytest.raises(InvalidRequest, match="other changes"):
            each.apply(name, Changes(batch_id="a"))


def test_a_copy_leaves_out_the_id_of_a_batch_that_it_missed(reference, store, name, monkeypatch):
    reference.publish(name, graph_data([0], [1], np.zeros((3, 1))))
    late, receipts = Changes(add_edges=[("0", "2")], batch_id="late"), reference.receipts

    def after_a_write(name, batch_ids=None):
        return (batch_ids or reference.apply(name, late)) and receipts(name, batch_ids)

    monkeypatch.setattr(reference, "receipts", after_a_write)
    assert reference.copy(name, store).edges == 1
    assert store.apply(name, late).edges == 2


def test_ids_are_opaque_text(store, name):
    ids = ["007", "7", "a/b", "Zoë", "x" * 512, " ", "{tag}", "a:b\n", "`') //", "\0", "😀"]
    store.create(name, 0, directed=True)
    store.apply(name, Changes([(node, []) for node in ids], [(node, "7") for node in ids]))
    graph = store.open(name)
    assert graph.ids(np.arange(len(ids))) == ids
    assert graph.find(["", *ids, "07", "\ud800"]).tolist() == [-1, *range(len(ids)), -1, -1]
    assert graph.degree(np.array([1])) == len(ids)


def test_a_mean_stays_true_as_its_node_crosses_the_threshold(store, name):
    data = graph_data(range(1, 32), [0] * 31, np.random.default_rng(0).normal(size=(40, 3)))
    plain, spokes = PlainGraph(data), [(str(leaf), "0") for leaf in (32, 33, 34)]
    store.publish(name, data)
    rising, falling = ([Changes(**{way: [edge]}) for edge in spokes] for way in ("add_edges", "remove_edges"))
    rewrite = [Changes([("1", [value] * 3)]) for value in (1, 2)]
    for changes in [*rising, rewrite[0], *falling, rewrite[1], *rising, Changes(remove_nodes=["2", "3"])]:
        plain.apply(changes), store.apply(name, changes)
        plain.assert_equals(store.open(name))


def test_an_outlier_leaves_no_trace_in_a_mean(store, name):
    data = graph_data(range(50), [0] * 50, np.random.default_rng(0).normal(size=(50, 2)))
    store.publish(name, data), store.set_radius_limit(name, None)
    store.apply(name, Changes([("far", [9e17, 0]), ("9", [0, 1e17])], [("far", "0")]))
    store.apply(name, Changes([("9", data.features[9])], remove_nodes=["far"]))
    PlainGraph(data).assert_equals(store.open(name))


def test_the_ball_grows_to_the_limit_and_is_otherwise_the_same_object(store, name):
    info = store.publish(name, graph_data([0], [1], [[-1.0], [1.0]])).info
    assert info.radius_limit == pytest.approx(10)
    ball = store.open(name).info.ball
    store.apply(name, Changes([("inside", [0.5])]))
    assert store.open(name).info.ball is ball
    assert store.apply(name, Changes([("outside", [9])])).ball.radius == pytest.approx(9)
    with pytest.raises(InvalidRequest, match="radius limit"):
        store.apply(name, Changes([("beyond", [-11])]))
    with pytest.raises(InvalidRequest, match="at least its radius"):
        store.set_radius_limit(name, 5)
    store.set_radius_limit(name, 12)
    store.apply(name, Changes([("beyond", [-11])]))
    assert (store.open(name).info.ball.radius, store.open(name).info.radius_limit) == pytest.approx((11, 12))


def test_a_version_never_restarts(store, replica, name):
    created = store.create(name, 2)
    assert (created.nodes, created.width, created.radius_limit) == (0, 2, None)
    assert name in replica.names()
    with pytest.raises(InvalidRequest, match="exists"):
        replica.create(name, 2)
    written = store.apply(name, Changes([("a", [1e6, 2])]))
    assert written.ball.radius == 0 and replica.open(name).info.nodes == 1
    replaced = store.publish(name, mixed_graph(nodes=80), replace=True).info
    assert replaced.seed == written.seed != created.seed and replica.open(name).info.nodes == 80
    store.drop(name)
    assert name not in replica.names()
    for refused in (replica.open, replica.drop, lambda name: replica.apply(name, Changes())):
        with pytest.raises(UnknownGraph):
            refused(name)
    assert created.version < written.version < replaced.version < replica.create(name, 3).version
    assert store.open(name).find(["a", "0"]).tolist() == [-1, -1]


def test_writers_on_two_replicas_corrupt_nothing(store, replica, name):
    data = mixed_graph(nodes=80)
    plain, version = PlainGraph(data), store.publish(name, data).info.version
    batches = [Changes([(f"n{i}", ONES * i / 20)], [(f"n{i}", "0")], [(str(i + 2), "0")]) for i in range(20)]
    with ThreadPoolExecutor(4) as pool:
        written = pool.map(
            lambda writer, changes: writer.apply(name, changes), [store, replica] * 10, batches
        )
        versions = {info.version for info in written}
    assert versions == set(range(version + 1, store.open(name).info.version + 1))
    for changes in batches:
        plain.apply(changes)
    plain.assert_equals(store.open(name))
    assert not check_graph(store, name).findings


def test_a_handle_that_says_it_is_consistent_saw_one_version(store, name):
    store.publish(name, graph_data([1], [0], np.zeros((3, 1))))
    graph, hub = store.open(name), np.array([0])
    assert graph.degree(hub) == 1 and graph.consistent()
    store.apply(name, Changes(add_edges=[("2", "0")]))
    assert graph.degree(hub) == 1 or not graph.consistent()
