"""An embedded index changes in place: old handles, failed batches, lost power, live copies and erasure."""

import gc
import shutil
import sqlite3
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

from constgnn import Local
from constgnn.export import files as export_files
from constgnn_models.registry import Registry
from constgnn_storage.errors import Interrupted, Unavailable, UnknownGraph, UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import index_column, index_folder, log
from constgnn_storage.stores.embedded.handle import EmbeddedGraph
from constgnn_storage.writes import Changes
from support.graphs import full_forward, mixed_graph
from support.indexes import ROUNDING, build, embedded, row_errors
from support.plain_graph import PlainGraph
from support.processes import wait_until
from support.sage import random_sage

MODEL = random_sage([5, 6, 3])
PAGE = 4096


@pytest.fixture
def plain(store):
    store.publish("g", data := mixed_graph())
    build(store, "g", MODEL, 0.02)
    return PlainGraph(data)


def change(store, plain, seed):
    plain.apply(changes := plain.random_changes(np.random.default_rng(seed)))
    store.apply("g", changes)


def move_the_hub(store, turn):
    store.apply("g", Changes([("0", [turn % 7 / 3] * 5)]))


def rows_of(graph):
    return [
        graph.index(name, np.arange(graph.info.nodes)).tobytes() for name in graph.info.indexes[0].columns
    ]


def files(folder, pattern="index_*"):
    return sorted(folder.glob(f"graphs/g/indexes-*/{pattern}"))


def size(paths):
    return sum(path.stat().st_size for path in paths)


def is_outdated(folder):
    with embedded(folder / "graphs") as store:
        return store.open("g").info.indexes[0].outdated


def test_the_log_holds_no_rows_and_a_compaction_leaves_their_files_alone(store, plain, tmp_path):
    inodes = [path.stat().st_ino for path in files(tmp_path)]
    move_the_hub(store, 5)
    *_, logged = log.Log(tmp_path / "graphs/g").after(0)
    assert not any(len(logged.rows[name].vertices) for name in logged.info.index_columns)
    store.compact("g")
    assert [path.stat().st_ino for path in files(tmp_path)] == inodes and len(inodes) == 9


def test_handles_keep_their_rows_and_only_those_take_room(store, plain, tmp_path):
    held = []
    with embedded(tmp_path / "graphs") as reader:
        for turn in range(60):
            if turn in (0, 3, 4, 30):
                held.append((graph := reader.open("g"), rows_of(graph)))
            change(store, plain, turn) if turn < 8 else move_the_hub(store, turn)
            if turn == 40:
                held.pop(1)
    assert all(rows_of(graph) == rows for graph, rows in held)
    assert size(files(tmp_path, "*.old")) < 5 * size(files(tmp_path, "*.rows"))


def test_a_refused_batch_keeps_no_version_open(store, plain):
    gc.disable()
    try:
        graph = weakref.ref(store.open("g"))
        with suppress(UnknownNode):
            store.apply("g", Changes(add_edges=[("0", "nobody")]))
        store.apply("g", Changes([("0", [2.0] * 5)]))
        assert graph() is None
    finally:
        gc.enable()


def test_an_idle_process_lets_go_of_its_version(store, plain, tmp_path):
    with embedded(tmp_path / "graphs") as idle:
        version = idle.open("g").info.version
        move_the_hub(store, 1)
        assert files(tmp_path, f"readers/{version}-*")
        turns = iter(range(2, 10**6))
        wait_until(
            lambda: move_the_hub(store, next(turns)) or not files(tmp_path, f"readers/{version}-*"), 30
        )


def test_a_handle_that_costs_too_much_room_is_refused_rather_than_given_newer_rows(store, plain, monkeypatch):
    monkeypatch.setattr(index_column, "_LEAST_LIMIT_BYTES", 0)
    held, refused = [], []
    for turn in range(12):
        held.append((graph := store.open("g"), rows_of(graph)))
        store.apply("g", Changes([(node, [turn / 9] * 5) for node in plain.features]))
    for graph, rows in held:
        try:
            assert rows_of(graph) == rows
        except Interrupted:
            refused.append(graph)
    assert held[0][0] in refused and held[-1][0] not in refused


