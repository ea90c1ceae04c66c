"""The guarantee on gradients as seeded statistics, on graphs built to break it. Node 0 is asked for."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.gradients import gradient, spread
from constgnn_models.gradients.constants import constants
from constgnn_models.sampler.radii import gains, radii
from constgnn_models.synthetic import hub_graph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.streams import substreams
from constgnn_storage.memory import MemoryGraph
from support.autograd import flat, full_gradient
from support.graphs import full_forward, graph_data
from support.sage import Layer, Sage, random_sage

DELTA, TRIALS = 0.05, 60
STEEPEST = 0.6585
"""Where the slope of tanh changes fastest. For sigmoid it is twice as far out."""


def chain(*activations, root=0.0, weight=1.0, bias=0.0, aggregator="mean"):
    """One unit a layer, so that norms are attained."""
    one = np.ones((1, 1), np.float32)
    layers = (Layer(root * one, weight * one, bias * one[0], name) for name in activations)
    return Sage(tuple(layers), aggregator)


def tiers(*sizes, values=(1, -1)):
    """Every node of a tier points to every node of the tier before."""
    starts = np.cumsum([0, 1, *sizes])
    pairs = [np.mgrid[starts[i + 1] : starts[i + 2], starts[i] : starts[i + 1]] for i in range(len(sizes))]
    edges = np.hstack([pair.reshape(2, -1) for pair in pairs])
    return graph_data(*edges, np.resize(values, starts[-1])[:, None], True)


def half_isolated(degree):
    """Features far from zero, and every other neighbour has the empty mean, zero."""
    neighbors = np.arange(1, degree + 1)
    edges = np.append(neighbors, neighbors[::2]), np.append(0 * neighbors, neighbors[::2])
    return graph_data(*edges, np.full((degree + 1, 1), 3), True)


RARE = [1] + [-1] * 199
CASES = {
    "two equal clusters": (lambda: tiers(30_000), chain("none"), None, 0.1),
    "rare far-out neighbours": (lambda: tiers(30_000, values=RARE), chain("none"), None, 0.05),
    "the slope follows the draws": (lambda: tiers(30_000), chain("tanh", weight=8, bias=STEEPEST), None, 1),
    "the same for sigmoid, gcn": (
        lambda: tiers(30_000),
        chain("sigmoid", weight=16, bias=2 * STEEPEST, aggregator="gcn"),
        None,
        0.3,
    ),
    "the lower weights' share": (lambda: tiers(30_000), chain("none", "none", root=0.1, weight=4), 32, 1),
    "two bent layers, with means": (lambda: tiers(30_000), chain("tanh", "tanh", root=1, bias=0.3), 32, 0.5),
    "empty means": (lambda: half_isolated(30_000), chain("tanh", "none"), 32, 0.5),
    "one neighbour, a hub": (lambda: tiers(1, 30_000), chain("tanh", "none", weight=3, bias=0.6), None, 4),
    "hubs of hubs": (lambda: tiers(300, 600), chain("tanh", "none", bias=STEEPEST), None, 2),
    "hubs of hubs, gcn": (lambda: tiers(300, 600), chain("sigmoid", "tanh", aggregator="gcn"), None, 1),
    "paths that meet": (lambda: tiers(40, 1, 20_000), chain("none", "none", "none"), None, 1),
    "three layers, with means": (lambda: tiers(3, 20_000), chain("tanh", "sigmoid", "none", root=1), 32, 1),
    "three layers at a hub": (lambda: tiers(20_000, 2), chain("tanh", "tanh", "none", root=1), 32, 2),
    "wide layers": (lambda: hub_graph(5000, 50_000, 16), random_sage([16, 12, 4], "tanh"), 32, 1),
}


SLACK = {
    "two equal clusters": 2.5,
    "the slope follows the draws": 3,
    "the lower weights' share": 3,
    "empty means": 4,
    "rare far-out neighbours": 6,
    "the same for sigmoid, gcn": 6,
    "one neighbour, a hub": 6,
    "wide layers": 10,
    "hubs of hubs, gcn": 100,
}
"""A bound this many times smaller fails. For the other cases it is 40."""


def assert_promise(errors, bounds):
    assert np.mean(errors > bounds) <= DELTA


@pytest.mark.parametrize("case", CASES)
def test_misses_stay_within_delta(publish, case):
    build, model, threshold, epsilon = CASES[case]
    data, cotangent = build(), np.resize([1, -0.5], model.widths[-1])
    graph, expected = publish(data, mean_threshold=threshold), full_gradient(model, data, 0, cotangent)
    answers = [gradient(graph, model, "0", cotangent, Ask(epsilon, DELTA), seed) for seed in range(TRIALS)]
    errors = np.array([np.linalg.norm(flat(answer) - expected) for answer in answers])
    bounds, spent = np.array([(answer.error_bound, answer.queries.total) for answer in answers]).T

    assert not any(answer.exact for answer in answers) and len(set(errors)) > 3
    assert spent.max() < gradient(graph, model, "0", cotangent, Ask(0)).queries.total
    assert spent.max() <= answers[0].query_budget and bounds.max() <= epsilon
    assert_promise(errors, bounds)
    with pytest.raises(AssertionError):
        assert_promise(errors, bounds / SLACK.get(case, 40))


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
def test_no_choice_of_neighbours_moves_the_gradient_past_the_constants(aggregator):
    """The proof's deterministic step, with no luck in it: swapping one of 50 slots is one changed draw."""
    random, slots, worst = np.random.default_rng(0), 50, 0
    for trial in range(60):
        depth = 1 + trial % 3
        level = 1 + random.integers(depth)
        activations = random.choice(["sigmoid", "tanh", "none"], depth).tolist()
        root, weight, bias = random.uniform([-1, -3, -1], [1, 3, 1])
        model = chain(
            *activations, root=root * (aggregator == "mean"), weight=weight, bias=bias, aggregator=aggregator
        )
        data = tiers(*[1] * (depth - level), slots, values=[1, -1, -1])
        known = constants(
            model.stack, radii(model.stack, gains(model.stack), MemoryGraph("", data).info.ball), np.ones(1)
        )
        before = full_gradient(model, data, 0, [1])
        data.features[-1] *= -1
        moved = np.linalg.norm(full_gradient(model, data, 0, [1]) - before)
        # The last of the path's nodes reads the slots at every layer up to `level`.
        worst = max(worst, moved / (2 * sum(known.scales[:level]) / slots))
    assert 0.5 < worst <= 1 + 1e-6


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize("activations", [("none", "none"), ("sigmoid", "none"), ("tanh", "sigmoid", "tanh")])
def test_bound_2_is_given_no_less_than_the_true_spread(publish, monkeypatch, aggregator, activations):
    """The shares y_i of "Stopping early" are never formed. Here autograd forms them."""
    given, bound = [], spread.empirical_error
    monkeypatch.setattr(spread, "empirical_error", lambda *sums: (given.append(sums), bound(*sums))[1])
    random, leaves = np.random.default_rng(0), np.arange(1, 201)
    edges = np.append(leaves, np.roll(leaves, 1)), np.append(0 * leaves, leaves)
    data = graph_data(*edges, random.normal(1, 1, (201, 3)), True)
    layers = random_sage([3] * (len(activations) + 1), aggregator=aggregator).plain
    layers = tuple(replace(layer, activation=name) for layer, name in zip(layers, activations, strict=True))
    model, lower, cotangent = Sage(layers, aggregator), Sage(layers[:-1], aggregator), np.array([1, -2, 0.5])
    graph = publish(data)
    gradient(graph, model, "0", cotangent, Ask(40), seed=0)

    *sums, draws, _ = given[-1]
    streams = substreams(np.zeros(1, np.uint64), np.zeros(1, np.int64), len(layers))
    _, drawn = graph.draw(Reads(np.array([0]), np.array([200]), np.array([draws]), streams))
    output = full_forward(model, data)[0]
    backward = cotangent * (1 - output**2 if activations[-1] == "tanh" else 1)
    centred = (
        full_forward(lower, data) - radii(model.stack, gains(model.stack), graph.info.ball).balls[-1].centre
    )
    pulled = backward @ layers[-1].neighbor
    shares = np.array(
        [np.append(np.outer(backward, centred[w]), full_gradient(lower, data, w, pulled)) for w in drawn]
    )
    true = np.linalg.norm(shares, axis=1).max(), np.linalg.norm(shares.mean(axis=0)), shares.var(axis=0).sum()
    assert (np.array(sums) >= true).all()


def test_a_small_spread_stops_early(publish):
    def spent(values):
        graph = publish(tiers(100_000, values=values), mean_threshold=None)
        return gradient(graph, chain("none"), "0", [1], Ask(0.03)).queries.total

    assert spent(RARE) < spent([1, -1]) / 4


@pytest.mark.parametrize("threshold", [32, None])
def test_cost_is_flat_in_hub_degree(publish, threshold):
    def run(degree):
        """A hub whose neighbours also form a ring."""
        ring = np.arange(1, degree + 1)
        features = np.resize([1, -1, 0.5, -0.5], (degree + 1, 1))
        data = graph_data(np.append(ring, ring), np.append(0 * ring, np.roll(ring, 1)), features)
        graph, model = publish(data, mean_threshold=threshold), chain("tanh", "none", root=0.2)
        answers = [gradient(graph, model, "0", [1], Ask(1), seed) for seed in range(10)]
        return np.mean([answer.queries.total for answer in answers]), answers[0].query_budget

    (small, budget), (large, same_budget) = run(10_000), run(500_000)
    assert large == pytest.approx(small, rel=0.1) and large < 10_000
    assert same_budget == pytest.approx(budget, rel=0.01)
