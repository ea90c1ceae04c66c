"""`kill -9` at random moments, beside other writers and readers of an embedded graph with an index."""

import os
import signal
import time
import traceback
from collections import deque
from itertools import count

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import index_column, index_folder
from constgnn_storage.stores.embedded import store as embedded_store
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph, with_rows
from support.indexes import ROUNDING, build, embedded, estimator
from support.sage import random_sage

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
MODEL, TOLERANCE, KILLS = random_sage([5, 64, 64]), 0.02, 200


def write(store, name, note, turns=10**9):
    """The hub's new features rewrite most rows, so that many kills fall among them."""
    for step in range(turns):
        node, features = f"{name} {step}", np.random.default_rng([name, step]).uniform(0, 2, (2, 5))
        rows, gone = list(zip((node, "0"), features, strict=True)), [f"{name} {step - 2}"]
        store.apply("g", Changes(rows, [(node, "1")], [], gone, batch_id=node))
        note(node)


def read(store, name, note, turns=10**9):
    """The exact answer reads no rows, and so judges those of the same handle."""
    for step in range(turns):
        indexed = estimator(store, "g", MODEL)
        nodes = ["0", "1", *map(str, np.random.default_rng([name, step]).integers(400, size=30))]
        exact, rows = (indexed.embed(nodes, Ask(epsilon)) for epsilon in (0, TOLERANCE))
        assert indexed.index and not rows.errors and rows.indexed.all()
        assert (np.linalg.norm(rows.values - exact.values, axis=1) <= rows.bounds + ROUNDING).all()
        assert (rows.row_versions <= indexed.graph.info.version).all()
        note("read")


def start(work, folder, name):
    if process := os.fork():
        return process
    try:
        notes = os.open(folder / "notes", os.O_WRONLY | os.O_APPEND)
        work(embedded(folder / "graphs"), name, lambda text: os.write(notes, f"{text}\n".encode()))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill(process):
    os.kill(process, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def kill_at_random(folder, jobs, kills, seconds):
    """The last job is a reader, which is seldom killed. Returns all that the jobs noted."""
    random = np.random.default_rng(0)
    (folder / "notes").touch()
    running = [start(job, folder, name) for name, job in enumerate(jobs)]
    try:
        for name in range(len(jobs), len(jobs) + kills):
            time.sleep(random.uniform(0, seconds))
            place = -1 if name % 20 == 0 else random.integers(len(jobs) - 1)
            killed, running[place] = running[place], start(jobs[place], folder, name)
            assert kill(killed) == -signal.SIGKILL
    finally:
        endings = [kill(process) for process in running]
    assert endings == [-signal.SIGKILL] * len(jobs)
    return set((folder / "notes").read_text().splitlines())


@pytest.mark.slow
def test_no_kill_loses_a_batch_spoils_an_answer_or_needs_a_rebuild(store, tmp_path, monkeypatch):
    monkeypatch.setattr(embedded_store, "COMPACT_ABOVE", 500_000)
    store.publish("g", mixed_graph())
    index = build(store, "g", MODEL, TOLERANCE)
    write(store, 10**6, str, turns=4), read(store, 0, str, turns=1)  # so that no child has a kernel to load
    store.compact("g"), store.close()

    acknowledged = kill_at_random(tmp_path, [write, write, read], KILLS, 0.06)
    assert "read" in acknowledged and len(acknowledged) > 20
    assert acknowledged - {"read"} <= {each.batch_id for each in store.receipts("g")}
    assert store.open("g").info.indexes == (index,) and not check_graph(store, "g").findings
    monkeypatch.setattr(index_folder, "boot", lambda: "the next")
    assert embedded(tmp_path / "graphs").open("g").info.indexes == (index,)


@pytest.mark.slow
def test_readers_of_old_versions_see_whole_rows_while_writers_die(store, tmp_path, monkeypatch):
    """Each batch fills most rows with its version, and does little else. So most kills fall in mid-write."""
    monkeypatch.setattr(index_column, "_LEAST_LIMIT_BYTES", 1 << 30)
    store.publish("g", mixed_graph())
    column, every = build(store, "g", random_sage([5, 2048]), 1).columns[-1], np.arange(400)

    def fill(info, vertices):
        rows = np.full((len(vertices), info.columns[column].width // 8), info.version + 1)
        return with_rows(info, column, vertices, rows.view(np.uint8))

    def scribble(store, name, note):
        while True:
            store.commit(
                "g", lambda graph: fill(graph.info, every[every % 5 != (graph.info.version + 1) % 5])
            )

    def look(store, name, note):
        held = deque(maxlen=4)
        for turn in count():
            held.extend([store.open("g")] * (turn % 8 == 0))
            for graph in (*held, store.open("g")):
                version = graph.info.version
                expected = version - (every % 5 == version % 5)
                assert (graph.index(column, every).view(np.int64) == expected[:, None]).all()
            note(version)

    for _ in range(2):
        store.commit("g", lambda graph: fill(graph.info, every))
    store.commit("g", lambda graph: fill(graph.info, every[every % 5 != (graph.info.version + 1) % 5]))
    store.open("g").index(column, every), store.close()
    assert len(kill_at_random(tmp_path, [scribble, look], 20, 0.2)) > 5
    assert not store.open("g").info.indexes[0].outdated
    print(
        "UNDO", [c._undoings[0] for c in store.open("g").files.columns.values()], store.open("g").info.version
    )
