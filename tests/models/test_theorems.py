"""The constructions of Theorems 5 to 9 of Sato, Yamada and Kashima: none gets a bound that it breaks.

Each is a pair of graphs that differ in a few features, which a small sample misses, and whose answers lie far
apart. One layer at node 0 reads only node 0's list, so a star stands for the paper's clique and can be large.
"""

import math
from typing import NamedTuple

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.gradients import gradient
from constgnn_models.network import Network
from constgnn_storage.errors import BudgetExceeded, NotApproximable
from constgnn_storage.writes import Changes
from support import indexes
from support.autograd import flat, full_gradient
from support.graphs import full_forward, graph_data
from support.sage import Layer, Sage

NODES, FEW, SEEDS, ROUNDING = 20_000, 2000, range(5), 1e-6


def one_layer(weight, activation, aggregator="gcn", normalize="none"):
    weight = np.array(weight, np.float32, ndmin=2)
    return Sage((Layer(0 * weight, weight, 0 * weight[:, 0], activation, normalize),), aggregator)


def star(usual, odd, odd_ones=1):
    features, leaves = np.tile(np.float32(usual), (NODES, 1)), np.arange(1, NODES)
    features[-odd_ones:] = odd
    return graph_data(leaves, 0 * leaves, features)


class Construction(NamedTuple):
    model: Sage
    twins: tuple
    refusal: type
    reason: str
    cotangent: list | None = None
    """With one it is the gradients that differ, and otherwise the embeddings."""


def theorem_5(weight, odd, cotangent=None):
    twins = star(0, 0), star(0, odd)
    return Construction(one_layer(weight, "tanh"), twins, BudgetExceeded, "smallest epsilon", cotangent)


def impossible(theorem, model, twins, cotangent=None):
    return Construction(model, twins, NotApproximable, f"Theorem {theorem}", cotangent)


UNIT, KINK = one_layer(np.eye(2), "relu", normalize="after"), one_layer([-1, 1], "relu")
KINK_TWINS = star([1, 1], [1, 2]), star([1, 1], [1, 0])
POOL, POOL_TWINS = one_layer(1, "sigmoid", "pool"), (star(0, 0), star(0, 1))
GCN, GCN_TWINS = one_layer(1, "sigmoid", "symmetric"), (star(0, 0), star(0, 1, math.isqrt(2 * NODES)))
CONSTRUCTIONS = {
    "5, a large feature": theorem_5(1, NODES),
    "5, a large weight": theorem_5(NODES, 1),
    "5, gradients": theorem_5(1, NODES, [1]),
    "6": impossible(6, UNIT, (star([0, 0], [1, 0]), star([0, 0], [0, 1]))),
    # The paper's pair puts ReLU at zero, where torch takes the slope to be 0. This one is clear of the kink.
    "6, gradients": impossible(6, UNIT, (star([0, 0], [1, 0.1]), star([0, 0], [0.1, 1])), [0, 1]),
    "7": impossible(7, KINK, KINK_TWINS, [1]),
    "7, mean": impossible(7, one_layer([-1, 1], "relu", "mean"), KINK_TWINS, [1]),
    "8": impossible(8, POOL, POOL_TWINS),
    "8, gradients": impossible(8, POOL, POOL_TWINS, [1]),
    "9": impossible(9, GCN, GCN_TWINS),
    "9, gradients": impossible(9, GCN, GCN_TWINS, [1]),
}


def truth(case, data):
    if case.cotangent:
        return full_gradient(case.model, data, 0, case.cotangent)
    return full_forward(case.model, data)[0]


def answer(case, graph, ask, seed=0):
    """The value and its bound."""
    if case.cotangent:
        found = gradient(graph, case.model, "0", case.cotangent, ask, seed)
        return flat(found), found.error_bound
    found = Estimator(graph, Network(case.model)).embed(["0"], ask, seed)[0]
    return found.value, found.error_bound


@pytest.mark.parametrize("threshold", [None, 32])
@pytest.mark.parametrize("name", CONSTRUCTIONS)
def test_the_twins_are_told_apart(publish, name, threshold):
    case = CONSTRUCTIONS[name]
    truths = [truth(case, data) for data in case.twins]
    epsilon = np.linalg.norm(truths[0] - truths[1]) / 3  # so no one value will do for both
    assert epsilon > 0.05
    for data, expected in zip(case.twins, truths, strict=True):
        graph = publish(data, mean_threshold=threshold)
        for seed in SEEDS:
            value, bound = answer(case, graph, Ask(epsilon), seed)
            rounding = ROUNDING * max(1, np.linalg.norm(expected))
            assert np.linalg.norm(value - expected) - rounding <= bound <= epsilon


@pytest.mark.parametrize("name", CONSTRUCTIONS)
def test_few_queries_get_a_refusal_with_its_reason(publish, name):
    case = CONSTRUCTIONS[name]
    with pytest.raises(case.refusal, match=case.reason):
        answer(case, publish(case.twins[1], mean_threshold=None), Ask(0.05, max_queries=FEW))


@pytest.mark.parametrize("name", ["5, a large feature", "5, a large weight", "6"])
def test_best_effort_misses_the_odd_node_and_its_bound_says_so(publish, name):
    case, ask = CONSTRUCTIONS[name], Ask(0.05, max_queries=FEW, best_effort=True)
    graph, expected = publish(case.twins[1], mean_threshold=None), truth(case, case.twins[1])
    values, bounds = zip(*(answer(case, graph, ask, seed) for seed in SEEDS), strict=True)
    errors = np.linalg.norm(np.array(values) - expected, axis=1)
    assert np.median(errors) > 0.5 and (errors <= bounds).all()


def test_theorem_7_leaves_the_embedding_its_bound(publish):
    for data in KINK_TWINS:
        estimator = Estimator(publish(data, mean_threshold=None), Network(KINK))
        found = estimator.embed(["0"], Ask(0.1, max_queries=FEW))[0]
        assert not found.exact and abs(found.value - full_forward(KINK, data)[0]) <= found.error_bound <= 0.1


@pytest.mark.parametrize("tolerance", [0, 0.01])
@pytest.mark.parametrize("name", [name for name, case in CONSTRUCTIONS.items() if not case.cotangent] + ["7"])
def test_an_index_follows_one_twin_as_it_turns_into_the_other(tmp_path, name, tolerance):
    """The theorems forbid sampling, and say nothing against keeping state."""
    case = CONSTRUCTIONS[name]
    first, second = (data.features for data in case.twins)
    with indexes.embedded(tmp_path) as store:
        store.publish("g", case.twins[0])
        store.set_radius_limit("g", None)
        indexes.build(store, "g", case.model, tolerance)
        odd = np.flatnonzero((first != second).any(axis=1))
        for data in (*case.twins, case.twins[0]):
            store.apply("g", Changes([(str(node), data.features[node]) for node in odd]))
            found = indexes.estimator(store, "g", case.model).embed(["0"], Ask(0.05, max_queries=1))[0]
            assert (
                np.linalg.norm(found.value - full_forward(case.model, data)[0])
                <= found.error_bound + ROUNDING
            )
