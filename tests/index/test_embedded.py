"""An index in the embedded store: writes go on during a build, and its files come and go."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from constgnn_storage.stores import indexing
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import store as embedded_store
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph
from support.indexes import build, embedded, row_errors
from support.plain_graph import PlainGraph
from support.sage import random_sage

MODEL = random_sage([5, 6, 5, 3])


def index_files(tmp_path):
    return [*tmp_path.rglob("*.rows"), *tmp_path.rglob("weights-*")]


@pytest.mark.parametrize("directed", [False, True])
def test_writes_go_on_during_a_build_and_it_catches_up(store, tmp_path, directed):
    store.publish("g", data := mixed_graph(directed))
    plain, random, versions = PlainGraph(data), np.random.default_rng(0), []

    def write(*stage):
        plain.apply(changes := plain.random_changes(random))
        with embedded(tmp_path / "graphs") as other:
            versions.append(other.apply("g", changes).version)

    write()
    build(store, "g", MODEL, 0.02, progress=lambda *stage: (write(), write()))
    assert len(versions) > 8 and store.open("g").info.version == versions[-1] + 1
    for step in (lambda: None, write, lambda: store.compact("g"), write):
        step()
        with embedded(tmp_path / "graphs") as fresh:
            row_errors(fresh, "g", MODEL, plain)
            assert not check_graph(fresh, "g").findings


def test_only_a_published_index_has_files(store, tmp_path):
    def interrupt(stage, done, total):
        if stage == "Indexing layer 2":
            raise KeyboardInterrupt

    store.publish("g", mixed_graph())
    with pytest.raises(KeyboardInterrupt):
        build(store, "g", MODEL, 0.02, progress=interrupt)
    assert not index_files(tmp_path) and store.open("g").info.version == 1
    for _ in range(2):
        build(store, "g", MODEL, 0.02)
        assert len(index_files(tmp_path)) == 5
    store.drop_indexes("g", lambda index: True)
    assert not index_files(tmp_path)
    assert not check_graph(embedded(tmp_path / "graphs"), "g").findings


def test_an_index_that_has_lost_a_file_is_outdated_in_every_process_until_a_new_build(store, tmp_path):
    store.publish("g", data := mixed_graph())
    build(store, "g", MODEL, 0.02)
    index_files(tmp_path)[0].unlink()
    fresh, plain = embedded(tmp_path / "graphs"), PlainGraph(data)
    plain.apply(changes := Changes(remove_nodes=["0"])), fresh.apply("g", changes)
    assert [each.open("g").info.indexes[0].outdated for each in (store, fresh)] == [True, True]
    build(fresh, "g", MODEL, 0.02)
    row_errors(store, "g", MODEL, plain)


def test_a_writer_waits_out_a_batch_that_rewrites_the_index(store, tmp_path, monkeypatch):
    """The waits are scaled down: the usual one to nothing, and the index's to that of a large graph."""
    monkeypatch.setattr(embedded_store, "_WRITE_WAIT", 0.01)
    monkeypatch.setattr(indexing, "_SLOWEST_BYTES_A_SECOND", 1000)
    store.publish("g", mixed_graph())
    build(store, "g", MODEL, 0.02)
    begun = threading.Event()
    store.on_index_update = lambda *work: (begun.set(), time.sleep(0.5))
    with ThreadPoolExecutor(1) as pool, embedded(tmp_path / "graphs") as other:
        hub = pool.submit(store.apply, "g", Changes([("0", [2.0] * 5)]))
        assert begun.wait(60)
        assert other.apply("g", Changes(remove_nodes=["9"])).version == hub.result().version + 1
