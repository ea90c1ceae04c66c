"""Code that changes nothing on the importer's small graphs, and would on the user's."""

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local
from support.pyg import nn, utils

NODES = 200


class Net(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.conv, self.table = function, nn.GraphConv(4, 3), torch.nn.Embedding(128, 4)

    def forward(self, x, edge_index, edge_weight=None):
        return self.function(self, x, edge_index, edge_weight)


@pytest.fixture
def graph():
    torch.manual_seed(0)
    edges = utils.coalesce(torch.randint(NODES, (2, 1500)))
    return torch.randn(NODES, 4), edges, 3 * torch.randn(edges.shape[1])


@pytest.fixture
def local(tmp_path, graph):
    with Local(tmp_path, device="cpu") as gnn:
        gnn.load(graph[1], graph[0], weights=graph[2], directed=True)
        yield gnn


def first_hundred(x):
    mask = torch.zeros(len(x), 1)
    mask[100:] = 1
    return mask


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x, e, w: m.conv(x, e, torch.from_numpy(np.abs(w.numpy()))), "`mul` in conv|Python number"),
        (lambda m, x, e, w: m.conv(x, e[:, w > 0]), "by their values"),
        (lambda m, x, e, w: m.conv(x, e[:, :100_000]), "a fixed number of rows"),
        (lambda m, x, e, w: m.conv(x, e)[:100_000], "a fixed number of rows"),
        (lambda m, x, e, w: m.conv(x, e).split(100_000)[0], "a fixed number of rows"),
        (lambda m, x, e, w: m.conv(x, e[:, e[0] < 100]), "by their numbers"),
        (lambda m, x, e, w: m.conv(x, e % 100), "cannot reproduce"),
        (lambda m, x, e, w: m.conv(x, e[:, e[0].argsort()[:1000]]), "by their numbers"),
        (lambda m, x, e, w: m.conv(x, e[:, torch.arange(e.size(1)) < 1000]), "by their numbers"),
        (lambda m, x, e, w: m.conv(x, e, (torch.arange(e.size(1)) < 1000).float()), "by their numbers"),
        (
            lambda m, x, e, w: m.conv(x, e, (torch.ones(e.size(1)).cumsum(0) < 1000).float()),
            "by their numbers",
        ),
        (lambda m, x, e, w: m.conv(x, e) * (e.max() < 100), "by their numbers"),
        (lambda m, x, e, w: m.conv(x, e) * (torch.ones(len(x)).sum() < 100), "size of the graph"),
        (lambda m, x, e, w: m.conv(x * (torch.arange(len(x)) < 100)[:, None], e), "from node to node"),
        (lambda m, x, e, w: m.conv(x + first_hundred(x), e), "from node to node"),
        (lambda m, x, e, w: m.conv(first_hundred(x).repeat(1, 4).add_(x), e), "from node to node"),
        (lambda m, x, e, w: m.conv(x + m.table(torch.arange(len(x)) % 128), e), "by their numbers"),
    ],
)
def test_code_that_only_the_users_graph_would_show_is_refused(local, function, cause):
    with pytest.raises(InvalidRequest, match=cause):
        local.import_module(Net(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, e, w: m.conv(x, e.long().contiguous(), w[:, None].float().view(-1)),
        lambda m, x, e, w: m.conv(x, e, w.abs()),
        lambda m, x, e, w: m.conv(x, e, w.clone().clamp_(max=3)),
        lambda m, x, e, w: m.conv(x, torch.stack([e[0], e[1]])),
        lambda m, x, e, w: m.conv(x, utils.sort_edge_index(e, sort_by_row=False)),
        lambda m, x, e, w: m.conv(x, utils.coalesce(e)),
        lambda m, x, e, w: m.conv(x, utils.dropout_edge(e, training=m.training)[0]),
        lambda m, x, e, w: m.conv(torch.zeros(len(x), 4).add_(x) + torch.ones_like(x), e),
    ],
)
def test_code_that_only_moves_edges_about_imports(local, graph, function):
    local.import_module(module := Net(function).eval())
    found = local.embed_many(range(NODES), epsilon=0).matrix
    assert found == pytest.approx(module(*graph).detach().numpy(), abs=1e-4)


def test_coalescing_is_refused_where_repeated_edges_count(local, graph):
    local.load(graph[1].repeat(1, 2), graph[0], directed=True, duplicates="count", replace=True)
    with pytest.raises(InvalidRequest, match="change to edge_index"):
        local.import_module(Net(lambda m, x, e, w: m.conv(x, utils.coalesce(e))))


@pytest.mark.parametrize("hook", [lambda *a: a[2].clamp(-9, 9), lambda *a: (a[2].clamp_(-9, 9), None)[1]])
@pytest.mark.parametrize("conv", [nn.GraphConv, nn.GATConv])
def test_a_hook_inside_a_convolution_is_followed(local, graph, conv, hook):
    local.load(graph[1], x := 30 * graph[0], directed=True, replace=True)
    module = conv(4, 3)
    (module.lin_root if conv is nn.GraphConv else module.lin).register_forward_hook(hook)
    local.import_module(module)
    found = local.embed_many(range(NODES), epsilon=0).matrix
    assert found == pytest.approx(module(x, graph[1]).detach().numpy(), abs=1e-3)
