"""`constgnn train sage`, from files to certified labels."""

import os
import signal
import subprocess
import sys

import pytest

from constgnn_models.registry import Registry
from constgnn_storage.stores.embedded import EmbeddedStore
from support import redis_servers
from support.communities import communities
from support.processes import service

DATA, LABELS = communities()
ROWS = [f"{node},{label}" for node, label in LABELS.items()][:300]
QUICK = ("--hidden", 16, "--batch", 32, "--learning-rate", 0.01)


@pytest.fixture(autouse=True)
def stored(home):
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", DATA)


@pytest.fixture
def labels(tmp_path):
    def write(rows=ROWS, header="id,label", newline="\n", encoding="utf-8"):
        (path := tmp_path / "labels.csv").write_text(
            "\n".join([header, *rows, ""]), encoding, newline=newline
        )
        return path

    return write


def files(home):
    return {path: path.read_bytes() for path in (home / "models").rglob("*") if path.is_file()}


def test_from_files_through_redis_to_certified_labels(cli, home, tmp_path, labels):
    edges, features = tmp_path / "edges.csv", tmp_path / "features.csv"
    edges.write_text("".join(f"{u},{v}\n" for u, v in zip(DATA.sources, DATA.targets, strict=True)))
    rows = (",".join(map(str, [node, *row])) for node, row in enumerate(DATA.features))
    features.write_text("\n".join(["id,a,b,c,d,e,f", *rows]))
    with redis_servers.single() as url:
        assert cli("load", edges, "--features", features, "--graph", "shop", "--store", url).code == 0
        outcome = cli(
            "train", "sage", "--labels", labels(), "--graph", "shop", "--store", url, "--steps", 80, *QUICK
        )
        assert "Labels: 'blue' (100), 'green' (100), 'red' (100)." in outcome.out
        assert "on 30 of 300 examples; the commonest label scores 33.3%" in outcome.out
        assert "Training" in outcome.err and "100%" in outcome.err
        with service("--home", home, "--store", url) as (_, client):
            replies = [
                client.post(f"/classify-node/{n}", json={"graph": "shop"}).json() for n in range(300, 340)
            ]
    assert (
        sum(reply["label_certified"] and reply["label"] == LABELS[reply["node"]] for reply in replies) >= 36
    )


def test_without_labels_the_model_embeds(cli):
    outcome = cli("train", "sage", "--model", "links", "--steps", 10, *QUICK)
    assert "Learnt from edges, without labels" in outcome.out
    assert '"embedding":' in cli("embed", "0", "--model", "links").out


def test_a_seed_repeats_the_version_however_the_labels_were_saved(cli, home, labels):
    def version(path, seed=1):
        outcome = cli("train", "sage", "--labels", path, "--seed", seed, "--steps", 5, *QUICK)
        return Registry(home / "models").resolve("default").version, outcome.out

    clean, _ = version(labels())
    excel, report = version(labels([*ROWS[::-1], "300,", "301,NA"], "Id,Class", "\r\n", "utf-8-sig"))
    assert clean == excel != version(labels(), seed=2)[0]
    assert "left out 2 row(s) with no label" in report


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([*ROWS, "ann,red"], [], "has no node 'ann'"),
        (["0,red", "3,red"], [], "every label is 'red'"),
        ([*ROWS, "0,blue"], [], "labelled both"),
        (ROWS, ["--graph", "other"], "no graph is named 'other'"),
        (ROWS, ["--max-norm", 0], "max_norm must be above 0"),
        (ROWS, ["--device", "cuda:99"], "is not there"),
        (ROWS, ["--learning-rate", 1e30], "diverged"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_model_as_it_was(cli, home, labels, rows, options, cause):
    assert cli("train", "sage", "--labels", labels(), "--steps", 1).code == 0
    before, outcome = files(home), cli("train", "sage", "--labels", labels(rows), *options)
    assert outcome.code == 1 and cause in outcome.err
    assert files(home) == before != {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_run_leaves_the_model_as_it_was(cli, home, labels, number):
    assert cli("train", "sage", "--labels", labels(), "--steps", 1).code == 0
    before, endless = files(home), ["--steps", "100000", "--validation", "0"]
    line = [sys.executable, "-m", "constgnn", "train", "sage", "--labels", labels(), *endless]
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}  # so that the bar is drawn as it runs
    with subprocess.Popen(line, env=terminal, stderr=subprocess.PIPE) as process:
        try:
            while b"Training" not in (drawn := process.stderr.read1()):
                assert drawn, "it ended before it began to train"
            process.send_signal(number)
            error = process.communicate(timeout=120)[1].decode()
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in error
    assert "Nothing was saved: model 'default' is as it was" in error
    assert files(home) == before
