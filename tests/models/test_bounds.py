import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from constgnn_models.model.steps.kinds import ACTIVATIONS
from constgnn_models.sampler import concentration as bounds
from constgnn_models.sampler.paper import paper_samples
from constgnn_models.sampler.plan import make_plan, smallest_epsilon
from constgnn_models.sampler.radii import gains, radii
from constgnn_storage.graph.oracles import Ball
from support.graphs import full_forward, mixed_graph
from support.sage import Layer, Sage, random_sage

UNIT = Ball(np.zeros(5), 1.0)


@pytest.mark.parametrize("chance", [0.5, 0.05, 0.005, 0.0005])
@pytest.mark.parametrize("draws", [2, 64, 1000])
def test_both_bounds_cover_a_coin_however_rare(chance, draws):
    heads = np.random.default_rng(0).binomial(draws, chance, 4000) / draws
    errors, log_term = 2 * abs(heads - chance), math.log(20)
    variances = 4 * heads * (1 - heads) * draws / (draws - 1)
    empirical = [
        bounds.empirical_error(1.0, abs(2 * share - 1), variance, draws, log_term)
        for share, variance in zip(heads, variances, strict=True)
    ]
    assert np.mean(errors > empirical) <= 0.05
    assert np.mean(errors > bounds.mean_constant(1, log_term) / math.sqrt(draws)) <= 0.05


def test_the_empirical_bound_moves_the_right_way_and_beats_the_plain_one():
    base = bounds.empirical_error(1.0, 0.1, 0.001, 5000, 3.0)
    assert bounds.empirical_error(1.0, 0.1, 0.001, 9000, 3.0) < base
    for larger in [(2.0, 0.1, 0.001, 5000, 3.0), (1.0, 0.5, 0.001, 5000, 3.0), (1.0, 0.1, 0.1, 5000, 3.0)]:
        assert bounds.empirical_error(*larger) > base
    assert base < bounds.empirical_error(1.0, 0.1, 0.001, 5000, 6.0)
    assert base < bounds.mean_constant(1, 3) / math.sqrt(5000) / 10


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shift", [0, 300])
def test_radii_hold_every_message_also_of_isolated_nodes(publish, aggregator, activation, shift):
    data = mixed_graph()
    data.features[:] += shift
    ball = publish(data).info.ball
    for depth in (2, 3):
        model = random_sage([5] + [4] * depth, activation, aggregator)
        found = radii(model.stack, gains(model.stack), ball)
        messages = full_forward(Sage(model.plain[:-1], aggregator), data) @ model.plain[-1].neighbor.T
        assert np.linalg.norm(messages - found.last_centre, axis=1).max() <= found.messages[-1]


@given(
    depth=st.integers(1, 4),
    threshold=st.sampled_from([None, 32]),
    epsilon=st.floats(1e-4, 1e300),
    delta=st.floats(5e-324, 1, exclude_max=True),
)
def test_a_plan_spends_no_more_epsilon_or_delta_than_it_has(depth, threshold, epsilon, delta):
    model = random_sage([5] * (depth + 1))
    plan = make_plan(radii(model.stack, gains(model.stack), UNIT), threshold, epsilon, delta)
    assert plan.last_error + plan.deep_error + (plan.second_last.error if plan.second_last else 0) <= epsilon
    if sampling := depth - (threshold is not None):
        checks = sum(math.exp(-check.log_term - math.log(delta)) for check in plan.checks)
        assert checks <= 0.5 / sampling
    if plan.second_last:
        assert plan.deep_error + plan.second_last.allowance <= epsilon
        assert math.exp(-plan.second_last.log_term - math.log(delta)) == pytest.approx(1 / sampling)
    assert all(plan.first_round(degree) <= plan.budget for degree in (0, 1, 2, 63, 64, 65, 10**4, 10**9))


def test_the_smallest_epsilon_fits_and_a_slightly_smaller_one_does_not():
    model = random_sage([5, 5, 5])
    found = radii(model.stack, gains(model.stack), UNIT)
    epsilon = smallest_epsilon(found, 32, 0.05, 10**6)
    assert (
        make_plan(found, 32, epsilon, 0.05).budget
        <= 10**6
        < make_plan(found, 32, 0.98 * epsilon, 0.05).budget
    )
    assert smallest_epsilon(found, 32, 0.05, 10) is None


def test_the_papers_counts_are_those_of_algorithms_2_and_3():
    layer = Layer(np.zeros((5, 5), np.float32), np.eye(5, dtype=np.float32), np.zeros(5, np.float32), "relu")
    one, two = Sage((layer,), "gcn"), Sage((layer, layer), "gcn")
    assert paper_samples(one.stack, gains(one.stack), UNIT, 0.1, 0.05) == [
        math.ceil(2 * 5 / 0.1**2 * math.log(10 / 0.05))
    ]
    assert paper_samples(two.stack, gains(two.stack), UNIT, 0.1, 0.05) == [
        math.ceil(2 * 5 / 0.025**2 * math.log(10 / (0.1 * 0.05 / 16))),
        math.ceil(8 * 5 / 0.1**2 * math.log(20 / 0.05)),
    ]
    assert paper_samples(two.stack, gains(two.stack), UNIT, 0, 0.05) is None
