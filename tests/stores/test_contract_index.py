"""Every store keeps an index true, whole, and in step with the graph's version."""

import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.work import Work
from constgnn_models.answers import Ask
from constgnn_models.importers import from_module
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes
from support.architectures import ARCHITECTURES, shaken
from support.graphs import full_forward, mixed_graph, with_rows
from support.indexes import ROUNDING, build, estimator, row_errors
from support.plain_graph import PlainGraph
from support.pyg import embeddings
from support.sage import random_sage

MODEL = random_sage([5, 6, 5, 3])
VICTIM = """
import os, signal, sys
from constgnn.operations.home import Home
from constgnn.settings import Settings
from constgnn_models.codec import encode
from constgnn_models.synthetic import random_sage
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes

home, url, name, work = sys.argv[1:]
store = Home(Settings(home=home, store=url, device="cpu")).store

def die_in_mid_build(stage, done, total):
    if stage == ("Storing rows" if url else "Indexing layer 3"):
        os.kill(os.getpid(), signal.SIGKILL)

if work == "build":
    store.add_index(name, Order("model", encode(random_sage([5, 6, 5, 3])), 0.5), None, die_in_mid_build)
for step in range(10**6):
    store.apply(name, Changes([("0", [step % 3] * 5), (f"n{step}", [1] * 5)], [(f"n{step}", "1")]))
    print(flush=True)
"""


@pytest.fixture
def plain(store, name):
    """The graph `name`, indexed and then changed."""
    store.publish(name, data := mixed_graph(nodes=120), seed=1)
    build(store, name, MODEL, 0.05)
    made = PlainGraph(data)
    change(made, name, store)
    return made


def change(plain, name, *stores, seed=0):
    random = np.random.default_rng(seed)
    for _ in range(2):
        plain.apply(changes := plain.random_changes(random))
        for store in stores:
            store.apply(name, changes)


@pytest.mark.parametrize("sampled", [True, pytest.param(False, marks=pytest.mark.slow_on_neo4j)])
@pytest.mark.slow_on_neo4j
def test_a_copy_keeps_the_index_and_one_history_gives_one_answer(store, replica, reference, name, sampled):
    mixed = ARCHITECTURES["`GATConv`, with three layers a mean and a maximum, `GCNConv`"]
    module = shaken(ARCHITECTURES["`GraphSAGE()`"] if sampled else mixed, 5, 4, 3, 2)
    model, plain = from_module(module, head="values").model, PlainGraph(data := mixed_graph(nodes=120))
    store.publish(name, data, seed=1)
    build(store, name, model, 0.05)
    change(plain, name, store)
    store.copy(name, reference)
    reference.copy(name, store, replace=True)
    change(plain, name, replica, reference, seed=1)
    ids, truth = (data := plain.data()).ids.to_pylist(), embeddings(module, data)
    for epsilon in (1e30, 0.04, 1e-9, 0):
        count = 2 if sampled and epsilon < 1 else None  # the two hubs
        here, there = (
            estimator(each, name, model).embed(ids[:count], Ask(epsilon), 1) for each in (store, reference)
        )
        assert (np.linalg.norm(here.values - truth[:count], axis=1) <= here.bounds + ROUNDING).all()
        np.testing.assert_allclose(here.values, there.values, atol=ROUNDING)
        assert np.array_equal(here.counts, there.counts) and (epsilon < 0.04 or here.indexed.all())
    assert sampled or not check_graph(store, name).findings


def test_building_again_and_dropping_raise_the_version(store, name, plain):
    before = store.open(name).info
    build(store, name, MODEL, 0.01)
    assert row_errors(store, name, MODEL, plain).max() < ROUNDING
    info = store.open(name).info
    assert (info.version, [index.tolerance for index in info.indexes]) == (before.version + 1, [0.01])

    assert store.drop_indexes(name, lambda index: True) == list(info.indexes)
    after = store.open(name).info
    assert (after.version, after.columns.keys()) == (info.version + 1, {"features", "sums"})
    change(plain, name, store, seed=1)
    plain.assert_equals(store.open(name))


