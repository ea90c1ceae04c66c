"""An index as its users meet it: commands, `Local`, HTTP, exports, metrics, and new versions of a model."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import constgnn
from constgnn_models.model.steps.linear import Linear
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from support.indexes import embedded
from support.processes import free_port, scrape, service, wait_until
from support.sage import random_sage

FLAGS = {"source": "pyg", "aggregator": "mean", "activation": "relu"}
HEAD = Linear(np.float32([[9, 0, 0, 0], [0, 9, 0, 0]]), np.zeros(2, np.float32))


def fill(home):
    with embedded(home / "graphs") as store:
        store.publish("default", hub_graph(5000, 50_000, 8), seed=1)
    Registry(home / "models").save("default", replace(random_sage([8, 8, 4]), head=HEAD, classes=("a", "b")))
    return home


def weights(seed, width=8):
    layers = enumerate(random_sage([width, 8, 4], seed=seed).plain)
    named = {"lin_l.weight": "neighbor", "lin_l.bias": "bias", "lin_r.weight": "root"}
    return {
        f"convs.{at}.{k}": torch.tensor(getattr(layer, v)) for at, layer in layers for k, v in named.items()
    }


@pytest.fixture
def gnn(home):
    with constgnn.Local(fill(home), device="cpu") as local:
        yield local


def owners(gnn):
    return [index.model_version for index in gnn.graphs()["default"].indexes]


def test_the_commands_advise_build_check_export_and_drop(cli, gnn, tmp_path):
    assert re.search(
        r"`constgnn index` would answer any node from one row, and take 2.1 MB", cli("inspect").out
    )
    tolerance = float(re.search(r"with tolerance ([\d.]+), in 2.1 MB", cli("index").out)[1])
    exact = gnn.embed_many(range(5000), epsilon=0).matrix
    assert tolerance == pytest.approx(np.sqrt((exact**2).sum(axis=1).mean()) / 100, rel=0.05)
    assert "is indexed on graph 'default'" in (shown := cli("inspect").out) and "would" not in shown
    assert "it is clean" in cli("check").out and cli("compact").code == 0

    cli("embed", "--all", "--epsilon", tolerance, "--output", tmp_path / "z.parquet")
    table = pq.read_table(tmp_path / "z.parquet").to_pydict()
    assert set(table["queries"]) == {1} and set(table["error_bound"]) == {tolerance}
    np.testing.assert_allclose(table["embedding"], exact, atol=1e-5)
    assert json.loads(cli("embed", "0").out)["indexed"]

    assert "Dropped the index of default@" in cli("index", "--drop").out
    assert "has no index of model 'default'; it has: none" in cli("index", "--drop").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index --tolerance -1", "finite number, 0 or more"),
        ("index --tolerance nan", "finite number, 0 or more"),
        ("index --drop --tolerance 1", "takes no --tolerance"),
        ("index --model narrow", "takes 3 features a node"),
        ("index --graph empty", "no nodes to choose a tolerance by"),
        ("index --graph absent", "no graph is named"),
    ],
)
def test_a_wrong_order_is_named_and_changes_nothing(cli, gnn, home, line, message):
    Registry(home / "models").save("narrow", random_sage([3, 4]))
    gnn.create("empty", features=8)
    outcome = cli(*line.split())
    assert outcome.code == 1 and message in outcome.err
    assert {(graph.version, len(graph.indexes)) for graph in gnn.graphs().values()} == {(1, 0)}


def test_an_empty_graph_is_indexed_as_it_fills(gnn):
    gnn.create("empty", features=8)
    gnn.index("empty", tolerance=0)
    gnn.change("empty", upsert_nodes={"a": [1] * 8, "b": [0.5] * 8}, add_edges=[("a", "b")])
    row, exact = (gnn.embed("a", graph="empty", epsilon=epsilon) for epsilon in (0.1, 0))
    assert (row.indexed, row.exact, row.error_bound, exact.indexed) == (True, True, 0, False)
    np.testing.assert_allclose(row.embedding, exact.embedding, atol=1e-6)


def test_plans_and_classes_use_it(gnn):
    assert (gnn.plan().indexed, gnn.plan().tolerance, gnn.plan().index_bytes) == (False, None, 2_120_000)
    assert gnn.index(tolerance=0.01).bytes == 2_120_000
    row, below, exact = (gnn.plan(epsilon=epsilon) for epsilon in (0.01, 0.001, 0))
    assert (row.indexed, row.query_budget, row.checks, row.exact, row.tolerance) == (True, 1, [], False, 0.01)
    assert below.indexed and below.samples[0] is None and 100 < below.checks[0] < 300
    assert below.query_budget == gnn.embed(0, epsilon=0.001).query_budget
    assert exact.exact and not exact.indexed

    coarse, fine, truth = (gnn.classify_node(0, epsilon=epsilon) for epsilon in (0.05, 0.02, 0))
    assert coarse.queries.total == 1 < fine.queries.total and coarse.indexed and fine.indexed
    for answer in (coarse, fine):
        assert (
            abs(answer.probabilities["a"] - truth.probabilities["a"]) <= answer.error_bound <= answer.epsilon
        )


def test_a_new_version_is_indexed_before_it_is_served(gnn, home):
    gnn.index(tolerance=0.02)
    (old,), served = owners(gnn), []

    def ask(*stage):
        with constgnn.Local(home, device="cpu") as other:
            served.append((stage[0], other.embed(0)))

    saved = gnn.train(None, constgnn.Recipe(steps=2, hidden=4), progress=ask)
    assert "Indexing layer 2" in dict(served)
    assert all(answer.indexed and answer.model_version == old for _, answer in served)
    assert owners(gnn) == [saved.version] and "with tolerance 0.02" in saved.notes[-1]
    assert (gnn.embed(0).model_version, gnn.embed(0).queries.total) == (saved.version, 1)


def test_a_new_version_can_go_without_or_be_unable(gnn):
    first = gnn.import_state_dict(weights(1), model="other", index=True, **FLAGS).version
    gnn.import_state_dict(weights(2), model="other", index=False, **FLAGS)
    assert not gnn.embed(0, model="other").indexed and gnn.embed(0, model=f"other@{first}").indexed
    assert "cannot be indexed" in gnn.import_state_dict(weights(3, 5), model="other", **FLAGS).notes[-1]
    with pytest.raises(constgnn.InvalidRequest, match="takes 5 features"):
        gnn.import_state_dict(weights(3, 5), model="new", index=True, **FLAGS)
    assert "new" not in gnn.models() and owners(gnn) == [first]
    gnn.drop_index(model="other")
    assert owners(gnn) == []


def test_import_model_advises_or_indexes_and_survives_a_store_that_is_down(cli, gnn, tmp_path):
    torch.save(weights(1), tmp_path / "w.pt")
    line = [
        "import-model",
        tmp_path / "w.pt",
        "--from",
        "pyg",
        "--aggregator",
        "mean",
        "--activation",
        "relu",
    ]
    assert "`constgnn index --model other` would" in cli(*line, "--model", "other").out
    assert "would take 424 bytes a node" in cli(*line, "--graph", "absent").out
    assert "is indexed on graph 'default'" in cli(*line, "--index").out
    down = cli(*line, "--store", f"redis://127.0.0.1:{free_port()}")
    assert down.code == 0 and "Any index still belongs to the old version" in down.out


def test_a_batch_behaves_as_any_other(gnn):
    gnn.index()
    batch = gnn.embed_many([0, "7", np.int64(9), 4999, 3], batch_size=2)
    assert list(batch) == [gnn.embed(node) for node in batch.nodes]
    assert (
        np.array_equal(batch.matrix, [answer.embedding for answer in batch]) and batch.matrix.flags.writeable
    )
    assert np.array_equal(batch[1:4].error_bounds, batch.error_bounds[1:4]) and batch[-1].node == "3"
    assert pickle.loads(pickle.dumps(batch)) == batch != batch[:2]
    failed = gnn.embed_many([0, "nobody"])
    assert list(failed.errors) == ["nobody"] and failed[:1].matrix.shape == (1, 4)
    with pytest.raises(constgnn.UnknownNode):
        _ = failed.matrix


def test_over_http_a_row_skips_the_worker_sees_other_writers_and_is_audited(gnn, home):
    gnn.index(tolerance=0.01)
    with service("--home", home, "--device", "cpu", CONSTGNN_AUDIT_SHARE="1") as (_, client):
        first = client.post("/embed/0").json()
        before = scrape(client)
        for _ in range(5):
            text = client.post("/embed/0").text
        assert json.loads(text) == first and first["queries"]["index"] == first["queries"]["total"] == 1
        assert [str(np.float32(value)) for value in first["embedding"]] == list(map(repr, first["embedding"]))
        after, kind = scrape(client), 'constgnn_answers_total{kind="indexed"}'
        assert after[kind] == before[kind] + 5
        assert after["constgnn_batch_size_count"] == before["constgnn_batch_size_count"]
        assert after['constgnn_index_bytes{graph="default"}'] == 2_120_000
        assert client.post("/embed/nobody").status_code == 404

        version = gnn.change(upsert_nodes={0: [0.3] * 8}).graph_version
        for _ in range(2):
            assert client.post("/embed/0").json()["graph_version"] == version
        with constgnn.Client(str(client.base_url)) as remote:
            assert remote.embed(0) == gnn.embed(0)
            remote.change(upsert_nodes={0: [-0.3] * 8})
        counted = scrape(client)
        assert counted["constgnn_index_pushes_sum"] >= first["degree"] <= counted["constgnn_index_rows_sum"]
        wait_until(lambda: scrape(client)['constgnn_audits_total{outcome="held"}'] >= 6)
        assert scrape(client)['constgnn_audits_total{outcome="missed"}'] == 0
