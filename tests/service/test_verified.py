"""A state_dict may stand for another model than the flags describe. Until that is ruled out, all say so."""

import numpy as np
import pytest
import torch

import constgnn
from support.graphs import mixed_graph
from support.pyg import embeddings, nn

FLAGS = ("--from", "pyg", "--aggregator", "mean", "--activation", "relu")
DATA = mixed_graph()
pytestmark = pytest.mark.filterwarnings("ignore:.*(duplicate edges|one way only)")


class Residual(nn.GraphSAGE):
    def forward(self, x, edge_index):
        hidden = self.convs[0](x, edge_index).relu()
        return self.convs[1](hidden, edge_index) + hidden


@pytest.fixture
def gnn(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with constgnn.Local(home, device="cpu") as opened:
        opened.load(np.stack([DATA.sources, DATA.targets]), DATA.features)
        yield opened


def save(module):
    torch.save(module.state_dict(), "sage.pt")
    np.save("z.npy", embeddings(module, DATA))


def test_a_model_is_unverified_until_verify_passes(gnn, cli):
    save(nn.GraphSAGE(5, 8, 2))
    assert "not verified" in cli("import-model", "sage.pt", *FLAGS).out
    assert "not verified" in cli("inspect", "--nodes", 8).out and not gnn.models()["default"].verified
    assert cli("verify", "--expected", "z.npy").code == 0
    assert "not verified" not in cli("inspect", "--nodes", 8).out and gnn.models()["default"].verified
    assert "not verified" in cli("import-model", "sage.pt", *FLAGS[:-1], "tanh").out
    assert cli("verify", "--expected", "z.npy").code == 1 and not gnn.models()["default"].verified


def test_expected_outputs_or_a_live_module_verify_at_import(gnn, cli):
    save(module := nn.GraphSAGE(5, 8, 2))
    printed = cli("import-model", "sage.pt", *FLAGS, "--expected", "z.npy").out
    assert "Verified on 400 of 400" in printed and "not verified" not in printed
    flags = {"source": "pyg", "aggregator": "mean", "activation": "relu"}
    gnn.import_state_dict("sage.pt", **flags, model="tensor", expected=torch.tensor(np.load("z.npy")))
    gnn.import_module(module, model="live")
    assert "not verified" in gnn.import_state_dict("sage.pt", **flags, model="bare").notes[-1]
    verdicts = {name: entry.verified for name, entry in gnn.models().items()}
    assert verdicts == {"default": True, "tensor": True, "live": True, "bare": False}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Residual(5, 8, 2),
        lambda: nn.GraphSAGE(5, 8, 2, 3, jk="max"),
        lambda: nn.GraphSAGE(5, 8, 2, act="leaky_relu"),
    ],
    ids=["residual", "jumping knowledge", "leaky"],
)
def test_another_architecture_is_named_as_a_cause_and_not_saved(gnn, cli, make):
    save(make())
    refused = cli("import-model", "sage.pt", *FLAGS, "--expected", "z.npy")
    assert refused.code == 1 and "architecture may differ" in refused.err and gnn.models() == {}
    cli("import-model", "sage.pt", *FLAGS)
    assert "architecture may differ" in cli("verify", "--expected", "z.npy").out
