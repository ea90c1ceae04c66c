"""`HeteroData`, weights and repeated edges, from Python into the embedded store."""

import numpy as np
import pytest
import torch
from scipy import sparse

from constgnn import Local
from constgnn_storage.errors import InvalidRequest
from support import pyg
from support.stored_edges import edges_of, features_of


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path, device="cpu") as local:
        yield local


def undirected(data):
    from torch_geometric.transforms import ToUndirected  # after `pyg`, which makes it importable

    return ToUndirected()(data)


def ratings(**attributes):
    data = pyg.data.HeteroData()
    data["user"].node_id = torch.arange(3)
    data["movie"].x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    data["user", "rates", "movie"].update({"edge_index": torch.tensor([[0, 0, 1], [0, 1, 1]]), **attributes})
    return data


def test_types_keep_their_names_features_and_reverses(local):
    data = ratings(time=torch.arange(3), edge_attr=torch.ones(3, 2))
    data["user", "follows", "user"].edge_index = torch.tensor([[0, 2], [1, 2]])
    report = local.load(undirected(data), edge_feature_columns=[], time_column=False)
    assert [each[:3] for each in report.info.types] == [("user", 0, 3), ("movie", 2, 2)]
    assert [(each.name, each.reverse) for each in report.info.relations] == [
        ("rates", 2),
        ("follows", 1),
        ("rev_rates", 0),
    ]
    rated = {("user:0", "movie:0"), ("user:0", "movie:1"), ("user:1", "movie:1")}
    assert edges_of(local, "rates").keys() == rated
    assert edges_of(local, "rev_rates").keys() == {pair[::-1] for pair in rated}
    assert edges_of(local, "follows").keys() == {("user:0", "user:1"), ("user:1", "user:0"), ("user:2",) * 2}
    assert features_of(local)["movie:1"] == [3, 4]
    assert "ignored edge_attr, time; weight_column=, edge_feature_columns=" in str(report)


def test_relations_that_differ_are_no_reverses(local):
    data = ratings()
    data["movie", "rev_rates", "user"].edge_index = torch.tensor([[0], [0]])
    assert [each.reverse for each in local.load(data).info.relations] == [None, None]
    assert edges_of(local, "rev_rates").keys() == {("movie:0", "user:0")}


def test_ids_name_the_nodes_of_a_type(local):
    data = ratings()
    data["movie"].x = sparse.csr_array(data["movie"].x.numpy())
    local.load(data, ids={"movie": ["Up", "Heat"]})
    assert features_of(local)["movie:Heat"] == [3, 4]
    assert ("user:1", "movie:Heat") in edges_of(local, "rates")


@pytest.mark.parametrize(("duplicates", "held"), [(None, (2, 3.5)), ("count", (2, 3.5)), ("merge", (1, 2.5))])
def test_repeated_edges_count_as_in_pyg(local, duplicates, held):
    data = ratings(edge_index=torch.tensor([[0, 1, 0], [1, 1, 1]]), stars=torch.tensor([1, -4, 2.5]))
    local.load(undirected(data), weight_column="stars", duplicates=duplicates)
    assert edges_of(local, "rates") == {("user:0", "movie:1"): held, ("user:1", "movie:1"): (1, -4)}
    assert edges_of(local, "rev_rates")["movie:1", "user:0"] == held


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({"edge_weight": torch.tensor([1, np.nan, 1])}, {}, r"rates, movie\), edge_weight\[1\]: .* is nan"),
        ({"edge_weight": torch.ones(3, 2)}, {}, "expected one number for each of 3 edges"),
        ({"edge_index": torch.tensor([[0], [2]])}, {}, r"rates, movie\), edge 0: 2 is not a node number"),
        ({}, {"weight_column": "stars"}, "has no edge attribute 'stars'"),
        ({}, {"ids": {"film": ["a"]}}, "by type: user, movie"),
        ({}, {"duplicates": "sum"}, "'merge' or 'count'"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(local, attributes, options, message):
    local.load(ratings())
    with pytest.raises(InvalidRequest, match=message):
        local.load(ratings(**attributes), replace=True, **options)
    assert len(edges_of(local, "rates")) == 3


def test_a_symmetric_data_holds_each_weight_once(local):
    data = pyg.data.Data(
        edge_index=torch.tensor([[0, 1, 1], [1, 0, 1]]), w=torch.tensor([2.0, 2, 5]), num_nodes=2
    )
    assert not local.load(data, weight_column="w", duplicates="count").info.directed
    assert edges_of(local) == {("0", "1"): (1, 2), ("1", "0"): (1, 2), ("1", "1"): (1, 5)}
    data.w[0] = 3
    assert local.load(data, weight_column="w", replace=True).info.directed
    assert edges_of(local) == {("0", "1"): (1, 3), ("1", "0"): (1, 2), ("1", "1"): (1, 5)}
