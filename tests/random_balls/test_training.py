import re

import numpy as np
import pytest
import torch

from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, pooled, predict, train
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.collection import Collection
from constgnn_storage.readers import read_collection, read_labels
from constgnn_storage.stores.embedded import EmbeddedStore
from support.graphs import graph_data, mixed_graph
from support.real_data import real_path

FILES = {
    "A": "1, 2\n2, 1\n3, 4\n4, 5\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "graph_labels": "-1\n1\n",
    "node_labels": "0\n2\n2\n0\n7\n",
}
QUICK = ("--hidden", 16, "--layers", 2)


def write(folder, files, newline="\n", encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    for part, text in files.items():
        if text is not None:
            (folder / f"SET_{part}.txt").write_text(text, encoding, newline=newline)
    return folder


def accuracy(outcome):
    assert outcome.code == 0, outcome.err
    return float(re.search(r"accuracy ([\d.]+)%", outcome.out)[1])


@pytest.mark.parametrize(
    ("inner", "newline", "encoding"), [("", "\n", "utf-8"), ("SET/raw", "\r\n", "utf-8-sig")]
)
def test_a_tu_folder_is_read(tmp_path, inner, newline, encoding):
    write(tmp_path / inner, {part: text + " \n" for part, text in FILES.items()}, newline, encoding)
    collection, inputs = read_collection(tmp_path)
    assert (inputs, collection.offsets.tolist(), collection.labels) == ("labels", [0, 2, 5], ["-1", "1"])
    assert collection.data.targets.tolist() == [1, 0, 3, 4]
    assert collection.data.features.ravel().tolist() == [0, 2, 2, 0, 7]


def test_nodes_may_come_in_any_order(tmp_path):
    files = FILES | {"A": "2, 4\n", "graph_indicator": "2\n1\n2\n1\n2\n"}
    data = read_collection(write(tmp_path, files))[0].data
    assert (data.sources.tolist(), data.targets.tolist()) == ([0], [1])
    assert data.features.ravel().tolist() == [2, 0, 0, 2, 7]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": None}, "not a TUDataset folder"),
        ({"A": "0, 1\n"}, "count from 1"),
        ({"A": "1, 5\n"}, "two different graphs"),
        ({"A": "1, 3\n"}, "numbered in each graph"),
        ({"A": "1; 2\n"}, "separated by commas"),
        ({"graph_labels": None}, "no such file"),
        ({"graph_labels": "0.5\n1\n"}, "whole numbers"),
        ({"graph_labels": "1\n"}, "no graph 2"),
        ({"graph_labels": "1\n2\n3\n"}, "graph 3 has a label but no node"),
        ({"node_labels": "1\n"}, "1 rows for 5 nodes"),
    ],
)
def test_a_faulty_folder_names_its_fault(tmp_path, change, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_collection(write(tmp_path, FILES | change))


@pytest.mark.parametrize(
    "text",
    [
        "007,1\nb,0\n",
        "id,label\nb,0\n007,1\nc,\n",
        "account;is_fraud\r\n007;1\r\nb;0\r\n007;1\r\n",
        ",id,y\n0,007,1.0\n1,b,0.0\n2,c,NaN\n",
        "id\tlabel\tnote\n007\t1\tx\nb\t0\ty\n",
    ],
)
def test_label_tables(tmp_path, publish, text):
    graph = publish(graph_data([0], [1], np.zeros((3, 0)), ids=["007", "b", "c"]))
    (path := tmp_path / "labels.csv").write_text(text)
    vertices, labels = read_labels(path, graph)
    assert (vertices.tolist(), labels) == ([0, 1], ["1", "0"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,1\n0,1\n", "no node 'x'"), ("0,a\n0,b\n", "both"), ("0,a,b\n", "which"), ("id,label\n", "no row")],
)
def test_a_faulty_label_table_names_its_fault(tmp_path, publish, text, cause):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InvalidRequest, match=cause):
        read_labels(path, publish(mixed_graph()))


def test_a_seed_repeats_the_training(cli, home, tmp_path):
    folder = write(tmp_path / "set", FILES | {"node_attributes": "0.5, 1\n" * 5})
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        outcome = cli(
            "train", "rbs", folder, "--model", name, "--seed", seed, "--epochs", 2, "--inputs", "features"
        )
        assert "No example was held out" in outcome.out
    a, b, c = (Registry(home / "models").resolve(name).version for name in "abc")
    assert a == b != c
    assert "undirected" in cli("inspect", "--model", "a").out


def test_pooled_draws_rank_classes_as_the_served_average_does():
    torch.manual_seed(0)
    logits = 3 * torch.randn(200 * 4, 5)
    means = logits.softmax(dim=1).view(200, 4, 5).mean(dim=1)
    torch.testing.assert_close(pooled(logits, 4).softmax(dim=1), means**3 / (means**3).sum(1, keepdim=True))
    assert torch.equal(pooled(logits, 1), logits)
    assert pooled(1000 * logits, 4).isfinite().all()


def test_averaged_draws_learn_what_one_draw_cannot_show():
    """Graphs of 20 nodes have 4 lone edges or, one in five, 8. A draw is one edge or one vertex.

    Even a draw that shows an edge makes 8 only a third likely, so no average of such answers can say 8.
    """
    torch.set_num_threads(1)
    edges = [8, 4, 4, 4, 4] * 24
    sources = np.concatenate([20 * graph + 2 * np.arange(count) for graph, count in enumerate(edges)])
    data = graph_data(sources, sources + 1, np.zeros((20 * len(edges), 0)), directed=False)
    examples = Examples.of_graphs(Collection(data, 20 * np.arange(len(edges) + 1), list(map(str, edges))))

    def served(draws):
        recipe = RbsRecipe(epochs=30, hidden=8, layers=1, learning_rate=0.01, validation=0, draws=draws)
        model = train(examples, Shape(1, 1, 1), "none", recipe).model
        return predict(Classifier(model), examples, np.arange(2), 1000, 0).argmax(axis=1).tolist()

    assert (served(1), served(16)) == ([0, 0], [1, 0])


@pytest.mark.parametrize("options", [(), ("--draws", 4, "--epochs", 15)])
def test_mutag_is_learnt(cli, options):
    outcome = cli("train", "rbs", real_path("formats/tu/MUTAG"), "--validation", 0.3, *QUICK, *options)
    assert "inputs labels" in outcome.out
    assert accuracy(outcome) > 75


def test_the_rooted_form_learns_from_the_root(cli, home, tmp_path):
    data = mixed_graph()
    EmbeddedStore(home / "graphs").publish("default", data)
    rows = (f"{node},{'high' if row[0] > 1 else 'low'}\n" for node, row in enumerate(data.features))
    (path := tmp_path / "labels.csv").write_text("".join(rows))
    shape = ("--radius", 1, "--branching", 2, "--balls", 1)
    assert accuracy(cli("train", "rbs", "--labels", path, "--validation", 0.25, *shape, *QUICK)) > 85


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"graph_labels": "1\n1\n"}, [], "different labels"),
        ({}, ["--inputs", "colour"], "not one of"),
        ({}, ["--inputs", "features"], "node_attributes"),
        ({}, ["--radius", 9], "lower one"),
        ({}, ["--labels", "x.csv"], "not both"),
        ({}, ["--model", "a/b"], "cannot name"),
    ],
)
def test_training_refuses_what_it_cannot_do(cli, tmp_path, change, options, cause):
    outcome = cli("train", "rbs", write(tmp_path / "set", FILES | change), *options)
    assert (outcome.code, cause in outcome.err) == (1, True)
