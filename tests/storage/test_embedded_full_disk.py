"""A real disk that fills: a small tmpfs, which only a forked child can see."""

import ctypes
import multiprocessing
import shutil
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

from constgnn_models.synthetic import random_sage
from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import log
from constgnn_storage.stores.embedded import store as embedded_store
from constgnn_storage.writes import Changes
from support.graphs import graph_data
from support.indexes import build, embedded

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to mount a private disk"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]
MB, NODES, WIDTH = 1 << 20, 2000, 256
_NEW_MOUNTS, _PRIVATE, _NOT_ALLOWED = 0x20000, 0x44000, 77


def on_a_small_disk(folder, megabytes, work):
    def run():
        libc, size = ctypes.CDLL(None), b"size=%dm" % megabytes
        if libc.unshare(_NEW_MOUNTS) or libc.mount(None, b"/", None, _PRIVATE, None):
            sys.exit(_NOT_ALLOWED)
        assert libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, size) == 0
        with embedded(folder / "graphs") as store:
            store.publish("g", graph_data([0], [1], np.random.default_rng(0).uniform(size=(NODES, WIDTH))))
            work(store)

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    try:
        process.join(300)
    finally:
        process.kill(), process.join()
    if process.exitcode == _NOT_ALLOWED:
        pytest.skip("needs the right to mount a private disk")
    assert process.exitcode == 0


def fill(folder, leaving=0):
    with suppress(OSError), (folder / "other").open("ab", buffering=0) as file:
        while free(folder) > leaving:
            file.write(bytes(4096))


def free(folder):
    return shutil.disk_usage(folder).free


def write(store, turn, nodes=50):
    store.apply("g", Changes([(str(node), np.full(WIDTH, 1 / (turn + 1))) for node in range(nodes)]))


def write_until_refused(store):
    for turn in range(500):
        try:
            write(store, turn)
        except Unavailable as error:
            return turn, str(error)
    raise AssertionError("no write was refused")


def test_the_log_stays_at_its_limit_while_it_cannot_be_compacted_and_writes_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded_store, "COMPACT_ABOVE", 1000)

    def work(store):
        fill(tmp_path, leaving=3 * MB)
        turn, refusal = write_until_refused(store)
        assert "at its limit" in refusal and "No space" in refusal and free(tmp_path) > MB
        with embedded(tmp_path / "graphs") as newcomer:
            write_until_refused(newcomer)
            assert newcomer.open("g").info.version <= turn + 2
        assert log.Log(tmp_path / "graphs/g").weight() < 1.1 * NODES * WIDTH * 4
        (tmp_path / "other").unlink()
        write(store, 99)
        assert (store.open("g").feature(np.arange(50)) == np.float32(0.01)).all()
        assert not check_graph(store, "g").findings

    on_a_small_disk(tmp_path, 16, work)


@pytest.mark.parametrize(("nodes", "turns"), [(1, 250), (400, 30)])
def test_a_log_never_fills_a_disk_that_is_smaller_than_its_usual_limit(tmp_path, nodes, turns):
    def work(store):
        for turn in range(turns):
            write(store, turn, nodes)
        assert store.open("g").info.version == turns + 1

    on_a_small_disk(tmp_path, 12, work)


@pytest.mark.parametrize("state", ["open", "closed", "of an earlier release"])
def test_dropping_works_on_a_full_disk_and_frees_what_an_idle_server_had_mapped(tmp_path, state):
    def work(store):
        write(store, 0)
        if state != "open":
            store.close()
        if state == "of an earlier release":
            (tmp_path / "graphs/.reserve").unlink()
        fill(tmp_path)
        with embedded(tmp_path / "graphs") as other:
            if state != "of an earlier release":
                assert other.open("g").info.version == 2
            write_until_refused(other), fill(tmp_path)
            other.drop("g")
        for _ in range(600):
            if free(tmp_path) < 1.5 * MB:
                time.sleep(0.1)
        assert free(tmp_path) > 1.5 * MB and store.names() == []
        assert store.create("g", 1).version > 2

    on_a_small_disk(tmp_path, 8, work)


def test_dropping_an_index_works_on_a_full_disk_and_lets_writes_resume(tmp_path):
    def work(store):
        index = build(store, "g", random_sage([WIDTH, 64, 64]), 0.1)
        size = store.open("g").info.index_bytes(index)
        fill(tmp_path), write_until_refused(store), fill(tmp_path)
        assert store.drop_indexes("g", bool) == [index]
        store.close()
        assert free(tmp_path) > 0.8 * size
        write(store, 99)
        assert not check_graph(store, "g").findings

    on_a_small_disk(tmp_path, 24, work)


def test_an_index_that_cannot_grow_refuses_writes_whole_and_they_resume(tmp_path):
    def work(store):
        index = build(store, "g", random_sage([WIDTH, 64, 64]), 0.1)
        newcomers = Changes([(f"new {node}", np.full(WIDTH, 0.5)) for node in range(300)], [("new 0", "0")])
        for leaving in (MB // 2, 0):
            fill(tmp_path, leaving)
            with pytest.raises(Unavailable, match=r"No space|full"):
                store.apply("g", newcomers)
            assert store.open("g").info.nodes == NODES
        (tmp_path / "other").unlink()
        assert store.apply("g", newcomers).indexes == (index,) and not check_graph(store, "g").findings

    on_a_small_disk(tmp_path, 24, work)
