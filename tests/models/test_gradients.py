"""Exact gradients, their cost, and what is refused. The sampled ones are in test_gradient_promise.py."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.gradients import gradient, tape
from constgnn_models.model.steps.kinds import AGGREGATORS
from constgnn_models.model.steps.linear import Linear
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, NotApproximable, UnknownNode
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.memory import MemoryGraph
from support.autograd import flat, full_gradient
from support.graphs import graph_data, mixed_graph
from support.sage import Sage, random_sage

COTANGENT = [0.5, -1, 2]


def model_of(aggregator, activations, normalize="none", project=False):
    random, widths = np.random.default_rng(1), [5, *[6] * (len(activations) - 1), 3]
    drawn = random_sage(widths, aggregator="mean" if aggregator == "pool" else aggregator).plain
    layers = []
    for layer, activation, width in zip(drawn, activations, widths, strict=False):
        projection = Linear(*(random.normal(size=shape).astype("f") for shape in ((width, width), width)))
        projection = projection if project else None
        layers.append(replace(layer, activation=activation, normalize=normalize, projection=projection))
    return Sage(tuple(layers), aggregator)


MODELS = {
    f"{aggregator} {' '.join(activations)} {normalize}": model_of(aggregator, activations, normalize)
    for aggregator in AGGREGATORS
    for activations, normalize in [
        (["sigmoid"], "none"),
        (["tanh", "sigmoid", "none"], "none"),
        (["relu", "none"], "none"),
        (["relu", "tanh"], "before"),
        (["tanh", "sigmoid"], "after"),
    ]
} | {"projected pool": model_of("pool", ["relu", "tanh"], project=True)}
SMOOTH = model_of("mean", ["tanh", "none"])


class Counting(MemoryGraph):
    """Counts what the oracles are really asked."""

    draw, asked = Graph.draw, None

    def __getattribute__(self, name):
        oracle = super().__getattribute__(name)
        if name not in ("degree", "neighbor", "feature", "adjacency"):
            return oracle
        return lambda first, *rest: (self.asked.update({name: len(first)}), oracle(first, *rest))[1]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tape, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(tape, "_KEPT_BYTES", 16 * 5 * 70)


@pytest.mark.parametrize("directed, threshold", [(False, 32), (True, None)])
def test_epsilon_zero_is_autograd_on_the_full_graph(publish, directed, threshold):
    data = mixed_graph(directed)
    graph = publish(data, mean_threshold=threshold)
    for name, model in MODELS.items():
        for node in (0, 3, 77, 399):  # a hub, a self-loop, an ordinary node, an isolated one
            answer = gradient(graph, model, str(node), COTANGENT, Ask(0))
            expected = full_gradient(model, data, node, COTANGENT)
            np.testing.assert_allclose(flat(answer), expected, atol=2e-5, err_msg=f"{name} at {node}")
            assert (answer.exact, answer.error_bound, answer.query_budget) == (True, 0, None)


@pytest.mark.parametrize("name", [name for name in MODELS if "relu none" in name or "projected" in name])
def test_inputs_that_are_not_kept_are_read_again_and_counted(small_blocks, name):
    data = mixed_graph()
    graph = Counting("counted", data)
    graph.asked = Counter()
    answer = gradient(graph, MODELS[name], "0", COTANGENT)
    np.testing.assert_allclose(flat(answer), full_gradient(MODELS[name], data, 0, COTANGENT), atol=2e-5)
    assert Counter(answer.queries._asdict()) == graph.asked


def test_memory_does_not_follow_the_features_reached(publish, monkeypatch):
    monkeypatch.setattr(tape, "_KEPT_BYTES", 0)
    monkeypatch.setattr(tape, "_BLOCK_BYTES", 1 << 18)
    data, model = hub_graph(8000, 80_000, 512), random_sage([512, 4, 3], "tanh")
    graph = publish(data)
    gradient(graph, model, "7000", COTANGENT, Ask(0))
    tracemalloc.start()
    answer = gradient(graph, model, "0", COTANGENT, Ask(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.queries.degree > 3000 and peak < answer.queries.degree * 512 * 4 / 3


@pytest.mark.parametrize(
    "name, reason",
    [
        ("mean relu none none", "Theorem 7"),
        ("gcn relu tanh before", "normalisation in constant time .Sato et al., Theorem 6"),
        ("mean tanh sigmoid after", "no constant-time bound is known"),
        ("pool sigmoid none", "Theorem 8"),
        ("symmetric sigmoid none", "Theorem 9"),
    ],
)
def test_a_model_with_no_bound_is_exact_or_refused(name, reason):
    graph = MemoryGraph("mixed", mixed_graph())
    answer = gradient(graph, MODELS[name], "0", COTANGENT, Ask(1000))
    assert answer.exact and answer.query_budget is None
    assert gradient(graph, MODELS[name], "0", COTANGENT, Ask(1000, max_queries=answer.queries.total)).exact
    with pytest.raises(NotApproximable, match=reason):
        gradient(graph, MODELS[name], "0", COTANGENT, Ask(1000, max_queries=answer.queries.total - 1))


def test_a_refusal_comes_before_the_work_and_names_an_epsilon_that_fits():
    graph = Counting("counted", mixed_graph())
    graph.asked = Counter()
    with pytest.raises(BudgetExceeded, match="smallest epsilon") as refusal:
        gradient(graph, SMOOTH, "0", COTANGENT, Ask(0, max_queries=2000))
    assert graph.asked.total() <= 2000 and not graph.asked["feature"]
    answer = gradient(graph, SMOOTH, "0", COTANGENT, Ask(refusal.value.smallest_epsilon, max_queries=2000))
    assert answer.queries.total <= answer.query_budget <= 2000


def test_a_seed_gives_the_same_gradient_on_any_store(publish):
    data, ask = mixed_graph(nodes=3000), Ask(30)
    stored, held = publish(data, mean_threshold=None, seed=9), MemoryGraph("held", data)
    first = gradient(stored, SMOOTH, "0", COTANGENT, ask)
    second = gradient(held, SMOOTH, "0", COTANGENT, ask, first.seed)
    assert not first.exact and first.queries == second.queries
    np.testing.assert_allclose(flat(first), flat(second), atol=1e-5)
    assert not np.allclose(flat(first), flat(gradient(held, SMOOTH, "0", COTANGENT, ask, 10)), atol=1e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_torch_mode_and_tensors_do_not_matter(mode):
    graph, cotangent = MemoryGraph("mixed", mixed_graph()), torch.tensor(COTANGENT, requires_grad=True)
    with mode():
        answer = gradient(graph, SMOOTH, "5", cotangent)
    np.testing.assert_array_equal(flat(answer), flat(gradient(graph, SMOOTH, "5", COTANGENT)))


def test_numpy_numbers_stand_for_plain_ones():
    graph, numbers = MemoryGraph("mixed", mixed_graph(nodes=3000)), (np.float32(32), np.float32(0.25))
    answer = gradient(graph, SMOOTH, np.int64(0), COTANGENT, Ask(*numbers), np.uint64(3))
    plain = gradient(graph, SMOOTH, "0", COTANGENT, Ask(32, 0.25), 3)
    assert (answer.node, answer.error_bound, answer.exact) == ("0", plain.error_bound, False)


def test_extreme_requests_are_answered():
    graph = MemoryGraph("mixed", mixed_graph())
    nothing = gradient(graph, SMOOTH, "0", [0, 0, 0])
    assert not flat(nothing).any() and nothing.error_bound == 0
    assert all(gradient(graph, SMOOTH, "0", COTANGENT, Ask(tiny)).exact for tiny in (5e-324, 1e-20))
    assert np.isfinite(gradient(graph, SMOOTH, "0", COTANGENT, Ask(1e300, 1e-300)).error_bound)


@pytest.mark.parametrize(("spread", "offset", "epsilon"), [(1, 1e6, 1), (1e-3, 50, 1e-6)])
def test_rounding_never_hides_behind_a_bound(spread, offset, epsilon):
    data = mixed_graph(nodes=3000)
    data.features[:] = spread * data.features + offset
    graph, model = MemoryGraph("far", data), MODELS["gcn sigmoid none"]
    with pytest.raises(InvalidRequest, match="centre them"):
        gradient(graph, model, "0", COTANGENT, Ask(epsilon))
    assert gradient(graph, model, "0", COTANGENT, Ask(0)).exact


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"node": "nobody"}, UnknownNode, "no node 'nobody'"),
        ({"cotangent": [1, 2]}, InvalidRequest, "an embedding has 3"),
        ({"cotangent": [1, 2, np.nan]}, InvalidRequest, "NaN"),
        ({"cotangent": "abc"}, InvalidRequest, "must be 3 numbers"),
        ({"cotangent": [3e38] * 3}, InvalidRequest, "too large for float32"),
        ({"model": "default"}, InvalidRequest, "GraphSAGE or GCN model, not str"),
        ({"seed": -1}, InvalidRequest, "seed"),
        ({"seed": 0.5}, InvalidRequest, "seed"),
        ({"ask": Ask(best_effort=True)}, InvalidRequest, "no best_effort"),
        (
            {"graph": MemoryGraph("thin", graph_data([0], [1], [[1], [2]]))},
            InvalidRequest,
            "takes 5 features",
        ),
    ],
)
def test_bad_requests_name_their_cause(changes, error, message):
    request = {"graph": MemoryGraph("mixed", mixed_graph()), "node": "9", "cotangent": COTANGENT}
    with pytest.raises(error, match=message):
        gradient(**request | {"model": SMOOTH} | changes)
