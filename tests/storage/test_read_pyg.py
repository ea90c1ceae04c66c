"""PyG's objects are stored as PyG's layers read them: with their direction, weights and repeated edges."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from constgnn import InvalidRequest, Local
from support import pyg
from support.stored_edges import edges_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
Data, HeteroData = pyg.data.Data, pyg.data.HeteroData
INDEX, WEIGHTS = torch.tensor([[0, 0, 1, 3, 2], [1, 2, 2, 0, 2]]), torch.tensor([2.0, -1, 0.5, 4, 3])
X = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
REPEATED = torch.cat([INDEX, INDEX[:, :2], INDEX[:, -1:]], 1)
ONCE = {(str(source), str(target)): (1, 1) for source, target in INDEX.T.tolist()}
WEIGHED = {pair: (1, weight) for pair, weight in zip(ONCE, WEIGHTS.tolist(), strict=True)}


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path, device="cpu") as local:
        yield local


def edge_index(index, **options):
    from torch_geometric import EdgeIndex  # after `pyg`, which makes it importable

    return EdgeIndex(index, **options)


def adj_t(values=WEIGHTS, shape=(5, 5)):
    return torch.sparse_coo_tensor(INDEX.flip(0), values, shape)


@pytest.mark.parametrize("index", [INDEX, REPEATED, torch.cat([REPEATED, REPEATED.flip(0)], 1)])
def test_direction_and_repeats_give_the_embeddings_of_pyg(local, index):
    torch.manual_seed(0)
    module = pyg.nn.GraphSAGE(3, 4, 1)
    for source, features in ((Data(X, index), None), (index, X), (edge_index(index), X)):
        info = local.load(source, features, replace=True).info
        assert (info.counted, info.directed) == (index is not INDEX, index.shape[1] < 16)
        if features is None:
            local.import_module(module)
        served = local.embed_many(range(5), epsilon=0).matrix
        np.testing.assert_allclose(served, module(X, index).detach(), atol=1e-5)


def test_a_tensor_is_undirected_or_merged_on_request(local):
    with pytest.warns(UserWarning, match="one way only"):
        local.load(INDEX, directed=False)
    assert edges_of(local).keys() == {*ONCE, *(pair[::-1] for pair in ONCE)}
    local.load(REPEATED, duplicates="merge", replace=True)
    assert edges_of(local) == ONCE


@pytest.mark.parametrize(
    "attributes",
    [
        lambda: {"edge_index": INDEX, "edge_weight": WEIGHTS},
        lambda: {"edge_index": edge_index(INDEX), "edge_weight": WEIGHTS[:, None]},
        lambda: {"edge_index": INDEX, "edge_weight": WEIGHTS, "adj_t": adj_t()},
        lambda: {"adj_t": adj_t()},
        lambda: {"adj_t": adj_t().to_sparse_csr()},
        lambda: {"adj_t": adj_t().to_sparse_csc()},
        lambda: {"adj_t": adj_t().to_dense()},
    ],
)
def test_a_data_keeps_its_weights(local, attributes):
    assert not local.load(Data(X, **attributes())).info.counted
    assert edges_of(local) == WEIGHED
    assert not local.load(Data(X, **attributes()), weight_column=False, replace=True).info.weighted
    assert edges_of(local) == ONCE


def test_an_edge_attr_that_may_be_weights_stops_and_asks(local):
    data = Data(X, INDEX, edge_attr=WEIGHTS[:, None])
    with pytest.raises(InvalidRequest, match=r'weight_column="edge_attr".*weight_column=False'):
        local.load(data)
    local.load(data, weight_column="edge_attr")
    assert edges_of(local) == WEIGHED
    local.load(data, weight_column=False, replace=True)
    assert edges_of(local) == ONCE


def test_what_is_no_weight_leaves_the_graph_plain(local):
    for attributes in ({"adj_t": adj_t(torch.ones(5))}, {"edge_index": INDEX, "edge_attr": torch.arange(5)}):
        assert not local.load(Data(X, **attributes), replace=True, edge_feature_columns=[]).info.edge_columns
        assert edges_of(local) == ONCE
    assert not local.load(Data(X, **attributes), replace=True).info.weighted
    assert sorted(local.to_pyg().edge_attr[:, 0].tolist()) == [0, 1, 2, 3, 4]


def test_an_edge_index_and_an_adj_t_must_agree(local):
    for index in (INDEX, INDEX.flip(0)):
        with pytest.raises(InvalidRequest, match="its edge_index and its adj_t differ"):
            local.load(Data(X, index, adj_t=adj_t()))


def test_nodes_without_edges_are_kept(local):
    for source in (
        Data(edge_index=INDEX, num_nodes=7),
        Data(edge_index=INDEX, pos=torch.ones(7, 2)),
        Data(adj_t=adj_t(shape=(7, 7))),
        edge_index(INDEX, sparse_size=(7, 7)),
    ):
        assert local.load(source, replace=True).info.nodes == 7


def test_a_relation_may_be_an_adj_t(local):
    data = HeteroData()
    data["user", "rates", "movie"].adj_t = adj_t(shape=(3, 6)).to_sparse_csr()
    assert [(each.name, each.nodes) for each in local.load(data).info.types] == [("user", 6), ("movie", 3)]
    assert edges_of(local, "rates") == {(f"user:{u}", f"movie:{m}"): held for (u, m), held in WEIGHED.items()}


def test_a_second_payment_adds_to_the_first(local):
    data = HeteroData()
    data["account", "pays", "shop"].update({"edge_index": INDEX, "edge_weight": WEIGHTS})
    local.load(data)
    local.change(add_edges=[{"source": "account:0", "target": "shop:1", "weight": 5}])
    assert edges_of(local, "pays")["account:0", "shop:1"] == (2, 7)


def test_other_libraries_graphs_are_what_pyg_would_make_of_them(local):
    local.load(sparse.coo_array((WEIGHTS.numpy(), INDEX.numpy()), (5, 5)), directed=True)
    assert edges_of(local) == WEIGHED
    local.load(nx.MultiGraph([(0, 1, {"edge_weight": 2}), (1, 0, {"edge_weight": 3})]), replace=True)
    assert edges_of(local) == {("0", "1"): (2, 5), ("1", "0"): (2, 5)}


def test_weights_that_differ_by_direction_are_both_kept(local):
    both = torch.tensor([[0, 1], [1, 0]])
    for source in (Data(X, both, edge_weight=torch.tensor([2.0, 3])), sparse.csr_array([[0, 2], [3, 0]])):
        local.load(source, replace=True)
        assert edges_of(local) == {("0", "1"): (1, 2), ("1", "0"): (1, 3)}


def test_a_matrix_keeps_its_direction_and_repeats_unless_it_is_one_triangle(local):
    local.load(sparse.coo_array((np.ones(8), REPEATED.numpy()), (5, 5)))
    assert edges_of(local) == ONCE | dict.fromkeys([("0", "1"), ("0", "2"), ("2", "2")], (2, 2))
    whole = sparse.coo_array((np.ones(5), INDEX.numpy()), (5, 5))
    for matrix, options in (whole, {"directed": False}), (sparse.triu(whole), {}):
        with pytest.warns(UserWarning, match="one way only"):
            assert not local.load(matrix, replace=True, **options).info.directed


def test_an_edge_attr_that_differs_from_the_edge_weight_beside_it_stops_the_load(local):
    local.load(Data(X, INDEX, WEIGHTS[:, None], edge_weight=WEIGHTS))
    assert edges_of(local) == WEIGHED
    with pytest.raises(InvalidRequest, match='or else weight_column="edge_weight"'):
        local.load(Data(X, INDEX, 2 * WEIGHTS, edge_weight=WEIGHTS), replace=True)
