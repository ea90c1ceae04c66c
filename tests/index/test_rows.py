"""What is particular to an index whose rows share one bound. That tolerance is no loose bound."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn_models import network
from constgnn_models.answers import Ask
from constgnn_models.index.allowances import distances
from constgnn_models.model.steps.linear import Linear
from constgnn_models.sampler.radii import gains
from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from constgnn_storage.writes.difference import Difference
from support.graphs import full_forward, graph_data, mixed_graph
from support.indexes import ROUNDING, build, estimator, row_errors
from support.plain_graph import PlainGraph
from support.sage import Layer, Sage, random_sage


def churn(store, plain, batches=8):
    random = np.random.default_rng(0)
    for _ in range(batches):
        plain.apply(changes := plain.random_changes(random))
        store.apply("g", changes)


def changed(store, model, tolerance, directed=False):
    store.publish("g", data := mixed_graph(directed), seed=1)
    build(store, "g", model, tolerance)
    churn(store, plain := PlainGraph(data))
    return plain


def test_with_two_layers_the_worst_error_is_over_half_the_bound(store):
    model = random_sage([5, 7, 4])
    assert row_errors(store, "g", model, changed(store, model, 0.05, True)).max() > 0.025


@pytest.mark.parametrize("layers", [2, 3, 4])
def test_drifts_that_all_point_one_way_come_near_the_tolerance(store, layers):
    """On a cycle, with weights of 2, every norm in the proof is attained. Features creep upwards."""
    two = np.full((1, 1), 2, np.float32)
    model = Sage(tuple(Layer(two, two, np.zeros(1, np.float32), "none") for _ in range(layers)))
    store.publish("g", data := graph_data([0, 1], [1, 0], [[0], [0]], True))
    build(store, "g", model, 1.0)
    plain, worst = PlainGraph(data), 0
    for step in range(1, 60):
        plain.apply(changes := Changes([(node, [step / 11 / 4**layers]) for node in "01"]))
        store.apply("g", changes)
        worst = max(worst, row_errors(store, "g", model, plain).max())
    assert worst > (0.9 if layers == 2 else 0.5)


def test_one_skipped_push_is_noticed(store, monkeypatch):
    model, whole, skipped = random_sage([5, 7, 4]), Difference.old_arcs_from, []

    def all_but_one(difference, vertices):
        arcs = whole(difference, vertices)
        if skipped or not len(arcs[0]):
            return arcs
        skipped.append(arcs[0][-1])
        return [part[:-1] for part in arcs]

    monkeypatch.setattr(Difference, "old_arcs_from", all_but_one)
    plain = changed(store, model, 0.01)
    with pytest.raises(AssertionError):
        row_errors(store, "g", model, plain)
    assert "do not fit the graph" in check_graph(store, "g").findings[0]


def test_allowances_twice_too_large_are_noticed(store, monkeypatch):
    model = random_sage([5, 7, 4])
    with monkeypatch.context() as patch:
        patch.setattr(network, "distances", lambda *given: [2 * tau for tau in distances(*given)])
        plain = changed(store, model, 0.05, True)
    with pytest.raises(AssertionError):
        row_errors(store, "g", model, plain)
    assert check_graph(store, "g").findings


def test_with_two_layers_no_norm_enters_the_allowance():
    assert distances(gains(random_sage([5, 7, 4]).stack), 0.3) == pytest.approx([0, 0.3])


def test_a_huge_message_that_comes_and_goes_leaves_nothing_behind(store):
    model = random_sage([5, 7, 4])
    store.publish("g", data := mixed_graph())
    store.set_radius_limit("g", None)
    build(store, "g", model, 0.001)
    store.apply("g", Changes([("far", [4e17] * 5)], [("far", "0"), ("far", "9"), ("far", "395")]))
    store.apply("g", Changes(remove_nodes=["far"]))
    assert not check_graph(store, "g", shrink=True).findings
    row_errors(store, "g", model, PlainGraph(data))


def test_features_that_would_overflow_a_row_are_refused(store):
    huge = np.full((1, 1), 1e22, np.float32)
    store.create("g", 1)
    build(store, "g", Sage((Layer(huge, huge, np.zeros(1, np.float32), "none"),)), 0.1)
    with pytest.raises(InvalidRequest, match="float32 overflows"):
        store.apply("g", Changes([("far", [3e17])]))
    assert store.open("g").info.nodes == 0


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_normalised_last_layer_reads_further_only_where_the_vector_is_short(store, place):
    first, last = random_sage([5, 7, 3]).plain
    model = Sage((first, replace(last, normalize=place, activation="tanh")))
    data = changed(store, model, 0.03).data()
    answers = estimator(store, "g", model).embed(data.ids.to_pylist(), Ask(0.055))
    errors, spent = (
        np.linalg.norm(answers.values - full_forward(model, data), axis=1),
        answers.counts.sum(axis=1),
    )
    assert not answers.errors and answers.bounds.max() <= 0.055
    assert (errors <= answers.bounds + ROUNDING).all()
    assert 20 < np.count_nonzero(spent == 1) < len(spent) - 20
    assert np.array_equal(spent == 1, answers.row_versions >= 0)


def test_an_unknown_node_fails_alone_and_epsilon_zero_reads_the_graph(store):
    head = Linear(np.eye(2, 4, dtype=np.float32), np.zeros(2, np.float32))
    model = replace(random_sage([5, 7, 4]), head=head, classes=("a", "b"))
    data = changed(store, model, 0.05).data()
    answers = estimator(store, "g", model).embed(["nobody", "0", "\ud800"], Ask(0.05))
    assert {place: type(error) for place, error in answers.errors.items()} == {0: UnknownNode, 2: UnknownNode}
    assert (answers[1].query_budget, answers[1].error_bound) == (1, 0.05)
    exact = estimator(store, "g", model).embed(data.ids.to_pylist(), Ask(0))
    assert exact.exact.all() and not exact.indexed.any()
    np.testing.assert_allclose(exact.values, full_forward(model, data), atol=ROUNDING)


def test_an_outlier_that_was_there_at_the_build_leaves_nothing_behind(store):
    one, features = np.ones((1, 1), np.float32), np.full((100_001, 1), 0.9, np.float32)
    model, features[1] = Sage((Layer(0 * one, one, np.zeros(1, np.float32), "none"),)), 1.2e12
    store.publish("g", graph_data(range(1, 100_001), [0] * 100_000, features, True), mean_threshold=None)
    build(store, "g", model, 0)
    store.apply("g", Changes([("1", [0.9])]))
    assert not check_graph(store, "g", shrink=True).findings
    assert estimator(store, "g", model).embed(["0"], Ask(1e-5)).values[0, 0] == pytest.approx(0.9, abs=2e-7)
