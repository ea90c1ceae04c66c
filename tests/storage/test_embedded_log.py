"""The embedded store's log: versions that handles keep, compaction, crashes at chosen moments, and damage."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore, cells, kernels, log, overlay
from constgnn_storage.stores.embedded import store as embedded
from constgnn_storage.writes import Changes, Effects, plan_changes
from support.graphs import graph_data, mixed_graph, with_rows
from support.plain_graph import PlainGraph, numbering


@pytest.fixture
def store(tmp_path):
    with EmbeddedStore(tmp_path) as opened:
        opened.publish("g", mixed_graph())
        yield opened


@pytest.fixture
def plain():
    return PlainGraph(mixed_graph())


def change(store, plain, seed):
    changes = plain.random_changes(np.random.default_rng(seed), 40)
    plain.apply(changes)
    return store.apply("g", changes)


def generations(folder):
    return list(folder.glob("g/generation-*"))


def read_every_way(graph, limit=WHOLE, skip=0):
    every = np.arange(graph.info.nodes)
    reads = Reads(every, graph.degree(every), np.full(len(every), limit), every.astype(np.uint64), skip)
    assert all(map(np.array_equal, graph.draw(reads), Graph.draw(graph, reads)))
    np.testing.assert_allclose(graph.gather(reads), Graph.gather(graph, reads), atol=2e-6)
    assert graph.adjacency(every, every).any()


@pytest.mark.parametrize("threshold", [None, 4])
def test_fused_kernels_equal_the_plain_oracles_after_changes(store, plain, threshold):
    store.publish("g", mixed_graph(), mean_threshold=threshold, replace=True)
    for seed, span in enumerate([(WHOLE, 0), (3, 0), (100, 40)]):
        change(store, plain, seed)
        read_every_way(store.open("g"), *span)


def test_the_first_read_after_a_write_compiles_nothing(store, plain):
    compiled = [item for module in (cells, kernels, overlay) for item in vars(module).values()]
    compiled = [item for item in compiled if isinstance(item, Dispatcher)]
    read_every_way(store.open("g"))
    before = [len(item.signatures) for item in compiled]
    change(store, plain, 0)
    read_every_way(store.open("g"))
    assert [len(item.signatures) for item in compiled] == before


def test_a_handle_keeps_its_version_through_writes_compaction_and_drop(store, plain):
    held = []
    for seed in range(8):
        held.append((store.open("g"), PlainGraph(plain.data())))
        change(store, plain, seed)
        if seed == 5:
            before = numbering(store.open("g"))
            store.compact("g")
            assert numbering(store.open("g")) == before
    store.drop("g")
    for graph, as_it_was in held:
        as_it_was.assert_equals(graph)


def test_reads_and_writes_go_on_during_a_compaction(store, plain, tmp_path):
    seeds, ball = iter(range(99)), store.open("g").info.ball
    store.compact("g")
    assert store.open("g").info.ball is ball

    def at_every_stage(*_):
        change(store, plain, next(seeds))
        plain.assert_equals(store.open("g"))

    for stages in 4, 5:  # the features are copied only once they have changed
        assert store.compact("g", at_every_stage).version == store.open("g").info.version - stages
    plain.assert_equals(EmbeddedStore(tmp_path).open("g"))
    assert len(generations(tmp_path)) == 1


def test_a_growing_log_is_compacted_and_no_reader_sees_half_a_batch(store, tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "COMPACT_ABOVE", 100_000)
    first, reader, hub = generations(tmp_path), EmbeddedStore(tmp_path), np.array([0])
    start = store.open("g")
    batches = [Changes([(f"n{i}", np.ones(5))], [(f"n{i}", "0")]) for i in range(150)]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [store.apply("g", changes) for changes in batches])
        while not writing.done():
            graph = reader.open("g")
            added = graph.info.version - start.info.version
            assert graph.in_lists(hub)[1][start.degree(hub)[0] :].tolist() == list(range(400, 400 + added))
    store.close()
    assert writing.result()[-1].nodes == 550 and generations(tmp_path) != first
    assert not check_graph(reader, "g").findings


def test_an_edge_write_reads_and_logs_as_much_at_any_degree(store):
    class Counting:
        def __init__(self, graph):
            self.graph, self.info, self.block_bytes, self.items = graph, graph.info, graph.block_bytes, 0

        def __getattr__(self, name):
            def call(*arguments):
                self.items += len(arguments[name == "rows"])
                return getattr(self.graph, name)(*arguments)

            return call

    costs = []
    for degree in (100, 1_000_000):
        star = graph_data(range(1, degree + 1), [0] * degree, np.ones((degree + 2, 2)))
        store.publish("g", star, replace=True)
        graph = Counting(store.open("g"))
        effects = plan_changes(graph, Changes(add_edges=[(str(degree + 1), "0")], remove_edges=[("5", "0")]))
        costs.append(
            (graph.items, len(effects.placed), len(effects.unlinked), len(effects.rows[SUMS].vertices))
        )
    assert costs[0] == costs[1] and costs[0][0] < 25


CRASH = """
import os, pathlib, signal, sys
from constgnn_storage.stores.embedded import EmbeddedStore, generation, log
from constgnn_storage.writes import Changes

