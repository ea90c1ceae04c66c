"""Below the tolerance: seeded statistics on indexes whose every message has drifted as far as it may."""

import numpy as np
import pytest
from scipy.stats import ortho_group

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.index.allowances import distances
from constgnn_models.sampler.radii import gains
from constgnn_storage.errors import BudgetExceeded
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from support.graphs import full_forward, graph_data, mixed_graph, unit
from support.indexes import ROUNDING, build, estimator
from support.plain_graph import PlainGraph
from support.sage import Layer, Sage, random_sage

DELTA, TRIALS = 0.05, 200


def turning(width, layers, aggregator="mean"):
    """Rotations, and a root weight in the first layer alone: a node's message follows its own features."""
    turns = np.float32(ortho_group.rvs(width, 2 * layers, 0) if width > 1 else np.ones((2 * layers, 1, 1)))
    roots = [turns[-1 - at] * (at == 0 and aggregator == "mean") for at in range(layers)]
    bias = np.zeros(width, np.float32)
    return Sage(tuple(Layer(roots[at], turns[at], bias, "none") for at in range(layers)), aggregator)


def drifted(store, model, sizes, lean=0.0):
    """Tiers that all point to the tier before, under node 0. Returns node 0's true embedding.

    After the build each node of the last tier moves by just under the allowance, half of them each way.
    """
    starts, width = np.cumsum([0, 1, *sizes]), model.widths[0]
    pairs = [np.mgrid[starts[i + 1] : starts[i + 2], starts[i] : starts[i + 1]] for i in range(len(sizes))]
    edges = np.hstack([pair.reshape(2, -1) for pair in pairs])
    features = np.zeros((starts[-1] + 1, width))
    features[-1] = 100  # a node with no edge, which makes the graph's own ball of no use
    store.publish("g", data := graph_data(*edges, features, True), replace=True)
    build(store, "g", model, 1.0)
    half = unit(np.random.default_rng(0).standard_normal((sizes[-1] // 2, width)))
    moves = 0.999 * distances(gains(model.stack), 1.0)[1] * unit(np.concatenate([half, -half]) + lean)
    store.apply("g", Changes(list(zip(map(str, range(starts[-2], starts[-1])), moves, strict=True))))
    data.features[starts[-2] : -1] = moves
    return full_forward(model, data)[0]


@pytest.mark.parametrize(
    ("model", "sizes", "lean", "epsilon", "slack"),
    [
        (turning(1, 2), [20_000], 0, 0.1, 2.5),
        (turning(24, 2), [20_000], 0, 0.1, 4),
        (turning(24, 2), [20_000], 0.1, 0.1, 5),
        (turning(1, 3), [1, 20_000], 0, 0.05, 3),
        (turning(24, 3), [3, 20_000], 0.1, 0.05, 8),
    ],
)
def test_misses_stay_within_delta(store, model, sizes, lean, epsilon, slack):
    truth = drifted(store, model, sizes, lean)
    answers = estimator(store, "g", model).embed(["0"] * TRIALS, Ask(epsilon, DELTA), range(TRIALS))
    errors, spent = np.linalg.norm(answers.values - truth, axis=1), answers.counts.sum(axis=1)
    assert not answers.errors and not answers.exact.any() and answers.indexed.all()
    assert answers.bounds.max() <= epsilon and spent.max() <= min(answers.budgets[0], 20_000)
    assert np.mean(errors > answers.bounds) <= DELTA < np.mean(errors > answers.bounds / slack)


def test_gcn_corrects_a_row_that_is_far_off(store):
    truth = drifted(store, model := turning(8, 2, "gcn"), [20_000], lean=1)
    indexed = estimator(store, "g", model)
    assert np.linalg.norm(indexed.embed(["0"], Ask(1.0)).values - truth) < 1
    answers = indexed.embed(["0"] * TRIALS, Ask(0.1, DELTA), range(TRIALS))
    assert np.mean(np.linalg.norm(answers.values - truth, axis=1) > answers.bounds) <= DELTA


def test_the_cost_is_flat_in_the_degree(store):
    def cost(degree):
        drifted(store, model := turning(4, 2), [degree])
        return estimator(store, "g", model).embed(["0"] * 20, Ask(0.1, DELTA), range(20)).counts.sum() / 20

    assert cost(60_000) == pytest.approx(cost(15_000), rel=0.1)


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize("widths", [[5, 7, 4], [5, 6, 5, 3], [5, 4, 4, 4, 2]])
def test_bounds_and_budgets_hold_at_every_node_after_changes(store, aggregator, widths):
    model, random = random_sage(widths, "tanh", aggregator), np.random.default_rng(0)
    store.publish("g", data := mixed_graph(), seed=1)
    build(store, "g", model, 0.2)
    plain = PlainGraph(data)
    for _ in range(6):
        plain.apply(changes := plain.random_changes(random))
        store.apply("g", changes)
    data, indexed = plain.data(), estimator(store, "g", model)
    for ask in Ask(0.15), Ask(0.01), Ask(0.01, max_queries=300, best_effort=True):
        answers = indexed.embed(data.ids.to_pylist(), ask)
        errors = np.linalg.norm(answers.values - full_forward(model, data), axis=1)
        assert not answers.errors and (errors <= answers.bounds + ROUNDING).all()
        assert (answers.counts.sum(axis=1) <= np.minimum(answers.budgets, ask.max_queries)).all()
        assert answers.bounds.max() <= (0.2 if ask.best_effort else ask.epsilon) and answers.exact.any()
        assert answers[0].queries == indexed.embed(answers.nodes[:1], ask)[0].queries


def test_a_refusal_names_the_tolerance_and_best_effort_falls_back_on_the_row(store):
    drifted(store, model := turning(1, 2), [20_000])
    indexed = estimator(store, "g", model)
    with pytest.raises(BudgetExceeded) as refusal:
        indexed.embed(["0"], Ask(0.01, max_queries=5))[0]
    assert refusal.value.smallest_epsilon == 1
    for cap in (1, 2, 5):
        answer = indexed.embed(["0"], Ask(0.01, max_queries=cap, best_effort=True))[0]
        assert answer.error_bound == 1 and answer.queries.total <= cap
    assert indexed.embed(["0"], Ask(0.01, max_queries=5000, best_effort=True))[0].error_bound < 0.3


def test_a_huge_tolerance_makes_no_answer_dearer_or_less_exact(store):
    one, zero = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    model = Sage((Layer(one, one, zero, "none"),) * 2)
    store.publish("g", data := graph_data([1, 2, 3], [0, 0, 1], [[0.3], [0.37], [1e6], [1e9]], True))
    build(store, "g", model, 5e6)
    store.apply("g", Changes([("2", [0.77])]))
    store.apply("g", Changes([("3", [0.5])]))
    check_graph(store, "g", shrink=True)
    data.features[2:, 0], indexed = (0.77, 0.5), estimator(store, "g", model)
    answer = indexed.embed(["0"], Ask(1e-3))[0]
    assert answer.value == pytest.approx(full_forward(model, data)[0], abs=1e-6)
    assert answer.query_budget == Estimator(indexed.graph, indexed.network).sampler.plan(1e-3, DELTA).budget