@pytest.mark.slow_on_neo4j
def test_a_reload_is_indexed_before_it_is_published(store, name, plain):
    store.publish(name, data := mixed_graph(nodes=90, seed=1), replace=True)
    assert row_errors(store, name, MODEL, PlainGraph(data)).max() < ROUNDING
    with pytest.raises(InvalidRequest, match="constgnn index --drop"):
        store.publish(name, mixed_graph(width=4), replace=True)
    assert store.open(name).info.nodes == 90


def test_check_finds_a_wrong_row_and_a_lost_one_and_repairs_them(store, name, plain):
    graph = store.open(name)
    (index,), vertices = graph.info.indexes, graph.find(["0", "1"])
    wrong = graph.index(index.columns[-1], vertices[:1]).copy()
    wrong.view(np.float64)[0, 3] += 0.01
    store.commit(
        name, lambda held: with_rows(held.info, index.columns[-1], vertices[:1], wrong, vertices[1:])
    )
    (finding,) = check_graph(store, name).findings
    assert finding.startswith("2 of the nodes, such as '0', '1', have rows in the index of model model@")
    with pytest.raises(Interrupted, match="run `constgnn index`"):
        estimator(store, name, MODEL).embed(["1"], Ask(0.05))
    assert check_graph(store, name, repair=True).written.indexes[0].tolerance == 0.05
    assert not check_graph(store, name).findings
    row_errors(store, name, MODEL, plain)


def test_a_writer_with_no_indexer_is_refused(store, name, plain, monkeypatch):
    monkeypatch.setattr(store, "indexer", None)
    with pytest.raises(InvalidRequest, match="without the means to keep an index"):
        store.apply(name, Changes(remove_nodes=["0"]))
    plain.assert_equals(store.open(name))


@pytest.mark.slow_on_neo4j
def test_under_writes_each_row_is_true_of_the_version_that_it_names(settings, store, name):
    engine, model, done = Engine(settings), random_sage([5, 6, 3]), threading.Event()
    saved = engine.registry.save(f"m{secrets.token_hex(4)}", model)
    store.publish(name, data := mixed_graph(nodes=120))
    version = store.add_index(name, Order(saved.name, engine.registry.content(saved), 0)).version
    plain, truths = PlainGraph(data), {version: full_forward(model, data)[:3]}

    def write():
        try:
            for step in range(1, 13):
                rows = [(node, [step % 4] * 5) for node in ("0", "1", f"n{step}")]
                plain.apply(changes := Changes(rows, [(f"n{step}", "2")], [], [f"n{step - 2}"]))
                truths[version + step] = full_forward(model, plain.data())[:3]
                store.apply(name, changes)
        finally:
            done.set()

    work, seen = Work(Embed(name, saved.name, Ask(0.01)), [(node, None) for node in "012"], True), set()
    with engine.store, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while not done.wait(0.001):
            for place, reply in enumerate(work.reply(work.run(engine))["results"]):
                assert reply["consistent"] and reply["queries"]["total"] == 1
                np.testing.assert_allclose(
                    reply["embedding"], truths[reply["graph_version"]][place], atol=ROUNDING
                )
                seen.add(reply["graph_version"])
        writer.result()
    assert len(seen) > 2


def test_a_row_read_through_an_old_handle_names_its_own_version(settings, store, name, plain):
    old = estimator(store, name, MODEL)
    newer = store.apply(name, Changes([("0", [2.0] * 5)])).version
    versions = old.embed(["0"], Ask(0.05)).row_versions
    assert (versions[0] == newer) == bool(settings.store) and old.graph.consistent()


@pytest.mark.slow
@pytest.mark.parametrize("work", ["build", "write"])
def test_kill_9_leaves_the_graph_clean(settings, store, name, plain, work):
    line = [sys.executable, "-c", VICTIM, settings.home, settings.store or "", name, work]
    for batches in (0,) if work == "build" else (2, 3, 5):
        with subprocess.Popen(line, stdout=subprocess.PIPE) as victim:
            for _ in range(batches):
                victim.stdout.readline()
            if batches:
                threading.Timer(0.004 * batches, victim.kill).start()
            assert victim.wait(300) == -signal.SIGKILL
        assert not check_graph(store, name).findings
        assert [index.tolerance for index in store.open(name).info.indexes] == [0.05]
    build(store, name, MODEL, 0.2)
    assert not check_graph(store, name).findings
