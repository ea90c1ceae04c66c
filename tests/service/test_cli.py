"""From files to embeddings on the command line, and what bad input does on the way."""

import json
import re
import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch

from support.graphs import mixed_graph
from support.processes import service
from support.pyg import embeddings, nn

FLAGS = ("--from", "pyg", "--aggregator", "mean", "--activation", "relu")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    data, module = mixed_graph(), nn.GraphSAGE(5, 8, 2, 3)
    np.save("edges.npy", np.stack([data.sources, data.targets]))
    np.save("x.npy", data.features)
    np.save("z.npy", embeddings(module, data))
    torch.save(module.state_dict(), "sage.pt")
    safetensors.torch.save_file(module.state_dict(), "sage.safetensors")


@pytest.fixture
def loaded(cli):
    report = cli("load", "edges.npy", "--features", "x.npy")
    assert report.code == cli("import-model", "sage.pt", *FLAGS).code == 0
    return report.out


def test_the_load_report_says_what_was_assumed(loaded):
    assert all(part in loaded for part in ("400 nodes", "undirected", "duplicate edges", "one way only"))


def test_embed_prints_one_reply_a_node(cli, loaded, tmp_path):
    outcome = cli("embed", 7, "nobody", 399, "--epsilon", 0)
    first, missing, isolated = map(json.loads, outcome.out.splitlines())
    assert (outcome.code, missing["error"]["code"]) == (1, "unknown_node") and "nobody" in outcome.err
    np.testing.assert_allclose(
        [first["embedding"], isolated["embedding"]], np.load("z.npy")[[7, 399]], atol=1e-5
    )
    assert cli("embed", "--all", "--output", "all.jsonl").code == 0
    lines = (tmp_path / "all.jsonl").read_text().splitlines()
    assert [json.loads(line)["node"] for line in lines] == [str(node) for node in range(400)]


def test_verify_passes_the_right_flags_and_fails_wrong_ones(cli, loaded):
    assert "Verified on 400 of 400" in cli("verify", "--expected", "z.npy").out
    cli("import-model", "sage.pt", *FLAGS[:-1], "tanh")
    outcome = cli("verify", "--expected", "z.npy")
    assert outcome.code == 1 and "--activation" in outcome.out


def test_a_model_is_named_by_its_content(cli):
    printed = [cli("import-model", name, *FLAGS).out for name in ("sage.pt", "sage.safetensors")]
    assert printed[0] == printed[1] and re.search(r"default@[0-9a-f]{16}", printed[0])


def test_inspect_gives_the_typical_norm_and_costs(cli, loaded):
    printed, expected = cli("inspect").out, np.load("z.npy")
    norm, spread = map(float, re.search(r"norm ([\d.]+) and spread ([\d.]+),", printed).groups())
    assert norm == pytest.approx(np.sqrt((expected**2).sum(axis=1).mean()), rel=1e-3)
    assert spread == pytest.approx(np.sqrt(expected.var(axis=0).sum()), rel=1e-3)
    assert "can be approximated" in printed and printed.count("%") == 6


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("load edges.npy --features x.npy", "--replace"),
        ("load edges.npy --features nan.npy --replace", "node '3'"),
        ("load cut-edges.npy --features x.npy --replace", "cut-edges.npy"),
        ("load edges.npy --features cut-x.npy --replace", "cut-x.npy"),
        ("load nowhere.csv --replace", "nowhere.csv"),
        ("load edges.npy --graph ../up", "cannot name a graph"),
        (f"import-model nan.pt {' '.join(FLAGS)}", "NaN"),
        (f"import-model cut-sage.pt {' '.join(FLAGS)}", "cut short"),
        (f"import-model cut-sage.safetensors {' '.join(FLAGS)}", "cut short"),
        (f"import-model sage.pt {' '.join(FLAGS)} --normalize sometimes", "sometimes"),
        ("verify --expected x.npy", "(400, 3)"),
        ("embed 0 --epsilon nan", "epsilon"),
        ("embed 0 --delta 1.5", "delta"),
        ("embed 0 --epsilon 0 --max-queries 50", "max_queries = 50"),
        ("embed 0 --graph other", "no graph is named"),
        ("embed 0 --device tpu", "tpu"),
        ("embed", "--all"),
        ("inspect --model other", "no model is named"),
        ("serve --workers 0", "workers"),
        ("demo --home home --port 0", "another --home"),
    ],
)
def test_bad_input_is_named_and_leaves_what_was_stored(cli, loaded, tmp_path, command, cause):
    features, state = np.load("x.npy"), torch.load("sage.pt")
    features[3, 1] = state["convs.1.lin_r.weight"][0, 0] = np.nan
    np.save("nan.npy", features)
    torch.save(state, "nan.pt")
    for name in ("edges.npy", "x.npy", "sage.pt", "sage.safetensors"):
        (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:-40])
    before = cli("embed", 0, 5).out
    outcome = cli(*command.split())
    assert outcome.code == 1 and cause in outcome.err
    assert cli("embed", 0, 5).out == before


@pytest.mark.parametrize(("pattern", "cause"), [("features.npy", "cut short"), ("*.safetensors", "damaged")])
def test_a_stored_file_cut_short_is_named(cli, loaded, home, pattern, cause):
    (path,) = home.rglob(pattern)
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:-40])
    outcome = cli("embed", 0)
    assert outcome.code == 1 and cause in outcome.err


def test_a_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("serve", "--port", taken.getsockname()[1]).err


def test_help_imports_nothing_slow():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "constgnn", "--help"], capture_output=True, text=True
    )
    assert "import-model" in run.stdout and not re.search(
        r"\| +(torch|numba|pyarrow|fastapi)$", run.stderr, re.M
    )


@pytest.mark.slow
def test_the_demo_prints_its_table_and_curl_lines_that_work(tmp_path):
    with (tmp_path / "printed").open("w") as file, service(command="demo", stdout=file, cold=True):
        printed = (tmp_path / "printed").read_text()
        row, sampled = (
            httpx.post(url, content=body, trust_env=False).json()
            for url, body in re.findall(r"curl (\S+) -d '(.*)'", printed)
        )
        classified = httpx.post(
            re.search(r"curl (\S+) -X POST", printed)[1], trust_env=False, timeout=60
        ).json()
    assert "generated" in printed and classified["label"] == "hubs"
    assert row["queries"]["total"] == 1 < sampled["queries"]["total"] and not sampled["exact"]
    lines = re.findall(
        r"^ +0 +([\d,]+) +([a-z ]+?) +(\S+) +(\S+) +\S+ +(\S+) +(\S+) *$", printed, re.MULTILINE
    )
    assert len(re.findall(r"^ +\d+ +[\d,]+ ", printed, re.MULTILINE)) == 9
    degrees, kinds, epsilons, queries, bounds, errors = zip(*lines, strict=True)
    degree, one, few, every = (int(cell.replace(",", "")) for cell in (degrees[0], *queries))
    assert kinds == ("one row", "sampled", "exact") and degree > 50_000 and one == 1 and few * 50 < every
    assert all(float(a) <= float(b) <= float(c) for a, b, c in zip(errors, bounds, epsilons, strict=True))
    assert float(errors[0]) > 0 and float(bounds[1]) <= sampled["epsilon"]
