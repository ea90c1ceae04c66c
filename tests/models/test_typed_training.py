"""`train sage` on graphs with types, and with edges that count several times."""

from functools import partial

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import decode, encode
from constgnn_models.network import Network
from constgnn_models.training.blocks import Sampler
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import Trainer
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.stores.embedded import EmbeddedStore
from support import typed
from support.pyg import data
from support.typed import FOLLOWS, RATES

TASTES, GENRES = np.arange(300) % 3, np.arange(60) % 3
LABELS = {f"user:{at}": "abc"[taste] for at, taste in enumerate(TASTES)}


def tastes():
    """Users have no features, and mostly rate movies of one genre. Its features are in odd units."""
    random, graph = np.random.default_rng(0), data.HeteroData()
    graph["user"].num_nodes = 300
    graph["movie"].x = torch.tensor(np.eye(3)[GENRES] * [1e3, 1, 1e-2] + [5e3, 0, 0], dtype=torch.float32)
    shares = np.where(TASTES[:, None] == GENRES, 0.4, 0.01)
    graph[RATES].edge_index = torch.tensor(np.array(np.nonzero(random.random(shares.shape) < shares)))
    graph[FOLLOWS].edge_index = torch.tensor(random.integers(300, size=(2, 400))).unique(dim=1)
    return typed.with_reverses(graph, RATES)


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path) as opened:
        opened.load(tastes())
        yield opened


def test_labels_on_one_type_are_learnt_from_the_features_of_another(local):
    assert local.train(LABELS, Recipe(steps=100, hidden=16), index=True).score > 0.9
    assert np.mean([local.classify_node(node).label == label for node, label in LABELS.items()]) > 0.95


def test_the_edges_of_one_relation_are_learnt(local):
    assert local.train(None, Recipe(relation="rates", steps=150, hidden=16)).score > 0.75
    users, movies = (
        np.array([each.embedding for each in local.embed_many(typed.ids_of(tastes(), name), epsilon=0)])
        for name in ("user", "movie")
    )
    assert np.mean(GENRES[(users @ movies.T).argmax(axis=1)] == TASTES) > 0.95


@pytest.mark.parametrize("counted", [False, True])
def test_the_saved_model_computes_what_was_trained(tmp_path, counted):
    torch.manual_seed(0)
    repeats = data.Data(torch.randn(20, 3), torch.randint(20, (2, 300)))
    with Local(tmp_path) as local:
        local.load(*([repeats] if counted else [tastes()]), duplicates="count" if counted else None)
    with EmbeddedStore(tmp_path / "graphs") as store:
        recipe, graph = Recipe(hidden=8, relation=None if counted else "rates"), store.open("default")
        (trainer := Trainer(partial(store.open, "default"), None, recipe, "cpu")).step()
        sampler = Sampler(Meter(graph, 1), random := np.random.default_rng(0), trainer.task)
        trained = trainer.average(sampler.block(roots := random.permutation(graph.info.nodes), 2, 1000))
        served = Estimator(graph, Network(decode("it", encode(trainer.average.export()))))
        assert served.embed(graph.ids(roots), Ask(0)).values == pytest.approx(
            trained.detach().numpy(), abs=1e-5
        )


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (None, {}, "--relation the one whose edges to learn: user:rates:movie"),
        (None, {"relation": "buys"}, "no relation is named 'buys'"),
        (LABELS | {"movie:0": "a"}, {}, "on the types movie and user"),
        ({}, {}, "there are 0"),
        (LABELS, {"relation": "rates"}, "not from both"),
        (LABELS, {"aggregator": "gcn"}, "has node types"),
    ],
)
def test_what_cannot_be_learnt_is_refused(local, labels, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        local.train(labels, Recipe(**options))
    assert not local.models()
