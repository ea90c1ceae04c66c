"""The guarantee as seeded statistics, on graphs built to break it.

Weights are 1, or rotations, so every norm in the proof is attained. Node 0 is asked for. Each case also has
a slack: were its bound that many times smaller, the test would fail.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ortho_group

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.sampler.rounds import Rounds
from constgnn_storage.sampling.meter import Meter
from support.graphs import full_forward, graph_data, unit
from support.sage import Layer, Sage

DELTA, TRIALS = 0.05, 300


def chain(*activations, root=0.0, aggregator="mean"):
    one = np.ones((1, 1), np.float32)
    return Sage(
        tuple(Layer(root * one, one, np.zeros(1, np.float32), name) for name in activations), aggregator
    )


def star(values):
    return graph_data(range(1, len(values) + 1), [0] * len(values), np.append(0, values)[:, None], True)


def tiers(*sizes):
    """Every node of a tier points to every node of the tier before. The last tier is half 1, half -1."""
    starts = np.cumsum([0, 1, *sizes])
    pairs = [np.mgrid[starts[i + 1] : starts[i + 2], starts[i] : starts[i + 1]] for i in range(len(sizes))]
    features = np.append(np.zeros(starts[-2]), np.resize([1, -1], sizes[-1]))
    return graph_data(*np.hstack([pair.reshape(2, -1) for pair in pairs]), features[:, None], True)


def split_tiers(*sizes):
    """As `tiers`, but the middle nodes alternate between 1 and -1 too."""
    data = tiers(*sizes)
    data.features[1:, 0] = np.resize([1, -1], len(data.features) - 1)
    return data


def on_sphere(data, width):
    """The same edges, with unit features in opposite pairs. Such a sample errs by nearly R / sqrt(n)."""
    half = unit(np.random.default_rng(0).standard_normal((len(data.ids) // 2 + 1, width)))
    features = np.stack([half, -half], axis=1).reshape(-1, width)[: len(data.ids)]
    return replace(data, features=features.astype(np.float32))


def turning(width, *activations, root=0.0, scales=1.0):
    """Each matrix is another rotation, so one that is transposed or swapped shows. `scales` stretch it."""
    turns = (scales * ortho_group.rvs(width, 2, seed) for seed in range(len(activations)))
    bias = np.zeros(width, np.float32)
    pairs = zip(turns, activations, strict=True)
    return Sage(tuple(Layer(np.float32(root * s), np.float32(w), bias, name) for (s, w), name in pairs))


def along_the_stretch(data):
    """Numbers become vectors off the origin, in the one direction that `STRETCH` lengthens."""
    return replace(data, features=np.float32(data.features * np.eye(8)[0] + 3))


STRETCH = np.array([4.0, *[0.25] * 7])
RARE = np.where(np.arange(50_000) % 400 == 0, 1, -1)
CLUSTERS = np.resize([1, -1], 50_000)
CASES = {
    "rare far-out neighbours": (lambda: star(RARE), chain("none"), None, 0.03),
    "rare far-out neighbours, with means": (lambda: star(RARE), chain("none", "none", root=1), 32, 0.06),
    "two equal clusters": (lambda: star(CLUSTERS), chain("none"), None, 0.1),
    "two equal clusters, with means": (lambda: star(CLUSTERS), chain("none", "none", root=1), 32, 0.3),
    "two equal clusters, gcn": (lambda: star(CLUSTERS), chain("tanh", "none", aggregator="gcn"), None, 0.2),
    "neighbours on the kink": (lambda: tiers(50, 3000), chain("relu", "none"), None, 0.1),
    "one neighbour, a hub": (lambda: tiers(1, 3000), chain("none", "none"), None, 0.2),
    "hubs of hubs on the kink": (lambda: tiers(1000, 400), chain("relu", "none"), None, 0.3),
    "hubs of hubs, sigmoid": (lambda: split_tiers(1000, 400), chain("sigmoid", "none", root=1), None, 0.3),
    "three layers": (lambda: tiers(10, 20, 3000), chain("relu", "relu", "none"), None, 0.4),
    "three layers, with means": (
        lambda: split_tiers(8, 9000),
        chain("none", "relu", "none", root=1),
        32,
        1.2,
    ),
    "a sphere": (lambda: on_sphere(star(CLUSTERS), 48), turning(48, "none"), None, 0.1),
    "a sphere, with means": (
        lambda: on_sphere(star(CLUSTERS), 48),
        turning(48, "none", "none", root=1),
        32,
        0.3,
    ),
    "a sphere behind one hub": (
        lambda: on_sphere(tiers(1, 3000), 48),
        turning(48, "none", "none"),
        None,
        0.2,
    ),
    "a sphere behind many hubs": (
        lambda: on_sphere(tiers(50, 3000), 48),
        turning(48, "relu", "none"),
        None,
        0.1,
    ),
    "one stretched direction": (
        lambda: along_the_stretch(star(CLUSTERS)),
        turning(8, "none", scales=STRETCH),
        None,
        0.4,
    ),
}
SLACKS = {
    2.5: ["two equal clusters", "neighbours on the kink", "one neighbour, a hub", "one stretched direction"],
    3.5: [
        "two equal clusters, with means",
        "a sphere",
        "a sphere behind one hub",
        "a sphere behind many hubs",
    ],
    5.5: ["two equal clusters, gcn", "hubs of hubs on the kink", "a sphere, with means"],
    12: list(CASES),
}


def trials(estimator, data, epsilon):
    answers = estimator.embed(["0"] * TRIALS, Ask(epsilon, DELTA), range(TRIALS))
    return answers, np.linalg.norm(answers.values - full_forward(estimator.network.model, data)[0], axis=1)


def assert_promise(errors, bounds):
    assert np.mean(errors > bounds) <= DELTA


@pytest.mark.parametrize("case", CASES)
def test_misses_stay_within_delta(publish, case):
    build, model, threshold, epsilon = CASES[case]
    data = build()
    estimator = Estimator(publish(data, mean_threshold=threshold), Network(model))
    answers, errors = trials(estimator, data, epsilon)

    assert not answers.errors and not answers.exact.any() and len(set(errors)) > 3
    spent = answers.counts.sum(axis=1)
    assert spent.max() < estimator.embed(["0"], Ask(0))[0].queries.total
    assert spent.max() <= answers.budgets[0]
    assert answers.bounds.max() <= epsilon
    assert_promise(errors, answers.bounds)
    slack = min(slack for slack, cases in SLACKS.items() if case in cases)
    with pytest.raises(AssertionError):
        assert_promise(errors, answers.bounds / slack)


def test_best_effort_bounds_hold_too(publish):
    data = star(CLUSTERS)
    estimator = Estimator(publish(data, mean_threshold=None), Network(chain("none")))
    for cap in (200, 6000):
        ask = Ask(0.01, DELTA, max_queries=cap, best_effort=True)
        answers = estimator.embed(["0"] * TRIALS, ask, range(TRIALS))
        assert answers.counts.sum(axis=1).max() <= cap and 0.01 < answers.bounds.min() < 1
        assert_promise(abs(answers.values[:, 0]), answers.bounds)


def test_charging_only_the_nodes_reached_would_miss(publish):
    """Coarse inner samples under a fine outer one: the kink's bias lies in all neighbours, seen or not."""
    degree, data = 20_000, tiers(20_000, 40)
    estimator = Estimator(publish(data, mean_threshold=None), Network(chain("relu", "none")))
    fine = estimator.sampler.plan(0.04, DELTA)
    plan = replace(estimator.sampler.plan(1.0, DELTA), checks=fine.checks[:1], last_error=math.inf)
    roots, meter = np.zeros(50, np.int64), Meter(estimator.graph, 50)
    seeds = np.arange(50, dtype=np.uint64)
    rounds = Rounds(estimator.sampler.draws(meter, plan, seeds, roots, roots + degree))
    values, bounds, _ = rounds.run(0)

    reached = plan.checks[0].draws / degree
    assert plan.second_last.draws < 40 and reached < 0.1
    assert (values[:, 0] <= bounds).all()
    assert (values[:, 0] > bounds - plan.second_last.error * (1 - reached)).all()


