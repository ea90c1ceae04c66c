"""Batches that wait for the writer share a commit. Each keeps its order and its id, and fails alone."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.errors import ConstgnnError, InvalidRequest, Unavailable, UnknownNode
from constgnn_storage.graph.weights import read_weights
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph
from support.indexes import build, row_errors
from support.plain_graph import PlainGraph
from support.plain_typed import PlainTypedGraph, shop
from support.sage import random_sage

MODEL, ONES = random_sage([5, 6, 3]), np.ones(5)


def together(store, name, batches):
    """The outcome of each batch, where all of them have waited for one turn."""
    futures = []
    store.commit(name, lambda graph: futures.extend(store.submit(name, each) for each in batches))
    assert not wait(futures, 120).not_done
    return [future.exception() or future.result() for future in futures]


def spoke(leaf, batch_id=None):
    return Changes(add_edges=[(str(leaf), "0")], batch_id=batch_id)


def lonely(store, name, **options):
    """Ten nodes, with one edge."""
    return store.publish(name, replace(graph_data([8], [9], np.eye(10, 5)), **options)).info.version


def test_waiting_batches_share_one_version_and_one_pass_over_the_index(store, replica, name, monkeypatch):
    plain, passes = PlainGraph(data := mixed_graph(nodes=60)), []
    store.publish(name, data), build(store, name, MODEL, 0.05)
    version = store.open(name).info.version
    monkeypatch.setattr(store, "on_index_update", lambda *work: passes.append(work))
    batches = [Changes([(f"n{i}", ONES * i / 9)], [(f"n{i}", "0")], batch_id=f"b{i}") for i in range(9)]
    batches += [Changes([("n0", ONES)], [("n0", "n1")], [("n2", "0")], ["n3", "7"])]
    outcomes, info = together(store, name, batches), replica.open(name).info
    states = {(each.info.version, each.info.nodes, each.info.edges, each.applied) for each in outcomes}
    assert states == {(version + 1, info.nodes, info.edges, True)} and len(passes) == 1
    kept = [(each.batch_id, each.version) for each in replica.receipts(name)]
    assert kept == [(f"b{i}", version + 1) for i in range(9)]
    for changes in batches:
        plain.apply(changes)
    plain.assert_equals(replica.open(name)), row_errors(replica, name, MODEL, plain)


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize("directed", [False, True])
def test_a_line_of_batches_does_what_they_would_one_after_another(store, reference, name, directed):
    """Few ids and batch ids, so that most batches depend on earlier ones, and many are refused."""
    random, data = np.random.default_rng(int(directed)), graph_data([0], [1], np.eye(6, 5), directed)

    def nodes(chance, *shape):
        return random.integers(8, size=(random.binomial(2, chance), *shape)).astype(str).tolist()

    def batch():
        upserts = [(node, random.normal(size=5) * random.choice([0.5] * 9 + [500])) for node in nodes(0.4)]
        batch_id = str(random.integers(20)) if random.random() < 0.3 else None
        return Changes(upserts, nodes(0.6, 2), nodes(0.3, 2), nodes(0.08), batch_id)

    plain, batches = PlainGraph(data), [batch() for _ in range(60)]
    batches += [batches[at] for at in random.integers(60, size=20)]
    batches = [batches[at] for at in random.permutation(80)]
    store.publish(name, data, mean_threshold=2), reference.publish(name, data, mean_threshold=2)
    outcomes = together(store, name, batches)
    for changes, outcome in zip(batches, outcomes, strict=True):
        try:
            applied = reference.accept(name, changes).applied
        except ConstgnnError as error:
            assert (type(outcome), str(outcome)) == (type(error), str(error))
        else:
            assert outcome.applied == applied
            applied and plain.apply(changes)
    plain.assert_equals(store.open(name))
    assert [each[:2] for each in store.receipts(name)] == [each[:2] for each in reference.receipts(name)]
    assert store.open(name).info.version < reference.open(name).info.version / 1.5


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize("counted", [False, True])
def test_weights_and_copies_come_out_in_the_order_of_the_line(store, name, counted):
    plain, random = PlainTypedGraph(data := shop(weighted=True, counted=counted)), np.random.default_rng(0)
    store.publish(name, data)
    batches = []
    for _ in range(8):
        plain.apply(changes := plain.random_changes(random))
        batches.append(changes)
    assert all(each.applied for each in together(store, name, batches))
    plain.assert_equals(store.open(name))


def test_refusals_cost_the_others_no_commit(store, name):
    version, far = lonely(store, name), Changes([("1", ONES * 1e3)])
    early, late = Changes(add_edges=[("new", "0")]), Changes([("new", ONES), ("1", ONES)])
    outcomes = together(store, name, [spoke(1), early, far, late, early, Changes([("2", [1])]), spoke(2)])
    kinds = [type(each) if isinstance(each, Exception) else each.info.version - version for each in outcomes]
    assert kinds == [1, UnknownNode, InvalidRequest, 1, 1, InvalidRequest, 1]
    assert store.open(name).info.edges == 4


def test_an_id_that_comes_twice_in_one_line_is_applied_once(store, name):
    lonely(store, name, counted=True), store.apply(name, spoke(1, "old"))
    line = [spoke(1, "old"), spoke("x", "a"), spoke(2, "a"), spoke(2, "a"), spoke(3, "a"), spoke(2)]
    old, unknown, first, again, other, _ = together(store, name, line)
    assert (old.applied, first.applied, again.applied) == (False, True, False)
    assert isinstance(unknown, UnknownNode) and "other changes under the batch id" in str(other)
    assert again.info.version >= first.info.version
    copies = read_weights(store.open(name), np.array([0, 0]), np.array([1, 2]))[:, 0]
    assert copies.tolist() == [1, 2]


@pytest.mark.slow_on_neo4j
def test_a_batch_that_the_index_cannot_follow_fails_alone(store, name, monkeypatch):
    plain, follow = PlainGraph(data := mixed_graph(nodes=60)), store.indexer.follow
    store.publish(name, data), build(store, name, MODEL, 0.05)

    def failing(index, difference, *rest):
        update = follow(index, difference, *rest)
        if "bad" in difference.names.values():
            raise MemoryError
        return update

    monkeypatch.setattr(store.indexer, "follow", failing)
    batches = [Changes([(node, ONES)], [(node, "0")], batch_id=node) for node in ("a", "b", "bad", "c", "d")]
    *outcomes, dependent = together(store, name, [*batches, spoke("bad")])
    assert isinstance(outcomes.pop(2), MemoryError) and isinstance(dependent, UnknownNode)
    assert all(each.applied for each in outcomes)
    assert [each.batch_id for each in store.receipts(name)] == ["a", "b", "c", "d"]
    for changes in batches[:2] + batches[3:]:
        plain.apply(changes)
    plain.assert_equals(store.open(name)), row_errors(store, name, MODEL, plain)
    assert not check_graph(store, name).findings


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.slow_on_neo4j
def test_a_failed_commit_is_tried_again_only_if_it_did_not_land(store, name, monkeypatch, landed, ids):
    lonely(store, name, counted=True)
    commit = store.commit

    def failing(name, plan, receipts=()):
        def watched(graph):
            effects = plan(graph)
            bad.append(effects is not None and 3 in effects.recorded)
            if bad[0] and not landed:
                raise Unavailable("no room")
            return effects

        bad = []
        info = commit(name, watched, receipts)
        if bad[0]:
            raise Unavailable("no reply")
        return info

    monkeypatch.setattr(store, "commit", failing)
    outcomes = together(store, name, [spoke(leaf, str(leaf) if ids else None) for leaf in (1, 2, 3, 4)])
    assert [isinstance(each, Unavailable) for each in outcomes] == [landed, landed, True, landed]
    leaves = np.array([1, 2, 3, 4] if landed else [1, 2, 4])
    assert store.open(name).info.edges == 1 + len(leaves)
    assert (read_weights(store.open(name), 0 * leaves, leaves)[:, 0] == 1).all()


def test_an_interrupted_caller_leaves_the_line_to_go_on(store, name, monkeypatch):
    lonely(store, name)
    behind = []

    def interrupted(name):
        monkeypatch.undo()
        behind.append(store.submit(name, spoke(2)))
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "make_room", interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.apply(name, spoke(1))
    assert behind[0].result(60).info.edges == 2 and store.apply(name, spoke(3)).edges == 3


@pytest.mark.slow_on_neo4j
def test_a_process_that_never_stops_writing_lets_another_have_its_turn(store, replica, name):
    lonely(store, name, counted=True)
    begun, done = threading.Event(), threading.Event()

    def stream():
        sent = 0
        while not done.is_set():
            store.apply(name, spoke(1)), begun.set()
            sent += 1
        return sent

    with ThreadPoolExecutor(4) as pool:
        streams = [pool.submit(stream) for _ in range(4)]
        try:
            assert begun.wait(60)
            for _ in range(5):
                replica.apply(name, spoke(2))
        finally:
            done.set()
    copies = read_weights(store.open(name), np.array([0, 0]), np.array([1, 2]))[:, 0]
    assert copies.tolist() == [sum(each.result() for each in streams), 5]
