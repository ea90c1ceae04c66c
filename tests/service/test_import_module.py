"""From a class and a checkpoint to answers, on the command line, from Python and over HTTP."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit

import constgnn
from constgnn import Local
from support.graphs import mixed_graph
from support.processes import scrape, service, wait_until
from support.pyg import embeddings, nn

DATA = mixed_graph()
CODE = """
import torch
from support.pyg import nn


class Net(torch.nn.Module):
    def __init__(self, hidden, outputs=2):
        super().__init__()
        self.body, self.head = nn.GCN(-1, hidden, 2, jk="cat", act="gelu"), torch.nn.Linear(hidden, outputs)

    def encode(self, x, edge_index):
        return self.body(x, edge_index).relu()

    def forward(self, x, edge_index):
        return self.head(self.encode(x, edge_index))


if __name__ == "__main__":
    raise SystemExit("this would train")
"""
IMPORT = ("import-module", "net.py:Net", "last.ckpt", "--arguments", '{"hidden": 8}')
pytestmark = pytest.mark.filterwarnings("ignore:.*(duplicate edges|one way only)")


@pytest.fixture
def gnn(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with constgnn.Local(home, device="cpu") as opened:
        opened.load(np.stack([DATA.sources, DATA.targets]), DATA.features)
        yield opened


def net(outputs=2):
    """With its outputs."""
    torch.manual_seed(0)
    exec(CODE, names := {"__name__": "net"})
    module = names["Net"](8, outputs)
    return module, embeddings(module, DATA)


@pytest.fixture
def logits(gnn):
    module, outputs = net()
    Path("net.py").write_text(CODE)
    torch.save({"epoch": 3, "model": module.state_dict(), "optimiser": {"state": {}}}, "last.ckpt")
    np.save("z.npy", outputs)
    return outputs


def test_a_class_and_a_checkpoint_are_imported_indexed_and_served(cli, gnn, home, logits):
    printed = cli(*IMPORT, "--classes", "fine,fraud", "--expected", "z.npy").out
    assert all(
        part in printed
        for part in (
            "Layer 2: body.convs.1 (GCNConv), gelu",
            "Head: head",
            "Verified on 400",
            "`constgnn index` would",
        )
    )
    assert "Answers are exact, or refused" in cli("inspect").out and gnn.plan().exact
    assert cli("index").code == 0 and "one row" in cli("inspect").out and cli("check").code == 0
    plan, entry = gnn.plan(), gnn.models()["default"]
    assert (plan.indexed, plan.exact, plan.query_budget, plan.index_bytes) == (
        True,
        False,
        None,
        gnn.graphs()["default"].indexes[0].bytes,
    )
    assert (entry.aggregator, entry.widths, entry.verified) == ("symmetric", [5, 8, 8], True)
    assert cli("embed", "--all", "--output", "all.npy").code == 0 and np.load("all.npy").shape == (400, 8)
    with service("--home", home, CONSTGNN_AUDIT_SHARE="1") as (_, client):
        reply = client.post("/classify-node/0", json={"epsilon": 0.05}).json()
        assert reply["queries"]["total"] == 1 and reply["label_certified"] and "labels" not in reply
        assert reply["probabilities"]["fraud"] == pytest.approx(expit(logits[0, 1] - logits[0, 0]), abs=1e-5)
        client.post("/graphs/default/changes", json={"add_edges": [[0, 399]]})
        reply = client.post("/embed/0", json={"epsilon": 1}).json()
        assert (reply["indexed"], reply["query_budget"], reply["graph_version"]) == (True, None, 3)
        wait_until(lambda: scrape(client)['constgnn_audits_total{outcome="held"}'] == 2)


def test_a_method_and_an_installed_module_can_be_named(cli, gnn, logits):
    assert cli("import-module", "net:Net", *IMPORT[2:], "--forward", "encode").code == 0
    assert gnn.models()["default"].classes == [] and gnn.embed(0).embedding.min() >= 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["net.py"], "FILE.py:NAME"),
        (["other.py:Net"], "no file other.py"),
        (["nowhere:Net"], "No module named"),
        (["net.py:Nets"], "defines no 'Nets'"),
        (["net.py:Net"], "hidden"),
        ([*IMPORT[1:4], "hidden=8"], "JSON object"),
        ([*IMPORT[1:4], json.dumps({"hidden": 9})], "last.ckpt does not fit Net.*size mismatch"),
        ([*IMPORT[1:], "--forward", "predict"], "no method 'predict'"),
        ([*IMPORT[1:], "--head", "regression"], "values"),
        (
            [
                "torch_geometric.nn:GCN",
                "--arguments",
                '{"in_channels": 5, "hidden_channels": 4, "num_layers": 2, "norm": "layer_norm"}',
            ],
            r"norms.0 \(LayerNorm\).*mode='node'",
        ),
    ],
)
def test_a_mistake_is_named_in_one_line_and_saves_nothing(cli, gnn, logits, arguments, cause):
    outcome = cli("import-module", *arguments)
    assert outcome.code == 1 and len(outcome.err.splitlines()) == 1 and gnn.models() == {}
    assert re.search(cause, outcome.err)


def test_a_regression_head_is_answered_at_embed(gnn):
    module, outputs = net(1)
    gnn.import_module(module, head="values")
    np.testing.assert_allclose(gnn.embed_many(range(400)).matrix, outputs, atol=1e-5)
    with pytest.raises(constgnn.InvalidRequest, match="has no classes"):
        gnn.classify_node(0)


def test_several_labels_each_get_their_own_probability(gnn):
    (module, outputs), names = net(4), np.array(list("abcd"))
    gnn.import_module(module, classes=names, head="labels", model="named")
    gnn.import_module(module, classes=names, forward=lambda m, x, edges: m(x, edges).sigmoid(), index=True)
    assert gnn.models()["named"].version == gnn.models()["default"].version
    answers = [gnn.classify_node(node, epsilon=0.05) for node in range(100)]
    for answer, logits in zip(answers, outputs, strict=False):
        assert np.abs(list(answer.probabilities.values()) - expit(logits)).max() <= answer.error_bound + 1e-5
        assert answer.labels == names[logits > 0].tolist()
    assert np.mean([answer.label_certified for answer in answers]) > 0.5


def test_a_module_with_no_weights_takes_its_width_from_the_graph(gnn):
    gnn.import_module(module := nn.LGConv())
    np.testing.assert_allclose(gnn.embed_many(range(400)).matrix, embeddings(module, DATA), atol=1e-5)


def test_a_file_of_ids_says_whose_the_learned_rows_are(cli, home, tmp_path):
    (code := tmp_path / "light.py").write_text(
        "import torch\nfrom support.pyg import nn\n\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.rows = torch.nn.Embedding.from_pretrained(torch.eye(3))\n"
        "        self.conv = nn.LGConv()\n"
        "    def forward(self, edge_index):\n"
        "        return self.conv(self.rows.weight, edge_index)\n"
    )
    (edges := tmp_path / "e.csv").write_text("source,target\nann,7\nZoë,Zoë\n", encoding="utf-8")
    cli("load", edges, "--replace")
    assert "--ids" in cli("import-module", f"{code}:Net").err
    (ids := tmp_path / "ids.json").write_text('["Zoë", 7, "ann"]', encoding="utf-8-sig")
    assert cli("import-module", f"{code}:Net", "--ids", ids).code == 0
    with Local(home) as local:
        assert local.embed_many(["Zoë", "ann", 7], epsilon=0).matrix.tolist() == np.eye(3).tolist()
    ids.write_text("ann\n7\n")
    assert "must hold JSON" in cli("import-module", f"{code}:Net", "--ids", ids).err