owner = generation if sys.argv[2] == "_write_ids" else log.Log
step = getattr(owner, sys.argv[2])
setattr(owner, sys.argv[2], lambda *arguments: (step(*arguments), os.kill(os.getpid(), signal.SIGKILL)))
store = EmbeddedStore(pathlib.Path(sys.argv[1]))
store.compact("g") if sys.argv[3] == "compact" else store.apply("g", Changes(remove_nodes=["0"]))
"""


@pytest.mark.parametrize(
    ("killed_after", "action"),
    [
        ("_insert", "write"),
        ("append", "write"),
        ("_write_ids", "compact"),
        ("_insert", "compact"),
        ("rebase", "compact"),
    ],
)
def test_a_killed_writer_leaves_a_whole_graph_and_no_lock(store, plain, tmp_path, killed_after, action):
    change(store, plain, 0)
    crashed = subprocess.run([sys.executable, "-c", CRASH, tmp_path, killed_after, action])
    assert crashed.returncode == -signal.SIGKILL
    if killed_after == "append":
        plain.apply(Changes(remove_nodes=["0"]))
    for reader in (store, EmbeddedStore(tmp_path)):
        plain.assert_equals(reader.open("g"))
    change(store, plain, 1), store.compact("g")
    plain.assert_equals(store.open("g"))
    assert len(generations(tmp_path)) == 1 and not check_graph(store, "g").findings


def test_a_large_batch_is_logged_in_parts_and_old_batch_ids_are_forgotten(
    store, plain, tmp_path, monkeypatch
):
    monkeypatch.setattr(log, "_PART_BYTES", 1000)
    monkeypatch.setattr(log, "REMEMBERED_BATCHES", 2)
    change(store, plain, 0)
    plain.assert_equals(EmbeddedStore(tmp_path).open("g"))
    batches = [
        Changes([("0", np.full(5, value / 9))], batch_id=key)
        for value, key in zip([0, 1, 2, 1, 4], "abcba", strict=True)
    ]
    assert np.diff([store.apply("g", changes).version for changes in batches]).tolist() == [1, 1, 0, 1]


def test_a_folder_copied_at_rest_is_a_graph_under_its_new_name(store, plain, tmp_path):
    change(store, plain, 0), store.close()
    shutil.copytree(tmp_path / "g", tmp_path / "restored")
    assert store.names() == ["g", "restored"] and store.compact("restored").name == "restored"
    plain.assert_equals(store.open("restored"))


def test_a_damaged_generation_is_named_and_can_be_replaced(store, tmp_path):
    (generations(tmp_path)[0] / "features.npy").write_bytes(b"")
    fresh = EmbeddedStore(tmp_path)
    with pytest.raises(Unavailable, match="missing or cut short"):
        fresh.open("g")
    assert fresh.publish("g", mixed_graph(), replace=True).info.version == fresh.open("g").info.version == 2


def test_a_degree_beyond_its_list_stops_a_copy_until_it_is_repaired(store, plain):
    store.commit("g", lambda graph: replace(Effects.after(graph.info), degrees=np.array([[399, 3]])))
    for refused in (lambda: store.copy("g", store, new_name="h"), lambda: store.compact("g")):
        with pytest.raises(Unavailable, match="check --repair"):
            refused()
    assert "'399'" in check_graph(store, "g", repair=True).findings[0]
    store.copy("g", store, new_name="h")
    plain.assert_equals(store.open("h"))


def test_check_indexes_a_lost_id_again_and_leaves_a_lost_feature_to_its_owner(store, plain):
    store.commit("g", lambda graph: replace(Effects.after(graph.info), named=graph.find(["5"]), ids=["5"]))
    store.commit("g", lambda graph: replace(Effects.after(graph.info), removed_ids=["5"]))
    assert "'5', cannot be found" in check_graph(store, "g", repair=True).findings[0]
    plain.assert_equals(store.open("g"))
    store.commit("g", lambda graph: with_rows(graph.info, FEATURES, [5], np.full((1, 5), np.nan, np.float32)))
    report = check_graph(store, "g", repair=True)
    assert "not finite" in report.findings[0] and not report.written
    store.apply("g", Changes([("5", plain.features["5"])]))
    plain.assert_equals(store.open("g"))


def test_a_log_that_cannot_be_read_is_named(store, tmp_path):
    store.close()
    with closing(sqlite3.connect(tmp_path / "g" / log.FILE)) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(Unavailable, match="format 3"):
        store.open("g")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / log.FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="damaged"):
        store.open("broken")
    assert store.names() == ["broken", "g"]
