"""`constgnn load`: its report, the fill and the clipping."""

import re

import numpy as np
import pytest

from constgnn_storage.graph.snapshot import take_snapshot
from constgnn_storage.stores.embedded import EmbeddedStore


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e.csv").write_text("day,payer,payee\n1,a,b\n2,a,b\n3,b,a\n4,c,c\n5,b,c\n")
    (tmp_path / "x.csv").write_text("city,key,x,y\nOslo,a,1,\nRome,b,3,4\n")


LOAD = ["load", "e.csv", "--source-column", "payer", "--target-column", "payee"]
FEATURES = ["--features", "x.csv", "--id-column", "key", "--feature-columns", "x, y"]


def stored_features(home):
    with EmbeddedStore(home / "graphs") as store:
        return np.array(take_snapshot(store.open("default"), None, lambda *_: None).features)


def test_the_report_accounts_for_every_row_and_column(cli):
    report = cli(*LOAD).out
    for part in (
        "3 nodes, 3 undirected edges, 1 of them self-loops, no features",
        "1 duplicate edges",
        "1 edges are listed in both directions",
        "ignored column(s) 'day'; a table's times and edge features need --time-column",
    ):
        assert part in report
    assert "4 directed edges" in cli(*LOAD, "--directed", "--replace").out


def test_missing_features_stop_the_load_and_store_nothing(cli, home):
    outcome = cli(*LOAD, *FEATURES)
    assert outcome.code == 1
    assert "x.csv, line 2: column 'y' is empty" in outcome.err and "--fill" in outcome.err
    assert EmbeddedStore(home / "graphs").names() == [] and not list(home.glob(".scratch*"))


@pytest.mark.parametrize(
    ("fill", "expected"), [("zeros", [[1, 0], [3, 4], [0, 0]]), ("mean", [[1, 4], [3, 4], [2, 4]])]
)
def test_a_fill_completes_values_and_nodes(cli, home, fill, expected):
    assert "1 had none, and 1 lacked some" in cli(*LOAD, *FEATURES, "--fill", fill).out
    assert stored_features(home).tolist() == expected


def test_a_fill_does_not_hide_files_that_share_no_id(cli, tmp_path):
    (tmp_path / "x.csv").write_text("id,x\nA,1\nB,2\n")
    assert "none of its nodes has a row" in cli(*LOAD, "--features", "x.csv", "--fill", "zeros").err


def test_outliers_are_named_and_the_offered_clip_cures_them(cli, home):
    features = np.random.default_rng(0).standard_normal((300, 4)).astype(np.float32)
    np.save("e.npy", [[0, 1], [1, 0]])
    np.save("x.npy", features)
    load = ["load", "e.npy", "--features", "x.npy", "--replace"]
    assert "warning" not in cli(*load).out
    features[17] = 1000
    np.save("x.npy", features)
    warned = cli(*load).out
    assert "that of node '17'" in warned
    radius = float(re.search(r"--clip (\S+)", warned)[1])
    clipped = cli(*load, "--clip", radius).out
    assert "warning" not in clipped and "bounds are for the clipped features" in clipped
    middle, stored = np.median(features, axis=0), stored_features(home)
    near = np.linalg.norm(features - middle, axis=1) <= radius
    assert near.sum() >= 297 and (stored[near] == features[near]).all()
    np.testing.assert_allclose(stored[17] - middle, radius / 2, rtol=1e-3)
    assert "positive" in cli(*load, "--clip", "nan").err
