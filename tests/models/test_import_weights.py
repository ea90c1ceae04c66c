"""A model gives PyG's answer on a graph with or without weights, or is refused, whichever came first."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local, Recipe
from constgnn_models.importers import pyg_layers
from support.pyg import data, nn, utils

NODES = 30
torch.manual_seed(0)
X, EDGES = torch.randn(NODES, 4), utils.coalesce(torch.randint(NODES, (2, 150)))
WEIGHTS = 3 * torch.rand(EDGES.shape[1])
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def net(forward, conv=nn.GCNConv, **options):
    def both(self, x, *edges, **named):
        return self.b(self.a(x, *edges, **named).relu(), *edges, **named)

    torch.manual_seed(0)
    module = type("Net", (torch.nn.Module,), {"forward": forward, "both": both})()
    module.a, module.b = conv(4, 6, **options), conv(6, 3, **options)
    return module.eval()


def adj_t(weights):
    return utils.to_torch_csr_tensor(EDGES.flip(0), weights, NODES)


@pytest.fixture
def gnn(tmp_path):
    with Local(tmp_path, device="cpu") as opened:
        yield opened


def load(gnn, weights, **options):
    gnn.load(EDGES, X, weights=weights, directed=True, replace=True, **options)


def assert_gives(gnn, expected, **options):
    found = gnn.embed_many(range(len(expected)), epsilon=0, **options).matrix
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def by_place(module, weights):
    return module(X, EDGES, weights)


def as_data(name):
    return lambda module, weights: module(data.Data(X, EDGES, **{name: weights}))


def as_matrix(module, weights):
    return module(X, adj_t(weights))


def ones_by_default(m, x, edge_index, edge_weight=None):
    return m.both(x, edge_index, torch.ones(edge_index.size(1)) if edge_weight is None else edge_weight)


OPTIONAL = {
    "PyG's GCN": (lambda: nn.GCN(4, 6, 2), by_place),
    "PyG's GAT, which ignores them": (lambda: nn.GAT(4, 6, 2), lambda m, w: m(X, EDGES, edge_attr=w)),
    "a mean": (lambda: nn.GraphConv(4, 3, "mean"), by_place),
    "edge_attr": (lambda: net(lambda m, x, e, edge_attr=None: m.both(x, e, edge_attr)), by_place),
    "another name": (
        lambda: net(lambda m, x, e, batch=None, w=None: m.both(x, e, w)),
        lambda m, w: m(X, EDGES, w=w),
    ),
    "a column": (
        lambda: net(lambda m, x, e, a=None: m.both(x, e, None if a is None else a[:, 0])),
        lambda m, w: m(X, EDGES, None if w is None else w[:, None]),
    ),
    "ones by default": (lambda: net(ones_by_default), by_place),
    "*args": (lambda: net(lambda m, x, e, *rest: m.both(x, e, *rest)), by_place),
    "**kwargs": (
        lambda: net(lambda m, x, e, **rest: m.both(x, e, **rest)),
        lambda m, w: m(X, EDGES, edge_weight=w),
    ),
    "a key of its own": (
        lambda: net(lambda m, x, e, **rest: m.both(x, e, rest.get("strength"))),
        lambda m, w: m(X, EDGES, strength=w),
    ),
    "data": (lambda: net(lambda m, d: m.both(d.x, d.edge_index, d.edge_weight)), as_data("edge_weight")),
    "data.edge_attr": (
        lambda: net(lambda m, d: m.both(d.x, d.edge_index, d.edge_attr)),
        as_data("edge_attr"),
    ),
    "adj_t": (lambda: net(lambda m, x, adj_t: m.both(x, adj_t)), as_matrix),
    "adj_t in SAGEConv": (lambda: net(lambda m, x, adj_t: m.both(x, adj_t), nn.SAGEConv), as_matrix),
    "adj_t in GATConv": (lambda: net(lambda m, x, adj_t: m.both(x, adj_t), nn.GATConv), as_matrix),
    "data.adj_t": (
        lambda: net(lambda m, d: m.both(d.x, d.adj_t)),
        lambda m, w: m(data.Data(X, adj_t=adj_t(w))),
    ),
}


@pytest.mark.parametrize(("make", "call"), OPTIONAL.values(), ids=OPTIONAL)
def test_optional_weights_are_read_wherever_a_graph_has_them(gnn, make, call):
    assert (EDGES[0] == EDGES[1]).any()
    gnn.import_module(module := make().eval())
    for weights in WEIGHTS, None:
        load(gnn, weights)
        assert_gives(gnn, call(module, weights))


@pytest.mark.parametrize("name", ["PyG's GCN", "a mean", "adj_t"])
def test_an_index_follows_a_replacement_that_gains_or_loses_weights(gnn, name):
    load(gnn, None)
    gnn.import_module(module := OPTIONAL[name][0](), index=True)
    for weights in WEIGHTS, None:
        load(gnn, weights)
        edge = {"source": EDGES[0, 9].item(), "target": EDGES[1, 9].item()}
        gnn.change(remove_edges=[edge])
        gnn.change(add_edges=[edge | ({} if weights is None else {"weight": weights[9].item()})])
        found = gnn.embed_many(range(NODES))
        errors = np.linalg.norm(found.matrix - OPTIONAL[name][1](module, weights).detach().numpy(), axis=1)
        assert found[0].indexed and (errors <= found.error_bounds + 1e-4).all()


def test_the_version_does_not_depend_on_the_graph_and_a_plain_model_stays_plain(gnn):
    first = gnn.import_module(module := nn.GCN(4, 6, 2)).version
    for weights in WEIGHTS, None:
        load(gnn, weights)
        assert gnn.import_module(module).version == first
    module(X, EDGES)[0].sum().backward()
    assert gnn.gradient(0, np.ones(6), epsilon=0).exact


def test_dicts_of_weights_are_read_on_a_second_graph(gnn):
    graph = data.HeteroData({"n": {"x": X}, ("n", "to", "n"): {"edge_index": EDGES}})
    gnn.load(graph, directed=True)
    gnn.import_module(module := nn.HeteroConv({("n", "to", "n"): nn.GraphConv(4, 3)}))
    graph["to"].edge_weight = WEIGHTS
    gnn.load(graph, directed=True, graph="second", weight_column="edge_weight")
    for name, weights in ("default", []), ("second", [graph.edge_weight_dict]):
        found = gnn.embed_many([f"n:{i}" for i in range(NODES)], epsilon=0, graph=name).matrix
        expected = module(graph.x_dict, graph.edge_index_dict, *weights)["n"].detach()
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nn.GraphConv(4, 3, "max"), "takes other steps"),
        (lambda: net(lambda m, x, e, w=None: m.both(x, e, w if w is None else w.abs())), "cannot reproduce"),
        (
            lambda: net(lambda m, x, e, w=None: m.both(x, e, w if w is None else w.abs()), nn.GraphConv),
            "other steps",
        ),
        (lambda: net(lambda m, x, adj: m.both(x, adj)), "unclear whether the module's `adj`"),
    ],
)
def test_weights_that_change_the_steps_need_another_import(gnn, make, cause):
    gnn.import_module(module := make())
    load(gnn, None)
    assert_gives(gnn, module(X, EDGES))
    load(gnn, WEIGHTS)
    with pytest.raises(InvalidRequest, match=cause):
        gnn.embed(0)
    with nullcontext() if "steps" in cause else pytest.raises(InvalidRequest, match=cause):
        gnn.import_module(module)
        assert_gives(gnn, module(X, EDGES, WEIGHTS))


def test_a_matrix_that_was_normalised_beforehand_must_be_loaded_with_its_values(gnn):
    gnn.import_module(module := net(lambda m, x, adj_t: m.both(x, adj_t), normalize=False))
    load(gnn, None)
    with pytest.raises(InvalidRequest, match="reads edge weights"):
        gnn.embed(0)
    load(gnn, WEIGHTS)
    assert_gives(gnn, as_matrix(module, WEIGHTS))


def test_with_torch_sparse_the_values_count_only_in_layers_that_take_weights(gnn, monkeypatch):
    monkeypatch.setattr("constgnn_models.importers.tracing.has_torch_sparse", lambda: True)
    assert not pyg_layers.has_torch_sparse()
    module = net(lambda m, x, adj_t: m.both(x, adj_t), nn.GraphConv)
    module.b = nn.SAGEConv(6, 3)
    load(gnn, WEIGHTS)
    gnn.import_module(module)
    assert_gives(gnn, module.b(module.a(X, EDGES, WEIGHTS).relu(), EDGES))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("held", "other"), [(WEIGHTS, None), (None, WEIGHTS)], ids=["weighted", "plain"])
def test_a_cache_says_which_kind_of_graph_the_module_answers_for(gnn, sparse, held, other):
    forward = (lambda m, x, adj_t: m.both(x, adj_t)) if sparse else (lambda m, x, e, w=None: m.both(x, e, w))
    expected = (as_matrix if sparse else by_place)(module := net(forward, cached=True), held)
    gnn.import_module(module)
    load(gnn, held)
    assert_gives(gnn, expected)
    load(gnn, other)
    with pytest.raises(InvalidRequest, match="edge weights"):
        gnn.embed(0)


def test_weights_that_only_a_cache_holds_are_refused(gnn):
    (module := net(lambda m, x, e: m.both(x, e), cached=True)).both(X, EDGES, WEIGHTS)
    with pytest.raises(InvalidRequest, match="cache of a holds a graph with edge weights"):
        gnn.import_module(module)


def test_coalescing_is_refused_on_a_later_graph_that_counts_repeats(gnn):
    gnn.import_module(net(lambda m, x, e: m.both(x, utils.coalesce(e))))
    gnn.load(EDGES.repeat(1, 2), X, directed=True, duplicates="count")
    with pytest.raises(InvalidRequest, match="counts repeated edges"):
        gnn.embed(0)


def test_expected_outputs_tell_whether_a_state_dict_reads_weights(gnn):
    load(gnn, WEIGHTS)
    module, flags = nn.GCN(4, 6, 2), {"source": "pyg", "aggregator": "symmetric", "activation": "relu"}
    for weights in WEIGHTS, None:
        gnn.import_state_dict(
            module.state_dict(), **flags, expected=(z := by_place(module, weights).detach())
        )
        assert_gives(gnn, z)


@pytest.mark.parametrize(("ids", "others"), [(None, range(1, NODES + 1)), (range(100, 130), range(NODES))])
def test_learned_rows_are_refused_on_other_ids_but_outlive_a_removal(gnn, ids, others):
    module = net(lambda m, edge_index: m.both(m.rows.weight, edge_index))
    module.rows, own = torch.nn.Embedding(NODES, 4), list(ids or range(NODES))
    gnn.import_module(module, ids=ids)
    load(gnn, None, ids=own)
    np.testing.assert_allclose(gnn.embed_many(own, epsilon=0).matrix, module(EDGES).detach(), atol=1e-4)
    gnn.change(remove_nodes=own[:1], upsert_nodes={own[-1] + 1: [0] * 4})
    assert gnn.embed(own[1]).exact
    load(gnn, None, ids=others)
    with pytest.raises(InvalidRequest, match=f"learned rows .* such as '{own[0]}'"):
        gnn.embed(others[1])


def test_weights_reach_the_attribute_that_from_networkx_makes(gnn):
    gnn.load(graph := data.Data(X, EDGES, weight=WEIGHTS), weight_column="weight")
    gnn.import_module(module := net(lambda m, d: m.both(d.x, d.edge_index, d.weight)))
    assert_gives(gnn, module(graph))


def test_a_tensor_for_a_default_does_not_hide_the_weights(gnn):
    module = net(lambda m, x, e, w=torch.tensor(1.0): m.both(x, e, w if w.dim() else None))  # noqa: B008
    load(gnn, WEIGHTS)
    gnn.import_module(module)
    assert_gives(gnn, by_place(module, WEIGHTS))


def test_dropping_nodes_in_training_changes_nothing(gnn):
    load(gnn, None)
    gnn.import_module(module := net(lambda m, x, e: m.both(x, utils.dropout_node(e, training=m.training)[0])))
    assert_gives(gnn, module(X, EDGES))


def test_loops_that_would_miss_the_last_node_are_refused(gnn):
    gnn.load(EDGES, more := torch.cat([X, X[:1]]))
    with pytest.raises(InvalidRequest, match="no loop to the last node, '30'"):
        gnn.import_module(net(lambda m, x, e: m.both(x, utils.add_self_loops(e)[0]), nn.SAGEConv))
    gnn.import_module(module := net(lambda m, x, e: m.both(x, utils.add_self_loops(e)[0])))
    assert_gives(gnn, module(more, EDGES))


def test_a_dict_of_matrices_is_refused_on_a_graph_with_types_that_holds_a_repeat(gnn):
    module = net(lambda m, x_dict, adj_t_dict: m.both(x_dict["n"], adj_t_dict["n", "to", "n"]), nn.SAGEConv)
    gnn.load(graph := data.HeteroData({"n": {"x": X}, ("n", "to", "n"): {"edge_index": EDGES}}))
    gnn.import_module(module)
    found = gnn.embed_many([f"n:{i}" for i in range(NODES)], epsilon=0).matrix
    np.testing.assert_allclose(found, module.both(X, adj_t(None)).detach(), atol=1e-4)
    graph["to"].edge_index = torch.cat([EDGES, EDGES[:, -1:]], 1)
    gnn.load(graph, replace=True)
    with pytest.raises(InvalidRequest, match="holds each pair once"):
        gnn.import_module(module)


@pytest.mark.parametrize(("kind", "weights"), [(nn.GraphSAGE, WEIGHTS), (nn.GCN, None)])
def test_a_module_that_takes_either_form_gets_the_one_that_was_loaded(gnn, kind, weights):
    gnn.import_module(module := kind(4, 3, 1).eval())
    gnn.load(data.Data(X, adj_t=adj_t(weights)))
    with pytest.raises(InvalidRequest, match="made for an edge_index"):
        gnn.embed(0)
    gnn.import_module(module)
    assert_gives(gnn, as_matrix(module, weights))
    load(gnn, weights)
    with pytest.raises(InvalidRequest, match="made for an adj_t"):
        gnn.embed(0)


def test_a_model_that_is_trained_on_an_adj_t_is_served_there(gnn):
    gnn.load(data.Data(X, adj_t=adj_t(WEIGHTS)))
    gnn.train({node: node % 2 for node in range(NODES)}, Recipe(steps=1), index=False)
    found = gnn.embed_many(range(NODES), epsilon=0).matrix
    load(gnn, None)
    assert_gives(gnn, torch.tensor(found))