def test_squaring_weights_path_by_path_would_miss(publish):
    """All 50 paths end in one hub's sample, so their errors add up and do not cancel."""
    data = tiers(50, 1, 5000)
    estimator = Estimator(publish(data, mean_threshold=None), Network(chain("none", "none", "none")))
    answers, errors = trials(estimator, data, 0.5)
    assert_promise(errors, answers.bounds)
    path_by_path = (1 + math.sqrt(2 * math.log(3 / DELTA) / 50)) / math.sqrt(
        estimator.sampler.plan(0.5, DELTA).slots[0]
    )
    assert np.mean(errors > path_by_path) > 2 * DELTA


@pytest.mark.parametrize("threshold", [32, None])
def test_cost_is_flat_in_degree_and_graph_size(publish, threshold):
    def run(degree):
        """A hub whose neighbours also form a ring."""
        ring = np.arange(1, degree + 1)
        features = np.random.default_rng(0).uniform(-1, 1, (degree + 1, 1))
        data = graph_data(np.append(ring, ring), np.append(0 * ring, np.roll(ring, 1)), features)
        estimator = Estimator(
            publish(data, mean_threshold=threshold), Network(chain("relu", "none", root=0.2))
        )
        answers = estimator.embed(["0"] * 100, Ask(0.5, DELTA), range(100))
        assert answers.counts.sum(axis=1).max() <= answers.budgets[0]
        return answers.counts.sum(axis=1).mean(), estimator.sampler.plan(0.5, DELTA)

    plan = run(1000)[1]
    sample = max(plan.checks[-1].draws, plan.second_last.own_draws if plan.second_last else 0)
    small, large = run(10 * sample)[0], run(1000 * sample)[0]
    print(f"sample size {sample}: {small:.0f} queries, then {large:.0f}")
    assert large == pytest.approx(small, rel=0.1)
