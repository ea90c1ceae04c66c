"""Features that are far too small or too large leave a graph answering, or an error that names the cure."""

import numpy as np
import pytest
import torch

import constgnn
from constgnn_models.synthetic import hub_graph
from support.communities import communities
from support.pyg import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*(duplicate edges|one way only)")
QUICK = constgnn.Recipe(hidden=16, steps=100, batch=32, learning_rate=0.01)


@pytest.fixture
def gnn(home):
    torch.manual_seed(0)
    with constgnn.Local(home, device="cpu") as opened:
        yield opened


def load(gnn, data, features):
    gnn.load(np.stack([data.sources, data.targets]), features, seed=1)


@pytest.mark.parametrize("scale", [1e-33, 1e-8])
def test_a_dead_column_trains_to_a_model_that_certifies(gnn, scale):
    data, labels = communities()
    load(gnn, data, data.features * np.float32([1, 1, 1, 1, 1, scale]))
    assert gnn.train(labels, QUICK).score > 0.9 and gnn.models()["default"].verified
    answers = [gnn.classify_node(node) for node in range(10, 40)]
    assert sum(each.label_certified and each.label == labels[each.node] for each in answers) > 25


def test_a_model_that_its_graph_cannot_serve_is_not_saved(gnn):
    data, labels = communities()
    load(gnn, data, data.features * np.float32(1e31))
    for save in lambda: gnn.import_module(nn.GraphSAGE(6, 4, 2)), lambda: gnn.train(labels, QUICK):
        with pytest.raises(constgnn.InvalidRequest, match=r"not saved.*overflow"):
            save()
    assert gnn.models() == {}


def test_a_graph_that_was_created_empty_refuses_a_row_that_no_model_could_take(gnn):
    gnn.create(features=2)
    gnn.import_module(nn.GraphSAGE(2, 4, 2))
    for _ in range(2):
        with pytest.raises(constgnn.InvalidRequest, match="'huge' have a length of 3e\\+38"):
            gnn.change(upsert_nodes={"fine": [1, 2], "huge": [3e38, 0]})
        gnn.change(upsert_nodes={"a": [0, 1], "b": [9e17, 0]})
    assert gnn.embed("a").exact


def test_a_refusal_after_a_far_row_names_the_command_that_brings_the_budget_back(gnn, cli):
    data = hub_graph(20_000, 200_000, 8)
    load(gnn, data, data.features)
    gnn.import_module(nn.GraphSAGE(8, 8, 2))
    terms = {"epsilon": 0.05, "max_queries": 100}
    budget, radius = gnn.plan(**terms).query_budget, gnn.graphs()["default"].feature_radius
    with pytest.raises(constgnn.BudgetExceeded) as fresh:
        gnn.embed(0, **terms)
    gnn.change(upsert_nodes={"far": [9 * radius] + [0] * 7})
    gnn.change(remove_nodes=["far"])
    with pytest.raises(constgnn.BudgetExceeded, match="constgnn check --shrink"):
        gnn.embed(0, **terms)
    assert "shrink" not in str(fresh.value) and gnn.plan(**terms).query_budget > 20 * budget
    assert cli("check", "--shrink").code == 0 and gnn.plan(**terms).query_budget == budget
