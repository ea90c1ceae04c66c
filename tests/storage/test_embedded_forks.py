"""Processes that fork while a store is open, and others that would lose SQLite's locks."""

import multiprocessing
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from filelock import FileLock

from constgnn.python.torch_modes import plain_torch
from constgnn_storage.forks import MULTIPLYING, PerProcessPool
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
FORK, WAIT = multiprocessing.get_context("fork"), 60


@pytest.fixture
def store(tmp_path):
    with EmbeddedStore(tmp_path / "graphs") as opened:
        opened.publish("g", mixed_graph())
        add(opened, "first")
        yield opened


def add(store, node):
    store.apply("g", Changes([(node, np.ones(5))], [(node, "0")], batch_id=node))


def added(folder):
    with EmbeddedStore(folder / "graphs") as store:
        graph = store.open("g")
        assert not check_graph(store, "g").findings
        return set(graph.ids(np.arange(400, graph.info.nodes))) - {"first"}


@contextmanager
def child(work):
    (process := FORK.Process(target=work)).start()
    try:
        yield
        process.join(WAIT)
        assert process.exitcode == 0
    finally:
        process.kill(), process.join()


@pytest.mark.parametrize("inherited", [False, True])
def test_a_child_goes_on_writing_after_its_parent_has_closed(store, tmp_path, inherited):
    turn = FORK.Barrier(2, timeout=WAIT)

    def work():
        own = store if inherited else EmbeddedStore(tmp_path / "graphs")
        add(own, "early"), turn.wait(), turn.wait()
        add(own, "late"), turn.wait(), turn.wait()
        assert own.open("g").find(["parent"]) >= 0

    with child(work):
        turn.wait(), store.open("g"), store.close(), turn.wait(), turn.wait()
        assert added(tmp_path) == {"early", "late"}
        add(store, "parent"), turn.wait()
    assert added(tmp_path) == {"early", "late", "parent"}


def test_children_forked_beside_a_writer_and_a_compaction_lose_nothing(store, tmp_path):
    done, written = threading.Event(), []

    def write():
        while not done.wait(0.002):
            add(store, node := f"parent {len(written)}"), written.append(node)

    def compact():
        while not done.wait(0.05):
            store.compact("g")

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(write), pool.submit(compact)]
        try:
            for number in range(5):
                with child(lambda number=number: (add(store, f"child {number}"), store.close())):
                    pass
        finally:
            done.set()
    assert [each.result() for each in running] == [None, None]
    assert added(tmp_path) == {*written, *(f"child {number}" for number in range(5))}


@pytest.mark.parametrize("held", ["write.lock", "generation.lock"])
def test_a_child_neither_keeps_nor_frees_a_lock_that_its_parent_held(store, tmp_path, held):
    holding, forked, finished = threading.Event(), threading.Event(), FORK.Event()

    def pause(*_):
        holding.set(), forked.wait(WAIT)

    def work():
        assert finished.wait(WAIT)
        add(store, "child"), store.compact("g")

    with ThreadPoolExecutor(1) as pool:
        paused = pool.submit(store.commit if held == "write.lock" else store.compact, "g", pause)
        assert holding.wait(WAIT)
        with child(work):
            with child(lambda: None):
                pass
            with pytest.raises(TimeoutError):
                FileLock(tmp_path / "graphs/g" / held).acquire(0)
            forked.set(), paused.result()
            add(store, "parent"), store.compact("g"), finished.set()
    assert added(tmp_path) == {"parent", "child"}


def test_a_child_that_exits_through_a_compaction_leaves_its_files_alone(store, tmp_path):
    parent = os.getpid()

    def progress(*_):
        if process := os.fork():
            os.waitpid(process, 0)
        else:
            sys.exit()

    try:
        store.compact("g", progress)
    finally:
        if os.getpid() != parent:
            os._exit(0)
    add(store, "later")
    assert added(tmp_path) == {"later"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has locks that belong to a descriptor")
def test_a_process_that_copies_its_own_open_files_loses_no_later_batch(store, tmp_path):
    turn = FORK.Barrier(2, timeout=WAIT)

    def visit():
        turn.wait(), added(tmp_path), turn.wait(), turn.wait()
        assert added(tmp_path) == {"before", "after"}

    with child(visit):
        add(store, "before"), added(tmp_path)
        shutil.copytree(tmp_path / "graphs", tmp_path / "copy")
        turn.wait(), turn.wait(), add(store, "after"), turn.wait()


def test_a_fork_waits_for_the_products_of_other_threads():
    begun, products = threading.Event(), []

    def multiply():
        with MULTIPLYING:
            begun.set()
            products.extend((np.ones((400, 400)) @ np.ones((400, 400))).mean() for _ in range(20))

    def work():
        multiply()
        assert products == [400] * 40

    with ThreadPoolExecutor(1) as pool:
        pool.submit(multiply), begun.wait(WAIT)
        with child(work):
            pass


def test_a_child_has_threads_of_its_own_and_waits_for_none_of_torchs():
    pool, threads, ones = PerProcessPool(ThreadPoolExecutor), torch.get_num_threads(), torch.ones(600, 600)

    def work():
        with plain_torch():
            assert (ones @ ones).relu().mean() == 600
        assert torch.get_num_threads() == 2 and pool.submit(os.getpid).result(WAIT) == os.getpid()

    torch.set_num_threads(2)
    try:
        (ones @ ones).relu(), pool.submit(int).result()
        with child(work):
            pass
    finally:
        torch.set_num_threads(threads), pool.value.shutdown()
