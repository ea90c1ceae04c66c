"""Many nodes at once, certified thresholds, `evaluate`, and `inspect` on a classifier."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from constgnn import InvalidRequest, Local, UnknownNode
from constgnn_models.model.steps.linear import Linear
from constgnn_models.random_balls.model import Shape
from constgnn_models.registry import Registry
from constgnn_storage.stores.embedded import EmbeddedStore
from support.graphs import full_forward, mixed_graph
from support.random_balls import untrained
from support.twins import HUBS, MODEL, twin_hubs

WEIGHT, BIAS = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32), np.zeros(3, np.float32)
LOGITS = full_forward(MODEL, twin_hubs()) @ WEIGHT.T
ONE_LOGIT = Linear(WEIGHT[:2] * np.float32([[0], [1]]), BIAS[:2])
MODELS = {
    "default": (replace(MODEL, head=ONE_LOGIT, classes=("a", "b")), expit(LOGITS[:, 1])),
    "three": (replace(MODEL, head=Linear(WEIGHT, BIAS), classes=tuple("abc")), softmax(LOGITS, axis=1)[:, 1]),
    "several": (
        replace(MODEL, head=Linear(WEIGHT, BIAS), classes=tuple("abc"), multilabel=True),
        expit(LOGITS[:, 1]),
    ),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", twin_hubs(), seed=1, mean_threshold=None)
        store.publish("small", mixed_graph(), seed=1)
    registry = Registry(home / "models")
    for name, (model, _) in MODELS.items():
        registry.save(name, model)
    (layer,) = MODEL.plain
    dead = replace(layer, root=0 * layer.root, neighbor=0 * layer.neighbor)
    registry.save("constant", replace(MODEL, plain=(dead,)))
    registry.save("flat", replace(MODEL, head=Linear(WEIGHT / 1000, BIAS), classes=tuple("abc")))
    registry.save("rooted", untrained(Shape(rooted=True)))
    return home


@pytest.fixture(scope="module")
def gnn(home):
    with Local(home) as local:
        yield local


@pytest.mark.parametrize("model", MODELS)
def test_sampled_thresholds_are_seldom_wrongly_certified(gnn, model):
    """The threshold lies between the probabilities of two twins, and further from those of the other hubs."""
    truth = MODELS[model][1][:HUBS]
    options = {"threshold": truth[:2].mean(), "label": "b", "epsilon": 0.1, "delta": 0.1, "model": model}
    batches = [gnn.classify_many(range(HUBS), seed=seed, **options) for seed in range(40)]
    above, certified, exact = (
        np.array([[getattr(each, name) for each in batch] for batch in batches])
        for name in ("above", "above_certified", "exact")
    )
    wrong = above != (truth > options["threshold"])
    assert not exact.any() and 0.3 < wrong[:, :2].mean() < 0.7
    assert (wrong & certified).mean(axis=0).max() <= 0.1 and certified[:, 2:].mean() > 0.5
    settled = gnn.classify_many([0, 1], **options | {"epsilon": 0})
    assert all(each.above_certified for each in settled) and settled[0].above == (truth[0] > truth[1])


def test_a_tie_within_rounding_is_not_certified(gnn):
    reply = gnn.classify_node(0, threshold=MODELS["default"][1][0], label="b", epsilon=0)
    assert reply.exact and reply.above_certified is False


@pytest.mark.parametrize("options", [{}, {"model": "rooted", "graph": "small", "epsilon": 0.3}])
def test_a_batch_gives_each_node_its_own_answer_or_error(gnn, options):
    options = {"threshold": 0.99, "label": "a", **options}
    batch = gnn.classify_many([0, "nobody", 20], batch_size=2, **options)
    assert list(batch.errors) == ["nobody"] and len(batch) == 3 and not gnn.classify_many([], **options)
    for place, node in ((0, 0), (2, 20)):
        assert batch[place] == gnn.classify_node(node, **options)
        assert batch[place].above is False and batch[place].above_certified
    for ask in (lambda: batch[1], lambda: gnn.classify_node("nobody", **options)):
        with pytest.raises(UnknownNode):
            ask()
    for text, wrong in (("no class 'z': its classes are 'a', 'b'", "z"), ("go together", None)):
        with pytest.raises(InvalidRequest, match=text):
            gnn.classify_node(0, **options | {"label": wrong})


def test_the_command_classifies_under_an_assumed_batch(cli, gnn, tmp_path):
    batch = {"upsert_nodes": [{"id": "new", "features": [1, -1, 1, 1]}], "add_edges": [[20, "new"]]}
    (path := tmp_path / "batch.json").write_text(json.dumps(batch), encoding="utf-8-sig")
    done = cli("classify-node", "new", "nobody", "--assume", path, "--threshold", 0.5, "--label", "b")
    new, nobody = map(json.loads, done.out.splitlines())
    (layer,) = MODEL.plain
    z = layer.root @ [1, -1, 1, 1] + layer.neighbor @ twin_hubs().features[20] + layer.bias
    assert (
        new["probabilities"]["b"] == pytest.approx(expit(z @ WEIGHT[1]), abs=1e-6) and new["above_certified"]
    )
    assert (done.code, nobody["error"]["code"], new["graph_version"]) == (1, "unknown_node", 1)
    embedded = json.loads(cli("embed", "new", "--assume", path).out)
    assert embedded["embedding"] == pytest.approx(z, abs=1e-6) and embedded["graph_version"] == 1
    assert "named nodes" in cli("embed", "--all", "--assume", path).err
    path.write_text("add_edges: []")
    assert "batch.json is not JSON" in cli("classify-node", 0, "--assume", path).err
    with pytest.raises(InvalidRequest, match="random balls"):
        gnn.classify_node(0, model="rooted", assume={"remove_nodes": [5]})


def table(printed):
    rows = [
        line.split()
        for line in printed.splitlines()
        if line.startswith("  ") and "─" not in line and line.strip()
    ]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def test_evaluate_gives_the_exact_models_figures_at_epsilon_0(cli, tmp_path):
    truth = MODELS["default"][1][:300]
    positive = np.random.default_rng(0).random(300) < truth
    rows = "".join(f"{node},{'ab'[int(each)]}\n" for node, each in enumerate(positive))
    (labels := tmp_path / "labels.csv").write_text("id,label\n" + rows)
    loose, *_, exact = table(cli("evaluate", "--labels", labels).out)
    gaps = truth[positive][:, None] - truth[~positive]
    assert float(exact["AUC"]) == pytest.approx((1 + np.sign(gaps.round(9)).mean()) / 2, abs=1e-3)
    assert (exact["accuracy"], exact["certified"]) == (f"{((truth > 0.5) == positive).mean():.1%}", "100.0%")
    assert int(loose["largest"].replace(",", "")) < 10_000 and exact["largest"] == "40,002"

    options = ("--threshold", 0.6, "--label", "b", "--epsilon", 0, "--max-queries", 100)
    (row,) = table(printed := cli("evaluate", "--labels", labels, *options).out)
    assert "12 nodes need more" in printed and (row["certified"], row["largest"]) == ("96.0%", "refused")
    assert row["recall"] == f"{(truth > 0.6)[HUBS:][positive[HUBS:]].mean():.1%}"
    assert "no classes" in cli("evaluate", "--labels", labels, "--model", "constant").err
    labels.write_text("id,label\n0,fraud\n")
    assert "no class 'fraud'" in cli("evaluate", "--labels", labels).err


def test_inspect_speaks_of_probabilities_and_warns_of_a_constant_model(cli):
    usual, flat, constant = (
        cli("inspect", "--model", m, "--nodes", 30).out for m in ("three", "flat", "constant")
    )
    assert "about each probability" in usual and "certified" in usual and "Warning" not in usual
    assert "Warning: the model is nearly constant" in flat
    assert "nearly the same embedding" in constant and "probability" not in constant
