"""`constgnn embed` to Parquet and .npy: what is in the files, and what an interruption does."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from constgnn.export import files, formats, lines, threads
from constgnn.export.parts import Parts
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.writes import Changes
from support.graphs import full_forward, graph_data
from support.processes import wait_until
from support.redis_servers import single
from support.sage import random_sage

NODES, PART = 3000, 256
DATA, MODEL = hub_graph(NODES, 30_000, 8), random_sage([8, 8, 4])
ALL = ("embed", "--all", "--epsilon", 0.3, "--output", "z.parquet")
KEPT = Path("z.parquet.constgnn-parts")


@pytest.fixture(autouse=True)
def store(home, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    monkeypatch.setattr(files, "PART_ROWS", PART)
    monkeypatch.setattr(formats, "_ROW_GROUP_BYTES", 50_000)
    Registry(home / "models").save("default", MODEL)
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", DATA, seed=1)
        yield store


@pytest.fixture
def before_part(monkeypatch):
    """Run an action once, just before the part that starts at a given row is saved."""
    actions, save = {}, Parts.save

    def hooked(parts, batch, table):
        actions.pop(batch.start, lambda: None)()
        save(parts, batch, table)

    monkeypatch.setattr(Parts, "save", hooked)
    return actions.__setitem__


@pytest.fixture
def interrupt(cli, before_part):
    def fill_disk():
        raise OSError("No space left on device")

    def run(*arguments):
        before_part(3 * PART, fill_disk)
        assert "No space left" in cli(*arguments, "--threads", 1).err
        assert not Path("z.parquet").exists()

    return run


def listing():
    return sorted(path.name for path in Path().iterdir())


def matrix(table):
    return np.stack(table["embedding"].to_numpy())


def assert_same_rows(table, other):
    assert table["node"].equals(other["node"]) and table["queries"].equals(other["queries"])
    np.testing.assert_allclose(matrix(table), matrix(other), atol=1e-5)
    np.testing.assert_allclose(table["error_bound"], other["error_bound"], rtol=1e-4)


def test_the_three_formats_agree_and_the_bounds_hold(cli):
    for name in ("z.parquet", "z.npy", "z.jsonl"):
        assert cli(*ALL[:-1], name, "--joint", "--threads", 3).code == 0
    assert listing() == [
        "z.bounds.npy",
        "z.ids.npy",
        "z.jsonl",
        "z.meta.json",
        "z.npy",
        "z.parquet",
    ]
    table, lines = pq.read_table("z.parquet"), list(map(json.loads, Path("z.jsonl").read_text().splitlines()))
    ids, bounds = DATA.ids.to_pylist(), table["error_bound"].to_numpy()
    assert (
        table["node"].to_pylist() == np.load("z.ids.npy").tolist() == [line["node"] for line in lines] == ids
    )
    np.testing.assert_array_equal(np.load("z.npy"), matrix(table))
    np.testing.assert_array_equal(np.load("z.bounds.npy"), bounds)
    np.testing.assert_allclose([line["embedding"] for line in lines], matrix(table), atol=1e-5)
    assert table["queries"].to_pylist() == [line["queries"]["total"] for line in lines]
    errors = np.linalg.norm(matrix(table) - full_forward(MODEL, DATA), axis=1)
    assert (errors <= bounds + 1e-5).all() and 0 < bounds.max() <= 0.3
    job = json.loads(table.schema.metadata[b"constgnn"])
    assert job == json.loads(Path("z.meta.json").read_text()) and job["format"] == 1
    assert job["delta"] == lines[0]["delta"] == 0.05 / NODES
    assert pq.read_metadata("z.parquet").num_row_groups > 1


def test_shards_make_up_the_whole_and_share_one_delta(cli):
    cli(*ALL, "--joint")
    for number in range(1, 8):
        assert cli(*ALL[:-1], f"{number}.parquet", "--joint", "--shard", f"{number}/7").code == 0
    shards = [pq.read_table(f"{number}.parquet") for number in range(1, 8)]
    assert_same_rows(pa.concat_tables(shards), pq.read_table("z.parquet"))
    assert {json.loads(shard.schema.metadata[b"constgnn"])["delta"] for shard in shards} == {0.05 / NODES}


def test_a_shard_without_rows_is_an_empty_file(cli):
    for name in ("z.parquet", "z.npy"):
        assert cli("embed", 5, "--shard", "1/2", "--output", name).code == 0
    assert len(pq.read_table("z.parquet")) == len(np.load("z.ids.npy")) == 0
    assert np.load("z.npy").shape == (0, 4)


def test_named_nodes_keep_their_text_and_a_failed_one_its_row(cli, store):
    ids = ["007", "Zoë", "a\nb", "NA"]
    store.publish("named", graph_data([0, 1], [1, 2], np.eye(4, 8), ids=ids))
    asked = ["Zoë", "nobody", *ids]
    for name in ("z.parquet", "z.npy"):
        outcome = cli("embed", *asked, "--graph", "named", "--output", name)
        assert (
            outcome.code == 1 and "no node 'nobody'" in outcome.err and "1 of 6 nodes failed" in outcome.err
        )
    table = pq.read_table("z.parquet")
    assert table["node"].to_pylist() == np.load("z.ids.npy").tolist() == asked
    assert table["error"][1].as_py().startswith("unknown_node") and table["error"].null_count == 5
    failed = [node == "nobody" for node in asked]
    assert (
        np.isnan(np.load("z.npy")).all(axis=1).tolist()
        == np.isinf(np.load("z.bounds.npy")).tolist()
        == failed
    )


def test_a_resume_reports_the_failures_of_the_first_run(cli, interrupt):
    command = (*ALL, "--max-queries", 1500)
    interrupt(*command)
    outcome = cli(*command)
    errors = pq.read_table("z.parquet")["error"]
    assert (
        outcome.code == 1 and "from an earlier run" in outcome.out and "budget_exceeded" in errors[0].as_py()
    )
    assert f"{NODES - errors.null_count:,} of 3,000 nodes failed" in outcome.err


def test_a_resume_is_refused_where_a_restore_gave_its_version_to_another_state(
    cli, interrupt, store, home, tmp_path
):
    with EmbeddedStore(tmp_path / "restored" / "graphs") as restored:
        store.copy("default", restored)
        for each, node in (store, "1"), (restored, "2"):
            assert each.apply("default", Changes([(node, DATA.features[3])])).version == 2
    interrupt(*ALL)
    shutil.copytree(home / "models", tmp_path / "restored" / "models")
    assert "graph_fingerprint was" in cli(*ALL, "--home", tmp_path / "restored").err


def test_a_killed_export_resumes_to_the_same_rows(cli, home):
    """The child stops saving after three parts, so that the kill always finds it at work."""
    stall = (
        "import sys, time; from constgnn.cli import main; from constgnn.export import files, parts; "
        f"files.PART_ROWS, save = {PART}, parts.Parts.save; "
        f"parts.Parts.save = lambda *a: save(*a) if a[1].start < {3 * PART} else time.sleep(600); "
        "main(sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", stall, *map(str, ALL)]) as process:
        try:
            wait_until(lambda: process.poll() is not None or len(list(KEPT.glob("*.arrow"))) == 3)
            assert "another export is writing" in cli(*ALL).err
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("z.parquet").exists()
    (KEPT / "z.parquet").write_text("what a kill while writing leaves")
    assert f"{3 * PART} of them from an earlier run" in cli(*ALL).out
    assert listing() == ["z.parquet"]
    cli(*ALL[:-1], "whole.parquet")
    assert_same_rows(pq.read_table("z.parquet"), pq.read_table("whole.parquet"))


def test_a_resume_of_anything_else_is_refused_and_loses_nothing(cli, interrupt, store, home, tmp_path):
    interrupt(*ALL)
    kept = sorted(KEPT.glob("*.arrow"))
    shutil.copytree(home / "models", tmp_path / "other" / "models")
    with EmbeddedStore(tmp_path / "other" / "graphs") as other:
        other.publish("default", graph_data(DATA.sources, DATA.targets, DATA.features[::-1]), seed=1)
    for options, cause in [
        ("--epsilon 0.2", "epsilon was 0.3 and is 0.2"),
        ("--joint", "delta was"),
        ("--seed 2", "seed was"),
        ("--shard 1/2", "shard was"),
        ("--best-effort", "best_effort was"),
        ("--max-queries 99", "max_queries was"),
        (f"--home {tmp_path / 'other'}", "graph_fingerprint was"),
    ]:
        assert cause in cli(*ALL, *options.split()).err
    assert "nodes was all" in cli("embed", 1, *ALL[2:]).err
    Registry(home / "models").save("default", random_sage([8, 6, 4]))
    assert "model_version was" in cli(*ALL).err
    store.apply("default", Changes(remove_nodes=["9"]))
    assert "graph_version was 1 and is 2" in cli(*ALL).err
    assert sorted(KEPT.glob("*.arrow")) == kept
    outcome = cli(*ALL, "--restart")
    assert outcome.code == 0 and "earlier run" not in outcome.out
    assert pq.read_table("z.parquet")["graph_version"].to_pylist() == [2] * (NODES - 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("job.json", '{"format": 2}', "is in format 2"),
        ("job.json", "{", "damaged"),
        (f"0-{PART}.arrow", "ARROW1", "damaged"),
    ],
)
def test_kept_state_that_cannot_be_read_is_named(cli, interrupt, name, content, cause):
    interrupt(*ALL)
    (KEPT / name).write_text(content)
    assert cause in cli(*ALL).err and cli(*ALL, "--restart").code == 0


def test_an_embedded_graph_is_exported_as_it_was_at_the_start(cli, store, before_part):
    cli(*ALL[:-1], "before.parquet")
    before_part(0, lambda: store.apply("default", Changes(remove_nodes=["0"])))
    assert cli(*ALL, "--threads", 1).code == 0 and store.open("default").info.version == 2
    assert_same_rows(pq.read_table("z.parquet"), pq.read_table("before.parquet"))


def test_a_remote_graph_gives_the_same_rows_and_stops_at_a_write(cli, store, before_part):
    store.publish("default", hub_graph(600, 3000, 8), replace=True)
    cli(*ALL[:-1], "embedded.parquet")
    with single() as url, RedisStore(url) as remote:
        store.copy("default", remote)
        assert cli(*ALL, "--store", url).code == 0
        before_part(0, lambda: remote.apply("default", Changes(remove_nodes=["0"])))
        assert "changed during the export" in cli(*ALL, "--store", url, "--threads", 1).err
    assert_same_rows(pq.read_table("z.parquet"), pq.read_table("embedded.parquet"))


def test_lines_from_a_remote_graph_go_on_through_removals_and_miss_no_other_node(cli, store, monkeypatch):
    monkeypatch.setattr(lines, "_BATCH", 100)
    store.publish("default", hub_graph(600, 3000, 8), replace=True)
    with single() as url, RedisStore(url) as remote:
        store.copy("default", remote)
        real, leaving = RedisStore.open, [str(node) for node in range(300, 330)]

        def open_then_remove(self, name):
            handle = real(self, name)
            if leaving and threading.current_thread() is not threading.main_thread():
                remote.apply(name, Changes(remove_nodes=[leaving.pop()]))
            return handle

        monkeypatch.setattr(RedisStore, "open", open_then_remove)
        assert cli(*ALL[:-1], "z.jsonl", "--store", url, "--threads", 1).code == 0
    nodes = [int(json.loads(line)["node"]) for line in Path("z.jsonl").read_text().splitlines()]
    assert nodes == [node for node in range(600) if not 300 <= node < 330 or str(node) in leaving]


def test_a_killed_export_of_lines_leaves_no_hidden_file_and_the_next_clears_up(cli):
    die = (
        "import os, sys; from constgnn.cli import main; from constgnn.operations import work; "
        "work.to_text = lambda reply: os.kill(os.getpid(), 9); main(sys.argv[1:])"
    )
    line = [*map(str, ALL[:-1]), "z.jsonl"]
    assert subprocess.run([sys.executable, "-c", die, *line]).returncode == -signal.SIGKILL
    assert listing() == ["z.jsonl.constgnn-parts"]
    assert cli(*line).code == 0 and listing() == ["z.jsonl"]


def test_batches_run_side_by_side_and_only_a_few_ahead():
    together, begun = threading.Barrier(3, timeout=60), []

    def work(batch, limits):
        begun.append(batch)
        if batch < 3:
            together.wait()
        return batch

    for taken, batch in enumerate(threads.in_order(work, range(100), 3)):
        assert batch == taken and len(begun) <= taken + 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shard 0/4", "from 1 to N"),
        ("--shard 5/4", "from 1 to N"),
        ("--shard half", "I/N"),
        ("--threads 0", "threads"),
        ("--output z.csv", ".parquet"),
        ("--output .", "is a folder"),
        ("--output nowhere/z.npy", "no folder nowhere"),
        ("--write-property z", "not both"),
        ("--model other", "no model is named"),
    ],
)
def test_bad_options_are_named_and_leave_no_file(cli, options, cause):
    outcome = cli(*ALL, *options.split())
    assert outcome.code == 1 and cause in outcome.err and not listing()
