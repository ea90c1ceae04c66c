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


def claims(gnn):
    answers = [*gnn.classify_many(range(20), label=0, threshold=0.9), gnn.classify_node(0)]
    scores = gnn.score(0, range(1, 20), top=1)
    assert len({(each.verified, each.not_verified) for each in (*answers, scores)}) == 1
    labels, sides = (
        any(getattr(each, f"{name}_certified") for each in answers) for name in ("label", "above")
    )
    return labels, sides, scores.top_certified, scores.verified, scores.not_verified


@pytest.mark.parametrize("index", [False, True])
def test_only_a_verified_model_certifies_and_a_failed_verify_revokes_it(gnn, cli, index):
    save(nn.GraphSAGE(5, 8, 2, 3))
    cli("import-model", "sage.pt", *FLAGS, "--classes", "0,1,2", "--index" if index else "--no-index")
    np.save("other.npy", np.load("z.npy") + 1)
    *certified, why = claims(gnn)
    assert not any(certified) and "nothing shows" in why
    for passing in ("--expected", "z.npy"), ("--trained-here",):
        assert cli("verify", *passing).code == 0 and claims(gnn) == (True, True, True, True, None)
        assert cli("verify", "--expected", "other.npy").code == 1
        *certified, why = claims(gnn)
        assert not any(certified) and "differs" in why and not gnn.models()["default"].verified
    assert "too few" in cli("verify", "--expected", "z.npy", "--nodes", 1).out and not claims(gnn)[3]


def test_a_wrong_flag_fails_behind_a_large_bias_or_a_saturated_softmax(gnn):
    module, flags = nn.GraphSAGE(5, 8, 2, 3, act="tanh"), {"source": "pyg", "aggregator": "mean"}
    for bias, ending in (2e4, lambda z: z), (30, lambda z: torch.tensor(z).softmax(1)):
        module.convs[1].lin_l.bias.data[0] = bias
        options = flags | {"classes": [0, 1, 2], "expected": ending(embeddings(module, DATA))}
        gnn.import_state_dict(module.state_dict(), activation="tanh", **options)
        with pytest.raises(constgnn.InvalidRequest, match="nodes differ"):
            gnn.import_state_dict(module.state_dict(), activation="relu", **options)


def test_a_sigmoid_for_each_label_does_not_pass_for_a_softmax(gnn):
    module, flags = nn.GraphSAGE(5, 8, 2, 3), {"source": "pyg", "aggregator": "mean", "activation": "relu"}
    chances = torch.tensor(embeddings(module, DATA)).sigmoid()
    with pytest.raises(constgnn.InvalidRequest, match="nodes differ"):
        gnn.import_state_dict(module.state_dict(), **flags, classes=[0, 1, 2], expected=chances)
