"""Training GraphSAGE through the oracles."""

import math
from dataclasses import replace

import numpy as np
import pytest

from constgnn_models.answers.classes import Head
from constgnn_models.sampler.radii import gains, radii
from constgnn_models.synthetic import hub_graph
from constgnn_models.training.blocks import Sampler, Task
from constgnn_models.training.labels import hold_out, number_classes
from constgnn_models.training.objectives import Links
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import STEPS_A_CHECK, Trainer, train
from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.meter import Meter
from support.communities import communities
from support.graphs import full_forward, graph_data, mixed_graph
from support.sage import Sage

DATA, LABELS = communities()
KNOWN = dict(list(LABELS.items())[:300])
QUICK = Recipe(hidden=16, steps=100, batch=32, learning_rate=0.01)


def fit(data=DATA, labels=KNOWN, progress=lambda *_: None, **options):
    graph = MemoryGraph("g", data)
    return train(lambda: graph, labels, replace(QUICK, **options), progress=progress)


def unseen_accuracy(model, data=DATA):
    chosen = Head(model).logits(full_forward(model, data)).argmax(axis=1)
    return np.mean([model.classes[chosen[node]] == LABELS[str(node)] for node in range(300, 600)])


def matrices(model):
    return [
        model.head.weight,
        *(part for layer in Sage.of(model).plain for part in (layer.root, layer.neighbor)),
    ]


@pytest.mark.parametrize(
    ("aggregator", "activation", "layers", "directed"),
    [
        ("mean", "relu", 2, False),
        ("mean", "tanh", 3, True),
        ("gcn", "sigmoid", 2, True),
        ("gcn", "relu", 1, False),
    ],
)
def test_the_saved_model_is_the_function_that_was_trained(publish, aggregator, activation, layers, directed):
    data = mixed_graph(directed)
    graph, recipe = publish(data), replace(QUICK, aggregator=aggregator, activation=activation, layers=layers)
    trainer = Trainer(lambda: graph, {str(node): str(node % 2) for node in range(400)}, recipe, "cpu")
    for _ in range(5):
        trainer.step()
    wanted, sampler = (
        full_forward(trainer.average.export(), data),
        Sampler(Meter(graph, 1), np.random.default_rng(0), trainer.task),
    )
    for roots in (np.arange(400), np.array([399, 0, 0, 7]), np.array([398])):  # the last nodes are isolated
        found = trainer.average(sampler.block(roots, layers, fanout=400)).detach().numpy()
        np.testing.assert_allclose(found, wanted[roots], atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"aggregator": "gcn"}, {"activation": "sigmoid", "steps": 300}, {"max_norm": 1.0}]
)
@pytest.mark.slow
def test_labels_are_learnt_from_neighbours(options):
    trained = fit(**options)
    assert unseen_accuracy(trained.model) > 0.93
    assert trained.held_out == 30 and trained.score > 0.85 and trained.baseline == pytest.approx(1 / 3)
    assert trained.model.classes == ("blue", "green", "red") and not trained.notes


def test_edges_alone_separate_the_groups():
    trained = fit(labels=None)
    assert (
        not trained.model.classes and trained.score > 0.75
    )  # a third of random nodes tie, so 5/6 is the most
    embeddings, groups = full_forward(trained.model, DATA), np.arange(600) % 3
    centres = np.array([embeddings[:300][groups[:300] == group].mean(axis=0) for group in range(3)])
    nearest = np.linalg.norm(embeddings[300:, None] - centres, axis=2).argmin(axis=1)
    assert (nearest == groups[300:]).mean() > 0.93


def test_features_may_have_any_scale_and_offset():
    data = replace(
        DATA, features=np.float32(DATA.features * [1e4, 1e-3, 1, 1, 50, 1] + [1e5, 0, 2000, 0, 0, 0])
    )
    trained = fit(data)
    assert unseen_accuracy(trained.model, data) > 0.93
    assert "standardise" in trained.notes[0]


def test_a_bound_too_tight_for_the_features_is_pointed_out():
    assert (
        "scale the features up"
        in fit(replace(DATA, features=DATA.features / 100), max_norm=1, steps=1).notes[0]
    )


def test_the_weight_bound_holds_and_tightens_the_radii():
    ball, reach = MemoryGraph("g", DATA).info.ball, []
    for bound in (0.5, 1.0, math.inf):
        model = fit(max_norm=bound, steps=50, learning_rate=0.05).model
        largest = max(np.linalg.norm(matrix.astype(float), 2) for matrix in matrices(model))
        assert 0.8 * bound < largest <= bound if bound < math.inf else largest > 1
        reach.append(radii(Sage.of(model).stack, gains(Sage.of(model).stack), ball).messages[-1])
    assert reach[0] < reach[1] / 2 < reach[2] / 4


