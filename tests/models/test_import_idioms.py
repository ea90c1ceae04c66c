"""What modules do around their layers: mini-batches, lookups, learned rows, relations and flipped edges."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from constgnn import InvalidRequest, Local
from support import typed
from support.pyg import data, nn, utils

NODES = 200


class Net(torch.nn.Module):
    def __init__(self, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.convs = torch.nn.ModuleList([nn.SAGEConv(4, 4), nn.SAGEConv(4, 3)])
        for name, part in parts.items():
            setattr(self, name, part)

    def body(self, x, edges):
        return self.convs[1](self.convs[0](x, edges).relu(), edges)


def net(forward, **parts):
    return type("Net", (Net,), {"forward": forward})(**parts).eval()


@pytest.fixture
def graph():
    torch.manual_seed(0)
    x = torch.cat([torch.randint(5, (NODES, 1)).float(), 50 * torch.rand(NODES, 3)], dim=1)
    return x, utils.coalesce(torch.randint(NODES, (2, 1200)))


@pytest.fixture
def gnn(home, graph):
    with Local(home, device="cpu") as local:
        local.load(data.Data(*graph))
        yield local


def assert_gives(gnn, truth, prefix=""):
    ids, truth = [f"{prefix}{node}" for node in range(len(truth))], truth.detach().numpy()
    gnn.index()
    for epsilon in 0, 1e30:
        found = gnn.embed_many(ids, epsilon=epsilon)
        rounding = 1e-4 * np.linalg.norm(truth, axis=1).max()
        assert (np.linalg.norm(found.matrix - truth, axis=1) <= found.error_bounds + rounding).all()


def by_hops(m, x, adjs):
    for at, (edges, _, size) in enumerate(adjs):
        x = m.convs[at]((x, x[: size[1]]), edges).tanh()
    return x


def trimmed(m, x, edge_index, num_sampled_nodes_per_hop, num_sampled_edges_per_hop):
    for at, conv in enumerate(m.convs):
        if num_sampled_nodes_per_hop is not None:
            x, edge_index, _ = utils.trim_to_layer(
                at, num_sampled_nodes_per_hop, num_sampled_edges_per_hop, x, edge_index
            )
        x = conv(x, edge_index).tanh()
    return x


@pytest.mark.parametrize(
    ("forward", "given"),
    [
        (lambda m, x, edge_index, batch_size: m.body(x, edge_index)[:batch_size], lambda x, e: (x, e, NODES)),
        (
            lambda m, batch: m.body(batch.x, batch.edge_index)[: batch.batch_size],
            lambda x, e: [data.Data(x, e, batch_size=NODES)],
        ),
        (by_hops, lambda x, e: (x, [(e, None, (NODES, NODES))] * 2)),
        (trimmed, lambda x, e: (x, e, None, None)),
    ],
)
def test_mini_batch_code_takes_the_whole_graph_as_its_batch(gnn, graph, forward, given):
    gnn.import_module(module := net(forward))
    assert_gives(gnn, module(*given(*graph)))
    assert gnn.plan().query_budget


@pytest.mark.parametrize(
    "prepare",
    [
        lambda m, x: x.log1p(),
        lambda m, x: x.clamp(1, 20).sqrt() + x.clamp(min=3).log10(),
        lambda m, x: torch.cat([(x[:, :2] * m.speeds).sin(), (x[:, 2:] * m.speeds).cos()], dim=-1),
        lambda m, x: m.table(x[:, 0].long()) * x[:, 1:2] / (1 + x[:, 2:3]),
        lambda m, x: m.table.weight[x[:, 0].long()] + torch.where(x > 25, x.square() / 100, -x).sign(),
        lambda m, x: F.softplus(x - 20) * F.mish(x / 9) / x.norm(dim=1, keepdim=True),
        lambda m, x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True),
        lambda m, x: m.rows + x,
        lambda m, x: m.rows[torch.arange(x.size(0))] * x,
    ],
)
def test_functions_of_a_nodes_own_numbers_import(gnn, graph, prepare):
    parts = {"table": torch.nn.Embedding(5, 4), "speeds": torch.tensor([0.1, 2.0])}
    parts["rows"] = torch.nn.Parameter(torch.randn(NODES, 4))
    gnn.import_module(module := net(lambda m, x, edge_index: m.body(prepare(m, x), edge_index), **parts))
    assert_gives(gnn, module(*graph))
    assert gnn.plan().rounding >= 0


def test_a_category_that_the_table_lacks_is_refused_and_not_guessed(gnn):
    gnn.import_module(
        net(lambda m, x, e: m.body(m.table(x[:, 0].long()), e), table=torch.nn.Embedding(5, 4)), index=True
    )
    with pytest.raises(InvalidRequest, match=r"a row that an nn.Embedding lacks"):
        gnn.change(upsert_nodes={"new": [5, 1, 1, 1]})


def test_a_module_that_cannot_be_called_as_it_is_is_told_the_option(gnn, graph):
    module = type("Encoder", (Net,), {"encode": Net.body})()
    with pytest.raises(InvalidRequest, match="--forward encode"):
        gnn.import_module(module)
    with pytest.raises(InvalidRequest, match=r"returns a tuple.*forward=lambda.*--forward"):
        gnn.import_module(net(lambda m, x, e: (m.body(x, e), x)))
    with pytest.raises(InvalidRequest, match=r"at line \d+ of test_import_idioms.py .*labels"):
        gnn.import_module(net(lambda m, x, e: m.body(x.labels, e)))
    gnn.import_module(module, forward="encode")
    assert_gives(gnn, module.encode(*graph))


def test_flipped_edges_need_a_graph_that_keeps_them(gnn, graph):
    module = net(lambda m, x, e: m.body(x, e) + m.body(x, e.flip(0)))
    with pytest.raises(InvalidRequest, match="--reverse"):
        gnn.import_module(module)
        gnn.embed(0)
    gnn.load(data.Data(graph[0], both := utils.to_undirected(graph[1])), replace=True)
    gnn.import_module(module)
    assert_gives(gnn, module(graph[0], both))


@pytest.mark.parametrize("kind", [nn.RGCNConv, nn.FastRGCNConv])
def test_an_r_gcn_without_features_reads_a_table_of_triples(home, tmp_path, kind):
    torch.manual_seed(0)
    edges, numbers, names = torch.randint(NODES, (2, 900)), torch.randint(2, (900,)), ["likes", "is a"]
    edges[0, :NODES] = torch.arange(NODES)
    lines = (f"{s}\t{names[r]}\t{t}\n" for s, t, r in zip(*edges.tolist(), numbers.tolist(), strict=True))
    (path := tmp_path / "triples.txt").write_text("".join(lines))
    module = net(
        lambda m, edge_index, edge_type: m.last(
            m.first(None, edge_index, edge_type).relu(), edge_index, edge_type
        ),
        first=nn.RGCNConv(NODES, 8, 4, num_bases=2),
        last=kind(8, 3, 4, aggr="sum"),
    )
    with Local(home) as gnn:
        gnn.load(path, relation_column=2, reverse=True, duplicates="count")
        with pytest.raises(InvalidRequest, match="--relations"):
            gnn.import_module(module)
        gnn.import_module(module, relations=[*names, *(f"rev_{name}" for name in names)])
        assert_gives(
            gnn, module(torch.cat([edges, edges.flip(0)], 1), torch.cat([numbers, numbers + 2])), "node:"
        )


class Hgt(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.first = nn.HeteroDictLinear({name: x.shape[1] for name, x in graph.x_dict.items()}, 8)
        self.convs = torch.nn.ModuleList(nn.HGTConv(8, 8, graph.metadata(), heads=2) for _ in range(2))

    def forward(self, x_dict, edge_index_dict):
        x_dict = {name: x.relu() for name, x in self.first(x_dict).items()}
        for conv in self.convs:
            x_dict = conv(x_dict, edge_index_dict)
        return x_dict


@pytest.mark.parametrize(
    "make",
    [Hgt, lambda graph: typed.to_hetero(nn.GraphSAGE(-1, 8, 2), graph, aggr="min")],
    ids=["HGT", "min"],
)
def test_a_layer_over_several_types_keeps_its_bound_through_writes(home, make):
    torch.manual_seed(0)
    graph, random = typed.small(), np.random.default_rng(0)
    (module := make(graph).eval())(graph.x_dict, graph.edge_index_dict)
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) / 5
    with Local(home) as gnn:
        gnn.load(graph)
        gnn.import_module(module, index=True)
        for _ in range(4):
            gnn.change(**typed.change_at_random(graph, random))
            assert typed.excess(gnn, module(graph.x_dict, graph.edge_index_dict), 1e30, graph.gone)[1] <= 0


def test_a_module_that_depends_on_the_order_of_its_relations_is_not_given_another(home):
    graph = typed.small()
    module, other = Hgt(graph).eval(), data.HeteroData(graph.to_dict())
    del other[typed.RATES]
    other[typed.RATES].edge_index = graph[typed.RATES].edge_index
    with Local(home) as gnn:
        gnn.load(other)
        with pytest.raises(InvalidRequest, match="order of its relations"):
            gnn.import_module(module)
        gnn.import_module(
            module,
            forward=lambda m, x_dict, edge_index_dict: m(
                x_dict, {k: edge_index_dict[k] for k in graph.edge_types}
            ),
        )
        assert typed.excess(gnn, module(graph.x_dict, graph.edge_index_dict), 0)[1] <= 0