def test_a_batch_that_the_log_refuses_is_never_seen_and_is_undone(store, plain, tmp_path, monkeypatch):
    def refuse(*_):
        raise sqlite3.OperationalError("disk I/O error")

    first = store.open("g")
    as_built = rows_of(first)
    for turn in range(3):
        before = rows_of(store.open("g"))
        with monkeypatch.context() as patch:
            patch.setattr(log.Log, "_insert", refuse)
            for seed in (100, 101):
                with pytest.raises(Unavailable):
                    store.apply("g", plain.random_changes(np.random.default_rng(seed)))
        with embedded(tmp_path / "graphs") as other:
            assert rows_of(other.open("g")) == before == rows_of(store.open("g"))
            change(other, plain, turn)
        row_errors(store, "g", MODEL, plain)
    monkeypatch.setattr(index_folder, "boot", lambda: "the next")
    assert rows_of(first) == as_built
    assert not is_outdated(tmp_path) and not check_graph(store, "g").findings


def test_after_lost_power_an_index_is_whole_or_outdated(store, plain, tmp_path, monkeypatch):
    """Each page is as it was at some moment, and most are new. The first trial is a clean shutdown."""
    random, history, verdicts = np.random.default_rng(0), [], []
    for seed in range(5):
        change(store, plain, seed)
        history.append({path: path.read_bytes() for path in files(tmp_path)})
    truth = rows_of(store.open("g"))
    store.close(), gc.collect()
    for trial in range(40):
        for path, newest in history[-1].items():
            content = bytearray(newest)
            for start in range(0, len(content), PAGE):
                if random.random() < trial / 1000:
                    older = history[random.integers(4)][path].ljust(len(content), b"\0")
                    content[start : start + PAGE] = older[start : start + PAGE]
            with path.open("r+b") as file:
                file.write(content)
        monkeypatch.setattr(index_folder, "boot", lambda trial=trial: str(trial))
        with embedded(tmp_path / "graphs") as rebooted:
            verdicts.append(outdated := (graph := rebooted.open("g")).info.indexes[0].outdated)
            assert not graph.info.index_columns if outdated else rows_of(graph) == truth
    assert not verdicts[0] and sum(verdicts) > 10


