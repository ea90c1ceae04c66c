import math

import networkx as nx
import numpy as np
import pytest
from scipy.stats import binom

from constgnn_models.answers import Ask
from constgnn_models.random_balls.averaging import (
    Source,
    average,
    chernoff_error,
    hoeffding_error,
    schedule,
    smallest_epsilon,
)
from constgnn_models.random_balls.parameters import PARAMETERS, estimate
from constgnn_storage.sampling.meter import Meter
from support.random_balls import from_networkx, in_memory
from support.real_data import real_graph


def exact(graph):
    graph = nx.Graph(graph)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return {
        "triangle-density": 2 * sum(nx.triangles(graph).values()) / len(graph) ** 3,
        "edge-density": 2 * graph.number_of_edges() / len(graph) ** 2,
        "local-clustering": nx.average_clustering(graph),
    }


def check_coverage(graph, stored, ask, seeds):
    for name, truth in exact(graph).items():
        misses = 0
        for seed in range(seeds):
            meter = Meter(stored, 1)
            answer = estimate(meter, PARAMETERS[name], ask, seed)
            assert answer.error_bound <= ask.epsilon
            assert meter.counts.sum() <= answer.query_budget
            misses += abs(answer.values[0] - truth) > answer.error_bound
        print(name, truth, misses)
        assert misses <= ask.delta * seeds


@pytest.mark.parametrize("graph", [nx.karate_club_graph(), nx.les_miserables_graph()])
def test_parameters_of_small_real_graphs(graph):
    check_coverage(graph, in_memory(graph), Ask(0.02), 200)


@pytest.mark.parametrize("name", ["cora", "amazon_photo"])
@pytest.mark.slow
def test_parameters_of_large_real_graphs(publish, name):
    edges, _, labels = real_graph(name)
    graph = nx.empty_graph(len(labels))
    graph.add_edges_from(edges.T.tolist())
    check_coverage(graph, publish(from_networkx(graph)), Ask(0.02), 200)


@pytest.mark.parametrize("seed", range(4))
def test_self_loops_change_nothing(seed):
    graph = nx.gnm_random_graph(7, 5 + 3 * seed, seed)
    graph.add_edges_from((node, node) for node in range(0, 7, 1 + seed % 2))
    check_coverage(graph, in_memory(graph), Ask(0.004, 1e-4), 1)


@pytest.mark.parametrize("graph", [nx.empty_graph(1), nx.empty_graph(5), nx.Graph([(0, 0)])])
def test_graphs_without_edges_have_zeros(graph):
    for parameter in PARAMETERS.values():
        assert estimate(Meter(in_memory(graph), 1), parameter, Ask(), 0).values == 0


@pytest.mark.parametrize("chance", [0.5, 0.1, 0.02, 0.003])
def test_stopping_early_keeps_the_promise(chance):
    """Rare ones are the danger: until one is drawn the variance looks like zero."""
    random, ask, meter = np.random.default_rng(0), Ask(0.02, 0.2), Meter(in_memory(nx.empty_graph(1)), 1)
    source = Source(lambda first, count: 1.0 * (random.random((count, 1)) < chance), 1, 1, 1, 1000)
    answers = [average(source, meter, ask) for _ in range(1000)]
    assert np.mean([abs(answer.values[0] - chance) > answer.error_bound for answer in answers]) <= ask.delta
    if chance < 0.05:
        assert np.mean([answer.draws for answer in answers]) < schedule(1, 0.02, 0.2).checks[-1] / 2


@pytest.mark.parametrize("draws", [2, 10, 100, 1000])
def test_the_chernoff_bound_by_exact_binomial_sums(draws):
    counts, log_term = np.arange(draws + 1), -math.log(0.05)
    errors = np.array([chernoff_error(count / draws, draws, log_term) for count in counts])
    assert (errors <= hoeffding_error(draws, log_term) + 1e-9).all()
    assert errors[[0, -1]] == pytest.approx(1 - 0.025 ** (1 / draws))
    for chance in np.linspace(0, 1, 201):
        assert binom.pmf(counts, draws, chance)[abs(counts / draws - chance) > errors].sum() <= 0.05


def test_draws_that_agree_stop_early_at_any_mean():
    source = Source(lambda first, count: np.full((count, 1), 0.5), 1, 1, 1, 1000)
    answer = average(source, Meter(in_memory(nx.empty_graph(1)), 1), Ask(0.01))
    assert answer.draws < answer.query_budget / 10


@pytest.mark.parametrize("means", [1, 5])
@pytest.mark.parametrize("delta", [1e-300, 0.05, 0.99])
@pytest.mark.parametrize("epsilon", [1e-300, 0.001, 0.1, 0.5, 1e300])
def test_the_shares_of_delta_add_up(means, delta, epsilon):
    checks, early, last = schedule(means, epsilon, delta)
    assert checks == sorted(set(checks))
    assert means * (2 * (len(checks) - 1) * math.exp(-early) + math.exp(-last)) <= delta * (1 + 1e-9)
    if fitting := smallest_epsilon(means, delta, checks[-1]):
        assert schedule(means, fitting, delta).checks[-1] <= checks[-1]
