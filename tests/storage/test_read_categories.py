"""Categorical columns, and features by name."""

import pandas as pd
import pytest

from constgnn import InvalidRequest, Local
from support.events import Embedder

ACCOUNTS = {"id": ["a", "b", "c"], "country": ["NZ", "DE", None], "age": [41, 7, 3]}
PAYMENTS = {"source": ["a", "b"], "target": ["b", "c"], "amount": [1.5, 2], "channel": [10, 9]}
OPTIONS = {
    "edge_feature_columns": ["amount", "channel"],
    "categorical": ["country", "channel"],
    "directed": True,
}


@pytest.fixture
def gnn(home):
    with Local(home) as opened:
        opened.load(pd.DataFrame(PAYMENTS), pd.DataFrame(ACCOUNTS), **OPTIONS)
        yield opened


def test_a_column_becomes_a_feature_for_each_value_and_one_for_any_other(gnn, cli, tmp_path):
    pd.DataFrame(ACCOUNTS).to_csv(accounts := tmp_path / "accounts.csv", index=False)
    pd.DataFrame(PAYMENTS).to_csv(payments := tmp_path / "payments.csv", index=False)
    line = "load", payments, "--features", accounts, "--graph", "text", "--edge-feature-columns", "amount"
    assert (
        "--categorical" in cli(*line).err and "'colour'" in cli(*line, "--categorical", "country,colour").err
    )
    assert not cli(*line, "--categorical", "country,channel", "--directed").code
    for name, entry in gnn.graphs().items():
        assert entry.feature_names == ["country=DE", "country=NZ", "country=(other)", "age"]
        assert entry.edge_feature_names == ["amount", "channel=9", "channel=10", "channel=(other)"]
        graph = gnn.to_pyg(name)
        assert graph.x.tolist() == [[0, 1, 0, 41], [1, 0, 0, 7], [0, 0, 1, 3]]
        assert graph.edge_attr.tolist() == [[1.5, 0, 1, 0], [2, 1, 0, 0]]


def test_a_write_gives_features_by_name_in_any_order(gnn):
    edge = {"source": "d", "target": "a", "features": {"channel": 9, "amount": 4}}
    nodes = {"d": {"age": 5, "country": "FR"}, "c": {"country": "DE", "age": 1}}
    gnn.change(upsert_nodes=nodes, add_edges=[edge], batch_id="once")
    assert gnn.to_pyg().x[2:].tolist() == [[1, 0, 0, 1], [0, 0, 1, 5]]
    assert gnn.neighbors("a").neighbors[0].features == [4, 1, 0, 0]
    for features, cause in [
        ({"age": 5}, "has no 'country'"),
        ({"age": 5, "country": "NZ", "aeg": 1}, "unknown feature 'aeg'"),
        ({"age": "five", "country": "NZ"}, "takes a number"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            gnn.change(upsert_nodes={"e": features})


def test_thousands_of_values_are_stopped_with_advice(gnn):
    accounts = pd.DataFrame({"id": range(3000), "email": [f"{at}@example.com" for at in range(3000)]})
    with pytest.raises(InvalidRequest, match=r"'email' has over 1,000 different values.*Leave it out"):
        gnn.load(pd.DataFrame({"source": [0], "target": [1]}), accounts, graph="other", categorical=["email"])


def test_a_model_is_refused_on_other_names_and_keeps_to_its_own_through_pyg(gnn):
    gnn.import_module(Embedder(inputs=4, features=4))
    gnn.load(gnn.to_pyg(), graph="again")
    assert gnn.graphs()["again"].feature_names == gnn.graphs()["default"].feature_names
    assert gnn.embed("b", graph="again").embedding.tolist() == gnn.embed("b").embedding.tolist()
    for accounts in (
        pd.DataFrame(ACCOUNTS)[["id", "age", "country"]],
        pd.DataFrame(ACCOUNTS).replace("DE", "AT"),
    ):
        gnn.load(pd.DataFrame(PAYMENTS), accounts, replace=True, **OPTIONS)
        with pytest.raises(InvalidRequest, match="feature 1 is 'country=DE'"):
            gnn.embed("b")
