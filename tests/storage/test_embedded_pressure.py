"""Writes that each rewrite much of an embedded graph: its log stays bounded, and no writer is refused."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from constgnn_models.codec import encode
from constgnn_models.synthetic import random_sage
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import log
from constgnn_storage.stores.embedded import store as embedded_store
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes
from support.graphs import graph_data
from support.indexes import embedded

NODES = 4000


def star(width):
    features = np.random.default_rng(0).uniform(size=(NODES, width))
    return graph_data(np.arange(1, NODES), np.zeros(NODES - 1), features)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.slow
def test_new_features_for_a_hub_hold_memory_and_the_log_to_a_multiple_of_the_arrays(
    tmp_path, monkeypatch, indexed
):
    monkeypatch.setattr(embedded_store, "COMPACT_ABOVE", 1000)
    monkeypatch.setattr(log, "_PART_BYTES", 1 << 18)
    width = 4 if indexed else 1024
    with embedded(tmp_path) as store:
        store.publish("g", star(width), mean_threshold=0)
        if indexed:
            store.add_index("g", Order("model", encode(random_sage([4, 256, 256])), 0.0))
        stored = sum(path.stat().st_size for kind in ("*.npy", "*.rows") for path in tmp_path.rglob(kind))
        store.apply("g", Changes([("0", [0.5] * width)]))  # so that no kernel is loaded under the trace
        store.compact("g")
        tracemalloc.start()
        try:
            for turn in range(8):
                store.apply("g", Changes([("0", [turn / 10] * width)]))
                assert log.Log(tmp_path / "g").weight() < 1.1 * stored
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 4 * stored and check_graph(store, "g").findings == []


def test_a_lone_writer_outwaits_a_slow_compaction(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded_store, "_WRITE_WAIT", 0.01)
    switching, free, rebase = threading.Event(), threading.Event(), log.Log.rebase

    def slow(*arguments):
        switching.set()
        free.wait(60)
        rebase(*arguments)

    monkeypatch.setattr(log.Log, "rebase", slow)
    with embedded(tmp_path) as store, embedded(tmp_path) as other, ThreadPoolExecutor(2) as pool:
        store.publish("g", star(2))
        compaction = pool.submit(other.compact, "g")
        assert switching.wait(60)
        write = pool.submit(store.apply, "g", Changes([("0", [0.5, 0.5])]))
        with pytest.raises(TimeoutError):
            write.result(0.3)
        free.set()
        assert (compaction.result().version, write.result().version) == (1, 2)
