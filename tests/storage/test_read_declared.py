"""What a source says of itself is used or reported, and a refusal names the option that settles it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from constgnn import InvalidRequest, Local, Recipe
from constgnn_storage.readers import read_collection
from support.loading import stored, write
from support.pyg import nn

PATH = "src_id,dst_id\n0,1\n1,2\n"
SAGE = ("--from", "pyg", "--aggregator", "mean", "--activation", "relu")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"edges.csv": PATH})


@pytest.fixture
def local(home):
    with Local(home) as opened:
        yield opened


@pytest.fixture
def load(cli):
    """With these features. It gives what was printed."""

    def run(features, *options, name="x.csv"):
        write({name: features})
        outcome = cli("load", "edges.csv", "--features", name, "--replace", *options)
        return outcome.out if outcome.code == 0 else f"refused: {outcome.err}"

    return run


@pytest.mark.parametrize("ids", [range(4), range(3, -1, -1), [2, 0, 3, 1]], ids=str)
def test_a_pandas_index_holds_the_ids_even_as_a_bare_range(cli, local, home, ids):
    frame = pd.DataFrame({"rank": [2, 0, 1, 3], "age": [30, 40, 50, 60]}, pd.Index(ids, name="id"))
    frame.to_parquet("x.parquet")
    expected = {str(node): row for node, row in zip(ids, frame.to_numpy().tolist(), strict=True)}
    assert cli("load", "edges.csv", "--features", "x.parquet").code == 0
    assert stored(home).features == expected
    local.load(np.array([[0, 1], [1, 2], [2, 3]]), frame, replace=True)
    assert stored(home).features == expected


@pytest.mark.parametrize("as_file", [False, True])
def test_a_data_frame_is_read_by_its_names_as_its_parquet_file_is(local, home, as_file):
    frame = pd.DataFrame({"weight": [0.5, 2], "target": [1002, 1003], "source": [1001, 1001]})
    frame.to_parquet("edges.parquet")
    source = "edges.parquet" if as_file else frame
    report = local.load(source, directed=True)
    assert report.info.nodes == 3 and "ignored column(s) 'weight'" in str(report)
    assert stored(home).edges == {("1001", "1002"): 1, ("1001", "1003"): 1}
    local.load(source, directed=True, weight_column="weight", replace=True)
    assert stored(home).edges == {("1001", "1002"): 0.5, ("1001", "1003"): 2}


def test_training_reads_a_data_frame_of_labels_by_its_index(local):
    local.load("edges.csv", np.eye(3))
    labels = pd.DataFrame({"name": ["p", "q", "r"], "kind": ["cat", "dog", "cat"]}).rename_axis("id")
    with pytest.raises(InvalidRequest, match="--label-column"):
        local.train(labels)
    local.train(labels, Recipe(steps=2, hidden=4), label_column="kind")
    assert local.models()["default"].classes == ["cat", "dog"]


def test_every_column_of_tu_node_labels_reaches_the_classifier(cli, home):
    """Only the second column tells the classes apart."""
    pairs = [(2 * graph + 1, 2 * graph + 2) for graph in range(20)]
    write(
        {
            "TU/TU_A.txt": "".join(f"{a}, {b}\n{b}, {a}\n" for a, b in pairs),
            "TU/TU_graph_indicator.txt": "".join(f"{node // 2 + 1}\n" for node in range(40)),
            "TU/TU_graph_labels.txt": "0\n1\n" * 10,
            "TU/TU_node_labels.txt": "0, 0\n1, 0\n0, 1\n1, 1\n" * 10,
        }
    )
    assert cli("load", "TU").code == 0
    rows = read_collection(Path("TU"), "auto")[0].data.features
    assert rows.tolist() == list(stored(home).features.values()) and len(np.unique(rows, axis=0)) == 4
    assert "Validation accuracy 100.0%" in cli("train", "rbs", "TU", "--validation", 0.3).out


def test_a_declared_vector_is_as_many_features_as_it_has_dimensions(load, home):
    header = 'id:ID,age:int,"emb:vector{coordinateType:float,dimensions:3}"'
    load(f"{header}\n0,1,1;2;3\n1,2,4;5;6\n2,3,7;8;9\n")
    assert stored(home).features == {"0": [1, 1, 2, 3], "1": [2, 4, 5, 6], "2": [3, 7, 8, 9]}


def test_two_kinds_of_id_stop_the_load_and_name_the_options(cli, home):
    write({"r.csv": "userId,movieId,rating\n1,1,5\n1,2,3\n2,1,4\n", "r.tsv": "1\t1\t5\n1\t2\t3\n2\t1\t4\n"})
    assert "--source-type user --target-type movie" in cli("load", "r.csv").err
    for name in ("r.csv", "r.tsv"):
        cli("load", name, "--source-type", "user", "--target-type", "movie", "--replace")
        graph = stored(home)
        assert sorted(graph.features) == ["movie:1", "movie:2", "user:1", "user:2"]
        assert sorted(graph.of("to")) == [("user:1", "movie:1"), ("user:1", "movie:2"), ("user:2", "movie:1")]


def test_graphs_that_are_each_numbered_from_0_are_not_merged(cli):
    write({"raw/edge.csv": "0,1\n1,2\n0,1\n", "raw/num-node-list.csv": "3\n2\n"})
    assert "holds 2 graphs, each numbered from 0" in cli("load", "raw/edge.csv").err
    write({"raw/num-node-list.csv": "3\n"})
    assert "3 nodes" in cli("load", "raw/edge.csv").out


@pytest.mark.parametrize(
    "pair", [("2", "2.0"), ("Zo\u00eb", "Zoe\u0308"), ("a b", "a  b"), ("a b", "a\u00a0b")]
)
def test_ids_that_are_only_typed_differently_stay_apart_with_a_warning(cli, local, home, pair):
    write({"e.csv": f"source,target\nx,{pair[0]}\ny,{pair[1]}\n"})
    warning = cli("load", "e.csv").out.split("warning:")[1]
    assert sorted(stored(home).features) == sorted(["x", "y", *pair])
    assert all(repr(node) in warning or ascii(node) in warning for node in pair)
    with pytest.warns(UserWarning, match="only in how they are typed"):
        local.load([("x", pair[0]), ("y", pair[1])], replace=True)


def test_commas_in_a_cell_are_a_list_or_a_decimal_mark(load, home):
    load('node_id,feat\n0,"0.5, 0.25, 1"\n1,"0, 2, 3"\n2,"4, 5, 6"\n')
    assert stored(home).features["0"] == [0.5, 0.25, 1]
    two = 'node_id,feat\n0,"1,0"\n1,"0,5"\n2,"1,1"\n'
    assert "--decimal" in load(two).split("warning:")[1]
    for mark, row in ("point", [0, 5]), ("comma", [0.5]):
        assert "warning" not in load(two, "--decimal", mark) and stored(home).features["1"] == row


def test_masks_among_the_features_get_a_warning(load, home):
    rows = "".join(f'{node},1,True,False,"[0.5, {node}]"\n' for node in range(3))
    text = f"node_id,label,train_mask,test_mask,feat\n{rows}"
    assert "'train_mask', 'test_mask'" in load(text).split("warning:")[1]
    assert "warning" not in load(text, "--feature-columns", "feat") and stored(home).features["2"] == [0.5, 2]


def test_features_without_ids(load, home):
    text = "0.5,-0.25\n0.125,0.75\n-0.5,0.375\n"
    assert (refusal := load(text)).startswith("refused") and "--no-id-column" in refusal
    load(text, "--no-id-column")
    assert stored(home).features == {"0": [0.5, -0.25], "1": [0.125, 0.75], "2": [-0.5, 0.375]}
    assert "may or may not be a node" in load(text.replace("\n", "\n\n", 1), "--no-id-column")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,name,kind\n0,p,cat\n1,q,dog\n2,r,cat\n", ["--label-column", "kind"]),
        ("kind,key,name\ncat,0,p\ndog,1,q\ncat,2,r\n", ["--label-column", "kind", "--id-column", "key"]),
        ("0\t0\t1\tcat\n1\t1\t0\tdog\n2\t1\t1\tcat\n", ["--label-column", "4"]),
    ],
)
def test_options_pick_the_columns_of_labels(cli, load, text, options):
    load("id,a\n0,0.1\n1,0.2\n2,0.3\n")
    write({"y.csv": text})
    train = ("train", "sage", "--labels", "y.csv", "--steps", 2, "--hidden", 4)
    assert cli(*train).code == 1 and options[-2] in cli(*train).err
    assert "Labels: 'cat' (2), 'dog' (1)." in cli(*train, *options).out


def test_any_separator_can_be_named(cli, home):
    write({"r.dat": "1::10::5::900000001\n1::20::3::900000002\n2::10::4::900000003\n"})
    assert "--separator" in cli("load", "r.dat").err
    cli("load", "r.dat", "--separator", "::", "--weight-column", 3, "--directed")
    assert stored(home).edges == {("1", "10"): 5, ("1", "20"): 3, ("2", "10"): 4}


def test_what_is_no_table_is_named(cli, load):
    refusal = load('{"0": [3, 1], "1": [0], "2": [2, 3]}', name="x.json")
    assert "JSON" in refusal and "are not read. Save CSV, Parquet" in refusal
    write({"e.csv": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"})
    for options in [], ["--no-header"]:
        assert "a Git LFS pointer" in cli("load", "e.csv", *options).err


@pytest.mark.parametrize("namespace", ["", ' xmlns="http://graphml.graphdrawing.org/xmlns"'])
def test_graphml_with_no_namespace_or_with_spaces_round_a_value(cli, home, namespace):
    key = '<key id="k" for="node" attr.name="on" attr.type="boolean"><default>false</default></key>'
    nodes = '<node id="a"><data key="k"> true </data></node><node id="b"/>'
    graph = f'<graph edgedefault="undirected">{nodes}<edge source="a" target="b"/></graph>'
    write({"g.graphml": f"<graphml{namespace}>{key}{graph}</graphml>"})
    assert "2 nodes, 1 undirected edges" in cli("load", "g.graphml").out
    cli("load", "g.graphml", "--feature-columns", "on", "--replace")
    assert stored(home).features == {"a": [1], "b": [0]}


def test_weights_are_found_in_a_checkpoint_and_an_old_layout_is_named(cli, local):
    module = nn.GraphSAGE(2, 4, 2)
    optimizer = torch.optim.Adam(module.parameters()).state_dict()
    torch.save(module.state_dict(), "bare.pt")
    torch.save({"epoch": 3, "model_state_dict": module.state_dict(), "optimizer": optimizer}, "nested.pt")
    for name in ("bare", "nested"):
        assert cli("import-model", f"{name}.pt", *SAGE, "--model", name).code == 0
    assert local.models()["bare"].version == local.models()["nested"].version
    torch.save({"conv1.weight": torch.ones(2, 4), "conv1.bias": torch.ones(4)}, "old.pt")
    assert "PyG 1.x" in cli("import-model", "old.pt", *SAGE).err


def test_inspect_warns_of_a_model_that_gives_every_node_the_same(cli, load):
    load("id,a,b\n0,0.1,1\n1,0.2,0\n2,0.3,2\n")
    weights = {
        name: 0 * tensor + ("bias" in name) for name, tensor in nn.GraphSAGE(2, 4, 2).state_dict().items()
    }
    torch.save(weights, "m.pt")
    cli("import-model", "m.pt", *SAGE)
    assert "nearly the same embedding" in cli("inspect").out.split("Warning")[1]
