"""Rounding never takes an answer past epsilon. The truth is the module itself, in float64."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn import Local, NotApproximable
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.importers import from_module
from constgnn_models.model.folding import single
from constgnn_models.model.steps.linear import Linear, Scale
from constgnn_models.network import Network
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.stores.check import check_graph
from support.graphs import graph_data
from support.indexes import embedded
from support.pyg import data, nn

NODES, FAR = 60, 1e7
RANDOM = np.random.default_rng(0)
EDGES = torch.tensor(np.unique(RANDOM.integers(NODES, size=(2, 240)), axis=1))
NEAR = torch.tensor(RANDOM.integers(-4, 5, (NODES, 6)), dtype=torch.float32)
KINDS = {
    "sage": nn.GraphSAGE,
    "pool": lambda *sizes: nn.GraphSAGE(*sizes, aggr="max"),
    "gcn": nn.GCN,
    "gin": nn.GIN,
    "gat": lambda *sizes: nn.GAT(*sizes, heads=2),
}


@pytest.fixture
def local(tmp_path):
    torch.manual_seed(0)
    with Local(tmp_path, device="cpu") as opened:
        yield opened


class Standardised(torch.nn.Module):
    def __init__(self, inner, x):
        super().__init__()
        self.inner = inner
        self.register_buffer("centre", x.double().mean(0).float())
        self.register_buffer("unit", x.double().std(0).float())

    def forward(self, x, edge_index):
        return self.inner((x - self.centre) / self.unit, edge_index)


def truth(module, x, edges=EDGES, *others):
    with torch.no_grad():
        return copy.deepcopy(module).eval().double()(x.double(), edges, *others).numpy()


def assert_right(local, wanted, **options):
    """Returns the share of the answers that came from one row."""
    answers = local.embed_many(range(len(wanted)), **options)
    errors, norms = (np.linalg.norm(rows, axis=1) for rows in (answers.matrix - wanted, wanted))
    assert (errors <= answers.error_bounds + 1e-5 * np.maximum(norms, np.median(norms))).all()
    return np.mean([answer.queries.total == 1 for answer in answers])


@pytest.mark.parametrize("kind", KINDS)
def test_far_features_that_forward_standardises(local, kind):
    x = NEAR + FAR
    module = Standardised(KINDS[kind](6, 8, 2), x)
    local.load(EDGES, x, directed=True)
    local.import_module(module, head="values")
    for epsilon in (0, 1e-4, 0.1):
        assert_right(local, truth(module, x), epsilon=epsilon)
    local.index()
    x[3] += 2
    wanted, batch = truth(module, x), {"upsert_nodes": {3: x[3]}}
    assumed = local.embed(3, assume=batch)
    assert np.linalg.norm(assumed.embedding - wanted[3]) <= assumed.error_bound + 1e-5
    local.change(**batch)
    assert assert_right(local, wanted) == 1
    assert_right(local, wanted, epsilon=1e-6)


def test_classes_and_scores_of_far_features(local):
    module = Standardised(nn.GCN(6, 8, 2, 4), x := NEAR + FAR)
    local.load(EDGES, x, directed=True)
    local.import_module(module, classes=range(4), index=True)
    wanted = truth(module, x)
    labels = local.classify_many(range(NODES))
    assert all(each.label_certified for each in labels)
    assert [int(each.label) for each in labels] == wanted.argmax(axis=1).tolist()
    for each in local.score(0, range(1, NODES), epsilon=1e-3).results:
        assert abs(each.score - wanted[0] @ wanted[int(each.node)]) <= each.error_bound <= 1e-3


@pytest.mark.parametrize("order", ["before", "after"])
def test_batch_normalisation_of_raw_features(local, order):
    norm, conv = torch.nn.BatchNorm1d(6, momentum=None), nn.SAGEConv(6, 6)
    steps = [(norm, "x -> x"), (conv, "x, edge_index -> x")]
    module = nn.Sequential("x, edge_index", steps if order == "before" else steps[::-1])
    x = NEAR + 1e6
    edges = torch.cat([EDGES, torch.arange(NODES).expand(2, -1)], dim=1).unique(dim=1)
    with torch.no_grad():
        module(x, edges)
    local.load(edges, x, directed=True)
    local.import_module(module, head="values")
    assert_right(local, wanted := truth(module, x, edges))
    local.index()
    assert assert_right(local, wanted) == 1


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("kind", ["sage", "gcn", "gin"])
def test_features_that_a_write_makes_huge_and_that_cancel(local, kind, indexed):
    """The first layer sees only the difference of the first two columns."""
    module, x = KINDS[kind](6, 8, 2), NEAR.clone()
    for weight in (each for each in module.parameters() if each.shape == (8, 6)):
        weight.data[:, 1] = -weight.data[:, 0]
    local.load(EDGES, x, directed=True)
    local.set_radius_limit("default", 10 * FAR)
    local.import_module(module, head="values", index=indexed)
    x[:5, :2] += FAR
    local.change(upsert_nodes=dict(enumerate(x[:5])))
    for epsilon in (0.1, 0):
        assert_right(local, truth(module, x), epsilon=epsilon)


def test_a_sampled_model_with_a_column_of_times_still_answers_from_one_row(local, tmp_path):
    x = NEAR.clone()
    x[:, 0] = 1.7e9 + 1e7 * x[:, 0]
    module = Standardised(nn.GraphSAGE(6, 8, 2), x)
    local.load(EDGES, x, directed=True)
    local.import_module(module, head="values")
    assert not local.models()["default"].not_approximable
    assert_right(local, truth(module, x))
    local.index()
    assert assert_right(local, truth(module, x)) == 1
    assert len({path.stem for path in tmp_path.rglob("index_*")}) == 3


def test_huge_edge_weights_that_cancel(local):
    x, edges = torch.ones(3, 6), torch.tensor([[1, 2], [0, 0]])
    x[1, 0] += 2.0**-23
    weights, module = torch.tensor([1e8, -1e8]), nn.GraphConv(6, 4)
    local.load(edges, x, weights=weights, directed=True)
    local.import_module(module, head="values", index=True)
    assert_right(local, truth(module, x, edges, weights.double()))


def test_a_head_that_cancels_a_huge_embedding(local):
    module = nn.Sequential(
        "x, edge_index", [(nn.GINConv(torch.nn.Identity()), "x, edge_index -> x"), torch.nn.Linear(6, 2)]
    )
    module[1].weight.data = torch.tensor([[0.5, -0.5, 0, 0, 0, 0], [0, 0, 0.25, -0.25, 0, 0]])
    local.load(EDGES, x := NEAR + FAR, directed=True)
    local.import_module(module, classes=["a", "b"], index=True)
    found = [each.probabilities["a"] for each in local.classify_many(range(NODES), epsilon=0.01)]
    np.testing.assert_allclose(found, torch.tensor(truth(module, x)).softmax(dim=1)[:, 0], atol=0.01)


def test_far_features_of_one_type(local):
    class Typed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.SAGEConv((6, 6), 4)

        def forward(self, x_dict, edge_index_dict):
            return self.conv((x_dict["a"] - FAR, x_dict["b"]), edge_index_dict[key])

    graph, key = data.HeteroData(), ("a", "to", "b")
    graph["a"].x, graph["b"].x, graph[key].edge_index = NEAR + FAR, NEAR, EDGES
    local.load(graph)
    local.import_module(module := Typed(), head="values", index=True)
    wanted = module(graph.x_dict, graph.edge_index_dict).detach()
    for epsilon in (0, 0.1):
        found = local.embed_many([f"b:{node}" for node in range(NODES)], epsilon=epsilon)
        np.testing.assert_allclose(found.matrix, wanted, atol=1e-5)


def test_a_model_saved_with_its_shift_folded_into_float32_is_refused():
    """Earlier releases saved it so, and no arithmetic brings back the lost digits."""

    def rounded(step):
        return step.converted(single) if isinstance(step, Linear | Scale) else step

    module = Standardised(nn.GCN(6, 8, 2), x := NEAR + FAR)
    model = from_module(module, head="values").model
    model = replace(model, steps=tuple(each._replace(step=rounded(each.step)) for each in model.steps))
    estimator = Estimator(MemoryGraph("g", graph_data(*EDGES.numpy(), x.numpy(), True)), Network(model))
    with pytest.raises(NotApproximable, match="import the model again"):
        estimator.embed(["0"], Ask(0.1))[0]
    answer = estimator.embed(["0"], Ask(0.1, best_effort=True))[0]
    assert not answer.exact and np.linalg.norm(answer.value - truth(module, x)[0]) <= answer.error_bound


def deep_attention(layers):
    """With weights as large as training leaves them."""
    module = nn.GAT(6, 16, layers, 4, heads=4)
    for weight in module.parameters():
        weight.data *= 2
    return module


@pytest.mark.parametrize("layers", [3, 8])
def test_deep_attention_is_answered_and_certifies_its_exact_labels(local, layers):
    local.load(EDGES, NEAR, directed=True)
    local.import_module(module := deep_attention(layers), classes=range(4))
    assert_right(local, truth(module, NEAR))
    labels = local.classify_many(range(NODES), epsilon=0)
    assert all(each.label_certified for each in labels)
    assert [int(each.label) for each in labels] == truth(module, NEAR).argmax(axis=1).tolist()


def test_deep_attention_answers_from_one_row_through_writes(local, tmp_path):
    local.load(EDGES, x := 8 * NEAR, directed=True)
    local.import_module(module := deep_attention(3), head="values")
    local.index(tolerance=0)  # so that only rounding could keep a row from answering
    x[3] += 1
    local.change(upsert_nodes={3: x[3]}, remove_edges=EDGES.T[:20])
    wanted, alone = truth(module, x, EDGES[:, 20:]), local.embed(3).embedding
    assert assert_right(local, wanted) == 1 and alone.dtype == np.float32
    np.testing.assert_allclose(alone, wanted[3], rtol=1e-4)
    with embedded(tmp_path / "graphs") as store:
        assert store.open("default").info.indexes[0].precise and not check_graph(store, "default").findings
