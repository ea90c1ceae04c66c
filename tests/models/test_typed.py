"""Models with types, weights and learned rows equal PyG's, exactly and through an index."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn import Embedding, Linear, ModuleList, ReLU, Sequential

from constgnn import InvalidRequest, Local
from constgnn_models.index import allowances
from support import typed
from support.architectures import shaken
from support.pyg import data, nn
from support.typed import FOLLOWS, RATES, TwoLayers, excess, to_hetero

REVERSE = ("movie", "rev_rates", "user")


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path) as opened:
        yield opened


class Layered(torch.nn.Module):
    """Encoders, then two HeteroConv. `make(key)` gives the layer of a relation."""

    def __init__(self, make, aggr="sum", keys=(RATES, REVERSE, FOLLOWS)):
        super().__init__()
        self.encoders = nn.HeteroDictLinear({"user": 5, "movie": 3}, 8)
        self.convs = ModuleList(nn.HeteroConv({key: make(key) for key in keys}, aggr) for _ in range(2))

    def forward(self, x_dict, edge_index_dict, edge_weight_dict=None):
        x_dict, weights = self.encoders(x_dict), [edge_weight_dict] if edge_weight_dict else []
        for conv in self.convs:
            x_dict = {name: F.elu(x) for name, x in conv(x_dict, edge_index_dict, *weights).items()}
        return x_dict


class Weighted(TwoLayers):
    def forward(self, x, edge_index, edge_weight):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


def attention(kind, key):
    return kind((8, 8), 4, heads=2, add_self_loops=key == FOLLOWS, residual=True)


def lazy(kind, **options):
    return kind((-1, -1), 8, **options), kind((-1, -1), 4, **options)


MODELS = {
    "sage": lambda graph: to_hetero(TwoLayers(*lazy(nn.SAGEConv)), graph),
    "sage, mean of relations": lambda graph: to_hetero(TwoLayers(*lazy(nn.SAGEConv)), graph, aggr="mean"),
    "max": lambda graph: to_hetero(TwoLayers(*lazy(nn.SAGEConv, aggr="max")), graph, aggr="max"),
    "library": lambda graph: to_hetero(nn.GraphSAGE(-1, 8, 3, 4, norm="batch_norm", jk="cat"), graph),
    "gat": lambda graph: Layered(lambda key: attention(nn.GATConv, key), "mean"),
    "gatv2": lambda graph: Layered(lambda key: attention(nn.GATv2Conv, key), "max"),
    "gin": lambda graph: Layered(lambda key: nn.GINConv(Sequential(Linear(8, 8), ReLU(), Linear(8, 8)), 0.3)),
    "gcn": lambda graph: Layered(lambda key: (nn.GCNConv if key == FOLLOWS else nn.SAGEConv)(8, 8)),
    "weighted sum": lambda graph: to_hetero(Weighted(*lazy(nn.GraphConv)), graph),
    "weighted mean and gcn": lambda graph: Layered(
        lambda key: nn.GCNConv(8, 8) if key == FOLLOWS else nn.GraphConv(8, 8, "mean")
    ),
}


def outputs(module, graph):
    with torch.no_grad():
        return module(
            graph.x_dict, graph.edge_index_dict, *filter(None, [graph.collect("edge_weight", True)])
        )


def made(name, graph):
    def make():
        outputs(module := MODELS[name](graph), graph)
        return module

    return shaken(make)


@pytest.mark.parametrize(
    ("name", "duplicates"), [*((name, None) for name in MODELS), ("weighted mean and gcn", "merge")]
)
def test_after_random_changes_every_answer_is_within_its_bound(local, monkeypatch, name, duplicates):
    monkeypatch.setattr(allowances, "ALWAYS_PUBLISHES", 3)  # so that most nodes of a small graph may drift
    graph, random = typed.small(weighted="weighted" in name), np.random.default_rng(0)
    local.load(graph, duplicates=duplicates)
    local.import_module(module := made(name, graph))
    local.index(tolerance=(norm := outputs(module, graph)["user"].norm(dim=1).mean().item()))
    assert 0 < local.plan().rounding < norm / 100
    for _ in range(4):
        local.change(**typed.change_at_random(graph, random, counted=duplicates is None))
        answers, over = excess(local, outputs(module, graph), 1e30, graph.gone)
        assert over <= 0 and all(each.queries.total == 1 for each in answers)
    for epsilon in (norm / 30, 0):
        answers, over = excess(local, outputs(module, graph), epsilon, graph.gone)
        assert over <= 0 and max(each.error_bound for each in answers) <= epsilon


def test_a_classifier_of_one_type_has_no_answer_for_another(local):
    class OfUsers(Layered):
        def forward(self, graph):
            return self.head(super().forward(graph.x_dict, graph.edge_index_dict)["user"]).log_softmax(-1)

    graph, module = typed.small(), OfUsers(lambda key: nn.SAGEConv(8, 8), keys=(RATES, REVERSE))
    module.head = Linear(8, 3)
    local.load(graph)
    saved = local.import_module(module, classes=["a", "b", "c"])
    assert "It does not read (user, follows, user)." in saved.notes
    answer = local.classify_node("user:7", epsilon=0)
    assert list(answer.probabilities.values()) == pytest.approx(module(graph)[7].exp().tolist(), abs=1e-5)
    with pytest.raises(InvalidRequest, match="no output for node 'movie:1', only for nodes of type user"):
        local.embed("movie:1")


def test_learned_rows_follow_ids_and_a_new_node_gets_their_mean(local):
    graph = typed.small(user_features=0)
    module, order = typed.recommender(graph, 8), np.random.default_rng(0).permutation(120)
    shuffled = graph.subgraph({"user": torch.tensor(order)})
    local.load(shuffled, ids={"user": [f"u{at}" for at in order]})
    with pytest.raises(InvalidRequest, match=r"row 0 of users would be for node 'user:0'.*ids="):
        local.import_module(module)
    with pytest.raises(InvalidRequest, match="users has 120 rows, but 3 ids"):
        local.import_module(module, ids={"user": ["u0", "u1", "u2"]})
    local.import_module(module, ids={"user": [f"u{at}" for at in range(120)]}, index=True)
    local.change(upsert_nodes={"user:new": []}, add_edges=[("user:new", "movie:3")])
    module.users.weight.data = torch.cat([module.users.weight, module.users.weight.mean(0, keepdim=True)])
    graph["user"].node_id = torch.arange(121)
    graph[RATES].edge_index = torch.cat([graph[RATES].edge_index, torch.tensor([[120], [3]])], dim=1)
    truth = module.embed(typed.with_reverses(graph, RATES))["user"].detach()
    for node, row in ("user:u5", 5), ("user:new", 120):
        assert local.embed(node, epsilon=0).embedding == pytest.approx(truth[row].numpy(), abs=1e-5)
        answer = local.embed(node, epsilon=1)
        assert np.linalg.norm(answer.embedding - truth[row].numpy()) <= answer.error_bound + 1e-5


class Links(torch.nn.Module):
    """It uses its table whole, as LightGCN does."""

    def __init__(self, decode):
        super().__init__()
        self.users, self.decode = Embedding(120, 6), decode
        self.gnn = to_hetero(TwoLayers(*lazy(nn.SAGEConv)), typed.small())
        self.mlp = Sequential(Linear(8, 8), ReLU(), Linear(8, 1))

    def forward(self, x_dict, edge_index_dict, edge_label_index):
        z = self.gnn(x_dict | {"user": self.users.weight}, edge_index_dict)
        users, movies = edge_label_index
        return self.decode(self, z["user"][users], z["movie"].index_select(0, movies))


DECODERS = {
    "dot": lambda m, user, movie: (user * movie).sum(dim=-1),
    "cosine": lambda m, user, movie: (F.normalize(user) * F.normalize(movie)).sum(1).sigmoid(),
    "mlp": lambda m, user, movie: m.mlp(torch.cat([user, movie], dim=-1)).view(-1),
    "product": lambda m, user, movie: m.mlp(torch.cat([user * movie, user - movie], dim=-1)),
}


@pytest.mark.parametrize("name", DECODERS)
def test_a_link_decoder_scores_as_the_module_does(local, name):
    torch.manual_seed(0)
    graph, module = typed.small(user_features=0), Links(DECODERS[name])
    truth = (
        module(graph.x_dict, graph.edge_index_dict, torch.tensor([[7] * 50, range(50)])).flatten().tolist()
    )
    local.load(graph)
    local.import_module(module)
    found = local.score("user:7", typed.ids_of(graph, "movie"), similarity="model", top=50, epsilon=0).results
    assert {each.node: each.score for each in found} == pytest.approx(
        dict(zip(typed.ids_of(graph, "movie"), truth, strict=True)), abs=1e-5
    )


def test_a_model_whose_types_differ_from_the_graphs_is_refused_by_name(local):
    graph, fewer = typed.small(), typed.small().edge_type_subgraph([RATES, REVERSE])
    with pytest.raises(InvalidRequest, match="its graph is not loaded"):
        local.import_module(made("sage", graph))
    local.load(fewer)
    for name in ("sage", "gin"):
        with pytest.raises(InvalidRequest, match=r"has the relation \(user, follows, user\), but graph"):
            local.import_module(made(name, graph))
    assert not local.models()
    local.load(graph, graph="full")
    local.load(typed.small(user_features=4), graph="narrow")
    local.load(data.Data(torch.ones(2, 5), torch.tensor([[0], [1]])), graph="plain")
    local.import_module(made("sage", graph), graph="full")
    causes = {
        "default": "follows",
        "narrow": "5 features of a 'user'",
        "plain": "movie, user, but .* no types",
    }
    for name, cause in causes.items():
        with pytest.raises(InvalidRequest, match=cause):
            local.embed("user:0", graph=name)
        with pytest.raises(InvalidRequest, match=cause):
            local.index(graph=name)
        assert not local.graphs()[name].indexes


WEIGHTED = {
    "sum": lambda: Weighted(nn.GraphConv(4, 8), nn.GraphConv(8, 3, "mean")),
    "gcn": lambda: nn.GCN(4, 8, 2, 3),
    "light": lambda: Weighted(nn.GCNConv(4, 8, normalize=False), nn.LGConv()),
}


@pytest.mark.parametrize("name", [*WEIGHTED, "sage", "gat"])
def test_without_types_weights_and_repeated_edges_count_as_in_pyg(local, name):
    torch.manual_seed(0)
    x, edges, weights = torch.randn(40, 4), (torch.rand(2, 500) ** 2 * 40).long(), torch.rand(500) + 0.1
    edges, weights = edges[:, (kept := edges[0] != edges[1])], weights[kept]
    plain = {"sage": lambda: nn.GraphSAGE(4, 8, 2, 3), "gat": lambda: nn.GAT(4, 8, 2, 3)}
    module, old = shaken((WEIGHTED | plain)[name]), data.Data(x, edges[:, :400], edge_weight=weights[:400])
    local.load(old, directed=True, duplicates="count", weight_column="edge_weight")
    local.import_module(module, head="values", index=True)
    new = zip(*edges[:, 400:].tolist(), weights[400:].tolist(), strict=True)
    local.change(add_edges=[{"source": source, "target": target, "weight": w} for source, target, w in new])
    truth = module(x, edges, weights).detach().numpy()
    for epsilon in (0, 1e30):
        for answer, row in zip(local.embed_many(range(40), epsilon=epsilon), truth, strict=True):
            assert np.linalg.norm(answer.embedding - row) <= answer.error_bound + 2e-5 * np.abs(truth).max()


def test_light_gcn_imports_on_a_graph_without_features(local):
    torch.manual_seed(0)
    module, edges = nn.models.LightGCN(30, 4, 2), torch.randint(30, (2, 200)).unique(dim=1)
    local.load(data.Data(edge_index=edges, num_nodes=30), directed=True)
    local.import_module(module, forward="get_embedding")
    found = np.array([each.embedding for each in local.embed_many(range(30), epsilon=0)])
    assert found == pytest.approx(module.get_embedding(edges).detach().numpy(), abs=1e-6)


@pytest.mark.parametrize("tiny", [1e-10, 2e-10, 3e-10, 7e-10])
def test_a_degree_that_cancels_to_zero_keeps_no_trace_of_earlier_weights(local, tiny):
    torch.manual_seed(0)
    edges, weights = (
        torch.tensor([[1, 2, 1, 2, 3, 4], [0, 0, 1, 2, 3, 4]]),
        torch.tensor([1.0, -1, 1, 1, 1, 1]),
    )
    local.load(edges, torch.randn(5, 4), weights=weights, directed=True)
    local.import_module(nn.LGConv(), index=True)
    for source, weight in (3, tiny), (4, 1):
        local.change(add_edges=[{"source": source, "target": 0, "weight": weight}])
    for source in (4, 3):
        local.change(remove_edges=[(source, 0)])
    assert (answer := local.embed(0, epsilon=0.1)).indexed and not answer.embedding.any()