def test_the_weight_bound_holds_for_small_features_too():
    model = fit(replace(DATA, features=DATA.features / 100), max_norm=1.0, steps=20).model
    assert all(np.linalg.norm(matrix.astype(float), 2) <= 1 for matrix in matrices(model))


@pytest.mark.parametrize("threshold", [32, None])
@pytest.mark.parametrize("supervised", [True, False])
def test_no_graph_makes_a_step_dearer_than_the_recipe_allows(publish, threshold, supervised):
    recipe = replace(QUICK, batch=4, fanout=2)
    roots, choosing = (4, 0) if supervised else (2 * 4 + 64, 3 * 18 + 64)
    most = choosing + roots * (1 + 2) + roots * (1 + 2) * (2 + 2 * (threshold or 2))
    for nodes in (1000, 100_000):
        graph = publish(hub_graph(nodes, 3 * nodes, 4), mean_threshold=threshold)
        hubs = {str(node): str(node % 2) for node in range(10)}
        trainer = Trainer(lambda graph=graph: graph, hubs if supervised else None, recipe, "cpu")
        for _ in range(10):
            before = trainer.queries
            trainer.step()
            assert roots < trainer.queries - before <= most
    assert graph.degree(np.array([0]))[0] > 10 * most / roots


def test_a_seed_repeats_the_weights_in_any_order_of_labels():
    first, again, other = (
        matrices(fit(labels=labels, seed=seed, steps=10).model)
        for labels, seed in ((KNOWN, 1), (dict(reversed(KNOWN.items())), 1), (KNOWN, 2))
    )
    assert all(map(np.array_equal, first, again)) and not any(map(np.array_equal, first, other))


def test_noise_stops_early_and_the_best_step_is_kept():
    noise = dict(zip(KNOWN, np.random.default_rng(0).choice(["a", "b"], 300).tolist(), strict=True))
    options, reports = {"labels": noise, "validation": 0.3, "weight_decay": 0, "dropout": 0}, []
    trained = fit(steps=5000, patience=2, progress=lambda *report: reports.append(report[1:]), **options)
    assert trained.steps == trained.step + 2 * STEPS_A_CHECK <= 300
    assert reports == [(step + 1, 5000) for step in range(trained.steps)] + [(trained.steps,) * 2]
    assert all(
        map(np.array_equal, matrices(trained.model), matrices(fit(steps=trained.step, **options).model))
    )


@pytest.mark.parametrize("options", [{"validation": 0}, {"labels": {"0": "a", "1": "b"}}])
def test_with_nothing_held_out_no_score_is_claimed(options):
    trained = fit(steps=7, **options)
    assert (trained.step, trained.held_out, trained.score) == (7, 0, None)


def test_every_class_keeps_an_example_to_learn_from():
    classes, targets = number_classes(["10"] * 50 + ["9"] * 2 + ["2"])
    learnt, held = hold_out(np.arange(53), targets, 0.9, np.random.default_rng(0))
    assert classes == ("2", "9", "10") and np.bincount(targets[learnt]).tolist() == [1, 1, 5]
    assert sorted([*learnt, *held]) == list(range(53))


def test_a_held_out_edge_is_never_learnt_in_either_direction():
    graph, random = MemoryGraph("g", DATA), np.random.default_rng(0)
    edges = Links(Recipe(batch=2000), random)
    sampler = Sampler(Meter(graph, 1), random, Task.of(graph.info, None, None))
    learnt, held = (
        set(map(frozenset, zip(roots[:2000], targets, strict=True)))
        for roots, targets in (edges.batch(graph, sampler, random), edges.held_out(graph, sampler, 0))
    )
    assert len(learnt) > len(held) > 300 and learnt.isdisjoint(held)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": {"0": "a", "1": "a"}}, "every label is 'a'"),
        ({"labels": {}}, "there are 0"),
        ({"data": replace(DATA, features=DATA.features[:, :0])}, "has no features"),
        ({"data": replace(DATA, features=0 * DATA.features + 1)}, "the same features"),
        ({"data": graph_data([], [], DATA.features)}, "has no edges"),
        ({"learning_rate": 1e6, "max_norm": math.inf}, "diverged.*lower the learning rate"),
        ({"learning_rate": 1e30}, "diverged.*lower the learning rate"),
        ({"aggregator": "pool"}, "one of mean, gcn"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"max_norm": math.nan}, "max_norm must be above 0"),
        ({"validation": 10}, "from 0 to 0.9"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_name(options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        fit(**options)


def test_unknown_nodes_are_named_and_counted():
    with pytest.raises(UnknownNode, match="no node 'ann': 2 of the 302"):
        fit(labels=KNOWN | {"ann": "red", "bob": "red"})
