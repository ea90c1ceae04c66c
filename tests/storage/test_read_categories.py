"""Categorical columns, and features by name."""

import re

import numpy as np
import pandas as pd
import pytest

from constgnn import InvalidRequest, Local
from support.events import Embedder, Judge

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


def test_a_number_finds_its_category_however_the_table_held_it(gnn):
    codes = pd.DataFrame({"id": [*"abc"], "code": [12345678901, 1e-5, None], "zip": ["02134", "1.50", "x"]})
    gnn.load(pd.DataFrame(PAYMENTS)[["source", "target"]], codes, graph="codes", categorical=["code", "zip"])
    given = {"d": {"code": "12345678901", "zip": 2134}, "e": {"code": np.float32(1e-5), "zip": 1.5}}
    gnn.change("codes", upsert_nodes=given)
    assert (x := gnn.to_pyg("codes").x)[3:].tolist() == x[:2].tolist()


def test_an_edited_data_is_loaded_with_the_names_and_times_that_it_now_has(gnn):
    gnn.load(pd.DataFrame(PAYMENTS), pd.DataFrame(ACCOUNTS), replace=True, time_column="amount", **OPTIONS)
    graph = gnn.to_pyg()
    graph.x, graph.feature_names = graph.x.flip(1), graph.feature_names[::-1]
    graph.edge_attr, graph.time = graph.edge_attr[:, :3], graph.time + 100
    gnn.load(graph, graph="again")
    entry = gnn.graphs()["again"]
    assert (entry.feature_names, entry.edge_feature_names, entry.clock) == (graph.feature_names, [], 102)


def test_a_toml_files_categories_are_used_or_refused(gnn, tmp_path):
    pd.DataFrame(PAYMENTS).to_csv(tmp_path / "payments.csv", index=False)
    lines = '[[nodes]]\ntype = "a"\n'
    lines += (
        '[[relations]]\nfile = "payments.csv"\nsource_type = "a"\ntarget_type = "a"\ncategorical = ["{}"]'
    )
    (path := tmp_path / "graph.toml").write_text(lines.format("channel"))
    gnn.load(path, graph="typed")
    assert gnn.graphs()["typed"].relations[0].feature_names == ["channel=9", "channel=10", "channel=(other)"]
    path.write_text(lines.format("chanel"))
    with pytest.raises(InvalidRequest, match="'chanel'"):
        gnn.load(path, graph="misspelt")


def test_evaluate_takes_the_edges_features_by_name(gnn, cli, tmp_path):
    gnn.import_module(Judge(inputs=4, features=4))
    asked = pd.DataFrame({"channel": [9, 11] * 20, "amount": range(-60, 60, 3), "source": "a", "target": "c"})
    edges = [
        {"source": "a", "target": "c", "features": each} for each in asked.iloc[:, :2].to_dict("records")
    ]
    asked.assign(label=[each.label for each in gnn.classify_edges(edges)]).to_csv(
        path := tmp_path / "l.csv", index=False
    )
    for columns in (), ("--edge-feature-columns", "channel,amount"):
        assert re.search(r"0 +100.0%", cli("evaluate", "--labels", path, "--epsilon", 0, *columns).out)


def test_categories_that_look_alike_get_a_warning(gnn):
    with pytest.warns(UserWarning, match="'NZ' and 'nz' in column 'country' look alike"):
        gnn.load(pd.DataFrame(PAYMENTS), pd.DataFrame(ACCOUNTS).replace("DE", "nz"), replace=True, **OPTIONS)
