"""Models that read edge features, and heads on edges."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import Linear

from constgnn import InvalidRequest, Local, NotApproximable, UnknownNode
from constgnn_storage.stores.check import check_graph
from support import events, typed
from support.events import Embedder, Judge, Ledger, Updater
from support.pyg import data, nn


class Gated(nn.MessagePassing):
    def __init__(self, inputs, width, features):
        super().__init__(aggr="max")
        self.gate, self.value = Linear(2 * inputs + features, width), Linear(inputs, width)

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i, x_j, edge_attr):
        return self.gate(torch.cat([x_i, x_j, edge_attr], 1)).sigmoid() * self.value(x_j)


LAYERS = {
    "GINE": events.gine,
    "GAT": events.gat,
    "GATv2": lambda a, b, e: nn.GATv2Conv(a, b // 2, heads=2, edge_dim=e),
    "NN": lambda a, b, e: nn.NNConv(a, b, Linear(e, a * b), aggr="mean"),
    "Transformer": lambda a, b, e: nn.TransformerConv(a, b // 2, heads=2, edge_dim=e),
    "PNA": lambda a, b, e: nn.PNAConv(a, b, ["mean", "max"], ["amplification"], torch.arange(9), edge_dim=e),
    "GEN": lambda a, b, e: nn.GENConv(a, b, edge_dim=e),
    "own": Gated,
}


@pytest.fixture
def gnn(home):
    torch.manual_seed(0)
    with Local(home, device="cpu") as opened:
        yield opened


@pytest.fixture
def write(gnn):
    random, ledger = np.random.default_rng(0), Ledger(20)
    gnn.create(features=2, directed=True, edge_features=2, window=20)

    def write():
        gnn.change(**(change := ledger.random_change(random)))
        ledger.change(**change)
        return ledger

    write()
    return write


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_reads_each_edges_features_and_keeps_its_bound(gnn, write, layer):
    module = Embedder(LAYERS[layer]).eval()
    assert "Its layers read the edge features." in gnn.import_module(module, index=True).notes
    for _ in range(4):
        truth = module(*(ledger := write()).tensors()).detach().numpy()
        for epsilon in 1e30, 0:
            found = gnn.embed_many(ledger.nodes, epsilon=epsilon)
            errors = np.linalg.norm(found.matrix - truth, axis=1)
            assert (errors <= found.error_bounds + 1e-5 * np.abs(truth).max()).all()
    assert not check_graph(gnn._store, "default").findings


def asked(ledger):
    nodes = [*list(ledger.nodes)[:6], "new"]
    pairs = [*zip(nodes, nodes[::-1], strict=True)]
    return [
        {"source": s, "target": t, "features": [at / 4, -1], "time": ledger.clock + at}
        for at, (s, t) in enumerate(pairs)
    ]


def assert_decides(gnn, edges, truth, rows=None):
    for epsilon in 0.5, 1e-4, 0:
        found = gnn.classify_edges(edges, create_nodes=True, epsilon=epsilon, threshold=0.5, label="fraud")
        for each, chance in zip(found, truth.tolist(), strict=True):
            assert abs(each.probabilities["fraud"] - chance) <= each.error_bound + 1e-6
            assert each.error_bound <= (epsilon or 1e-4) and each.consistent
            assert not each.above_certified or each.above == (chance > 0.5)
            assert each.above_certified or epsilon
            assert rows is None or epsilon != 0.5 or each.queries.total == rows


@pytest.mark.parametrize(
    ("layer", "outputs", "ending"),
    [("GINE", 2, None), ("GAT", 1, None), ("GINE", 1, torch.sigmoid), ("GINE", 2, torch.nn.LogSoftmax(1))],
)
def test_a_new_edge_is_decided_from_two_rows(gnn, write, layer, outputs, ending):
    module = Judge(LAYERS[layer], outputs=outputs)

    def forward(m, x, edge_index, edge_attr, edge_label_index, edge_label_attr):
        return (ending or torch.squeeze)(m(x, edge_index, edge_attr, edge_label_index, edge_label_attr))

    gnn.import_module(module, forward=forward, classes=["honest", "fraud"])
    gnn.index(tolerance=0.1)
    write()
    edges = asked(ledger := write())
    ledger.nodes["new"] = [0.0, 0.0]
    ends = torch.tensor(
        [[list(ledger.nodes).index(each[end]) for each in edges] for end in ("source", "target")]
    )
    logits = module(*ledger.tensors(), ends, torch.tensor([each["features"] for each in edges]))
    assert_decides(gnn, edges, logits.softmax(1)[:, 1] if outputs == 2 else logits.sigmoid()[:, 0], rows=2)
    found = gnn.classify_edges(edges)
    assert list(map(type, found.errors.values())) == [UnknownNode] * 2 and found[1].label
    with pytest.raises(InvalidRequest, match="1 features"):
        gnn.classify_edges([edges[1] | {"features": [1]}])
    with pytest.raises(NotApproximable, match="max_queries"):
        gnn.classify_edges(edges[1:2], epsilon=1e-9, max_queries=3)[0]
    with pytest.raises(InvalidRequest, match="/classify-edge"):
        gnn.score(edges[1]["source"], similarity="model")


def test_an_output_for_each_edge_is_answered_as_if_the_edge_had_been_added(gnn, write):
    gnn.import_module(module := Updater(), classes=["honest", "fraud"], index=True)
    edges, truth = asked(ledger := write()), []
    for edge in edges:
        (later := copy.deepcopy(ledger)).change(add_edges=[edge])
        truth.append(module(*later.tensors()).softmax(1)[-1, 1])
    assert_decides(gnn, edges, torch.stack(truth))
    assert len(gnn.classify_edges(edges).errors) == 2
    ledger.assert_stored(gnn)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x, e, edge_attr, time: m(x, e, edge_attr * (9 - time)[:, None]), "time or age"),
        (
            lambda m, data: m(data.x, data.edge_index, data.edge_attr + data.time[:, None].cos()),
            "time or age",
        ),
        (lambda m, x, e, edge_attr: m(x, e, edge_attr - edge_attr.mean(0)), "`mean`.*several nodes or edges"),
        (lambda m, x, e, edge_attr: m(x, e, edge_attr / edge_attr.max()), "`max`.*several nodes or edges"),
    ],
)
def test_ages_and_statistics_of_all_edges_are_refused_by_name(gnn, write, forward, cause):
    with pytest.raises(InvalidRequest, match=cause):
        gnn.import_module(Embedder(), forward=forward)


def test_a_model_is_refused_where_it_would_not_be_its_module(gnn):
    x, edges, features = torch.randn(9, 2), torch.randint(9, (2, 30)), torch.randn(30, 2)
    gnn.import_module(module := nn.GAT(2, 4, 2, edge_dim=2))
    gnn.load(data.Data(x, edges, features))
    with pytest.raises(InvalidRequest, match="imported without any"):
        gnn.embed(0)
    gnn.import_module(module)
    assert gnn.embed_many(range(9)).matrix == pytest.approx(
        module(x, edges, edge_attr=features).detach(), abs=1e-5
    )
    gnn.load(data.Data(x, edges, features[:, :1], time=torch.arange(30)), replace=True)
    with pytest.raises(InvalidRequest, match="takes 2 features an edge"):
        gnn.embed(0)
    with pytest.raises(InvalidRequest, match="may be meant for the model's weights"):
        gnn.import_module(nn.GCN(2, 4, 2))


def test_a_hot_pair_is_paid_for_edge_by_edge(gnn):
    gnn.load(data.Data(torch.randn(2, 2), torch.tensor([[0], [1]]).repeat(1, 500), torch.randn(500, 2)))
    gnn.import_module(Embedder())
    assert gnn.embed(1).queries.neighbor == 500


class Shop(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = {typed.RATES: nn.TransformerConv((5, 3), 4, edge_dim=3), typed.FOLLOWS: nn.SAGEConv(5, 6)}
        layers[("movie", "rev_rates", "user")] = nn.GATConv((3, 5), 6, add_self_loops=False, edge_dim=3)
        self.conv, self.head = nn.HeteroConv(layers), events.mlp(13, 5, 3)

    def forward(self, x_dict, edge_index_dict, edge_attr_dict, edge_label_index, edge_label_attr):
        z, (users, movies) = self.conv(x_dict, edge_index_dict, edge_attr_dict), edge_label_index
        return self.head(torch.cat([z["user"][users], z["movie"][movies], edge_label_attr], 1))


def test_relations_have_their_own_features_and_one_write_changes_a_reverse(gnn):
    graph, module, back = typed.small(), Shop(), ("movie", "rev_rates", "user")
    features = graph[typed.RATES].edge_attr = graph[back].edge_attr = torch.randn(graph[back].num_edges, 3)
    gnn.load(graph)
    gnn.import_module(module, index=True)
    gnn.change(add_edges=[edge := {"source": "user:3", "target": "movie:4", "features": [1, 2, 3]}])
    pair, own = torch.tensor([[3], [4]]), torch.tensor([[1.0, 2, 3]])
    for key, new in (typed.RATES, pair), (back, pair.flip(0)):
        graph[key].edge_index, graph[key].edge_attr = (
            torch.cat([graph[key].edge_index, new], 1),
            torch.cat([features, own]),
        )
    truth = module(graph.x_dict, graph.edge_index_dict, graph.edge_attr_dict, pair, own).softmax(1)[0]
    (found,) = gnn.classify_edges([edge])
    assert list(found.probabilities.values()) == pytest.approx(truth.tolist(), abs=found.error_bound + 1e-6)
    with pytest.raises(InvalidRequest, match="classifies edges of"):
        gnn.classify_edges([("user:1", "user:2")])