def test_rows_of_a_batch_that_was_undone_do_not_pass_for_those_of_its_successor(
    store, plain, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(log.Log, "_insert", lambda *_: 1 / 0)
        move_the_hub(store, 1)
    written_back = {path: path.read_bytes() for path in files(tmp_path)}
    move_the_hub(store, 2), store.close(), gc.collect()
    for path, content in written_back.items():
        with path.open("r+b") as file:
            file.write(content)
    monkeypatch.setattr(index_folder, "boot", lambda: "the next")
    assert is_outdated(tmp_path)


@pytest.mark.parametrize("late", ["nothing", "*.rows", "*.stamps", "log.sqlite*"])
def test_a_copied_folder_keeps_its_index_only_if_no_write_came_between(store, plain, tmp_path, late):
    change(store, plain, 0), store.close()
    shutil.copytree(tmp_path / "graphs", tmp_path / "copy/graphs")
    change(store, plain, 1), change(store, plain, 2), store.close()
    for path in (tmp_path / "graphs").rglob(late):
        shutil.copy(path, tmp_path / "copy" / path.relative_to(tmp_path))
    assert is_outdated(tmp_path / "copy") == (late != "nothing")
    with embedded(tmp_path / "copy/graphs") as copied:
        move_the_hub(copied, 1)
        if late != "nothing":
            build(copied, "g", MODEL, 0.02)
        assert not copied.open("g").info.indexes[0].outdated and not check_graph(copied, "g").findings


def test_a_compaction_erases_a_removed_nodes_rows_and_spares_later_handles(store, plain, tmp_path):
    store.apply("g", Changes([("gone", [0.3, 1.1, 0.7, 0.2, 1.4])]))
    early, traces = store.open("g"), []
    for turn in range(3):
        store.apply("g", Changes(add_edges=[("gone", str(turn))]))
        traces += [store.open("g").lookup(name, ["gone"]).tobytes() for name in early.info.index_columns]
    store.apply("g", Changes(remove_nodes=["gone"]))
    rows = rows_of(later := store.open("g"))
    move_the_hub(store, 1)

    def found():
        return any(trace in path.read_bytes() for path in files(tmp_path) for trace in traces)

    assert found()
    store.compact("g")
    assert not found() and rows_of(later) == rows
    with pytest.raises(Interrupted):
        rows_of(early)


def test_a_reader_sees_at_once_that_a_graph_was_changed_replaced_or_dropped(store, plain, tmp_path):
    with embedded(tmp_path / "graphs") as reader:
        for write in (
            lambda: move_the_hub(store, 1),
            lambda: store.publish("g", mixed_graph(), replace=True),
        ):
            assert reader.open("g") is reader.open_at_once("g")
            write()
            assert reader.open_at_once("g") is None
            assert reader.open("g").info.version == store.open("g").info.version
        store.drop("g")
        assert reader.open_at_once("g") is None
        with pytest.raises(UnknownGraph):
            reader.open("g")


@contextmanager
def constant_writes(folder):
    """Each batch rewrites most rows. The result waits for the next ones."""
    done, turns = threading.Event(), threading.Semaphore(0)

    def write():
        with embedded(folder) as writer:
            for turn in iter(lambda: done.is_set() or writer.open("g").info.version, True):
                move_the_hub(writer, turn), turns.release()

    with ThreadPoolExecutor(1, "writer") as pool:
        writing = pool.submit(write)
        try:
            yield lambda *_: turns.acquire(timeout=60)
        finally:
            done.set()
    writing.result()


def test_a_copy_a_check_and_a_build_end_under_constant_writes(store, plain, tmp_path):
    with constant_writes(tmp_path / "graphs") as wait, embedded(tmp_path / "other") as other:
        version = store.copy("g", other, progress=wait).version
        assert version < store.open("g").info.version and not check_graph(other, "g").findings
        assert not check_graph(store, "g", progress=wait).findings
        build(store, "g", MODEL, 0.01, progress=wait)
    assert not check_graph(store, "g").findings


def test_an_export_and_a_scan_under_constant_writes_are_each_of_one_version(
    store, plain, tmp_path, cli, monkeypatch
):
    def truth(version):
        plain.apply(Changes([("0", [(version - 1) % 7 / 3] * 5)]))
        return full_forward(MODEL, plain.data())

    read = EmbeddedGraph.index
    Registry(tmp_path / "models").save("model", MODEL)
    monkeypatch.setattr(export_files, "PART_ROWS", 64)
    options = "--home", tmp_path, "--graph", "g", "--model", "model", "--epsilon", 0.02
    with constant_writes(tmp_path / "graphs") as wait, Local(tmp_path) as gnn:

        def read_after_a_write(graph, *asked):
            is_writer = threading.current_thread().name.startswith("writer")
            while not is_writer and store.open("g").info.version <= graph.info.version + 1:
                wait()
            return read(graph, *asked)

        wait()
        monkeypatch.setattr(EmbeddedGraph, "index", read_after_a_write)
        assert cli("embed", "--all", "--output", tmp_path / "z.parquet", *options).code == 0
        scan = gnn.score(1, range(2, 400), graph="g", model="model", epsilon=1)
    rows = pq.read_table(tmp_path / "z.parquet").to_pydict()
    (version,) = set(rows["graph_version"])
    assert version < scan.graph_version < store.open("g").info.version
    assert set(rows["error_bound"]) == {0.02}
    errors = np.linalg.norm(rows["embedding"] - truth(version), axis=1)
    assert (errors <= np.array(rows["error_bound"]) + ROUNDING).all()
    z = truth(scan.graph_version)
    assert all(abs(each.score - z[1] @ z[int(each.node)]) <= each.error_bound for each in scan.results)
