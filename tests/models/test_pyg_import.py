import numpy as np
import pytest
import safetensors.torch
import torch

from constgnn_models.answers import Ask
from constgnn_models.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.pyg import from_pyg, read_state_dict
from constgnn_storage.errors import InvalidRequest
from support.graphs import mixed_graph
from support.pyg import embeddings, nn, utils


class Stack(torch.nn.Module):
    def __init__(self, depth, loops=False, **options):
        super().__init__()
        self.loops = loops
        for number in range(1, depth + 1):
            self.add_module(f"conv{number}", nn.SAGEConv(5, 5, **options))

    def forward(self, x, edges):
        edges = utils.add_self_loops(edges, num_nodes=len(x))[0] if self.loops else edges
        for conv in self.children():
            x = torch.tanh(conv(x, edges))
        return x


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (lambda: nn.GraphSAGE(5, 8, 2, 3), ("mean", "relu")),
        (lambda: nn.GraphSAGE(5, 8, 3, act="sigmoid", dropout=0.5), ("mean", "sigmoid")),
        (lambda: nn.GraphSAGE(5, 8, 2, act=None, bias=False), ("mean", "none")),
        (lambda: nn.SAGEConv(5, 2), ("mean", "relu")),
        (lambda: Stack(11), ("mean", "tanh", "tanh")),
        (lambda: Stack(2, root_weight=False), ("mean", "tanh", "tanh")),
        (lambda: Stack(2, loops=True, root_weight=False), ("gcn", "tanh", "tanh")),
    ],
)
def test_imported_weights_give_pygs_embeddings(publish, tmp_path, directed, build, flags):
    torch.manual_seed(0)
    module, data = build(), mixed_graph(directed)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.safetensors")
    model, _ = from_pyg(read_state_dict(tmp_path / "weights.safetensors"), *flags)
    nodes = np.arange(0, 400, 7)
    answers = Estimator(publish(data), Network(model)).embed(list(map(str, nodes)), Ask(0))
    np.testing.assert_allclose(answers.values, embeddings(module, data)[nodes], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm"), "batch normalisation"),
        (lambda: nn.GraphSAGE(5, 8, 2, norm="layer_norm"), "normalisation layer"),
        (lambda: nn.GraphSAGE(5, 8, 2, jk="cat"), "jumping knowledge"),
        (lambda: nn.GraphSAGE(5, 8, 2, project=True), "project=True"),
        (lambda: nn.GraphSAGE(5, 8, 2, aggr="lstm"), "learned aggregator"),
        (lambda: nn.GraphSAGE(5, 8, 2, act="prelu"), "activation with parameters"),
        (lambda: nn.GraphSAGE(5, 8, 2, aggr=["mean", "max"]), "shapes that do not fit"),
        (lambda: nn.GraphSAGE(-1, 8, 2), "run the model once"),
        (lambda: nn.GAT(5, 8, 2), "attention"),
        (lambda: nn.GCN(5, 8, 2), "GCNConv"),
        (lambda: torch.nn.Linear(5, 2), "other than SAGEConv"),
        (lambda: torch.nn.ModuleDict({"top": nn.SAGEConv(5, 5), "low": nn.SAGEConv(5, 5)}), "the order"),
        (lambda: torch.nn.ModuleList([nn.SAGEConv(5, 4), nn.SAGEConv(5, 5)]), "layer 2 takes 5 inputs"),
        (lambda: torch.nn.ModuleList([Stack(2), Stack(2)]), "not one numbered stack"),
        (torch.nn.ReLU, "no SAGEConv"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(build, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_pyg(build().state_dict(), "mean", "relu")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(("max", "relu"), "'max'"), (("mean", "gelu"), "'gelu'"), (("gcn", "relu"), "root weight")],
)
def test_flags_that_do_not_fit_are_refused(flags, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_pyg(Stack(2).state_dict(), *flags)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (torch.nn.Linear(2, 2), "not unpickled"),
        ({"epoch": 3, "model": {}}, "checkpoint"),
        (torch.zeros(2), "not a state_dict"),
    ],
)
def test_a_file_that_is_no_state_dict_is_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(InvalidRequest, match=cause):
        read_state_dict(tmp_path / "weights.pt")
