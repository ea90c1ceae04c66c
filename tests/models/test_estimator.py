from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.steps.kinds import ACTIVATIONS
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, NotApproximable, UnknownNode
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.streams import substreams
from constgnn_storage.sampling.meter import Queries
from support.graphs import ACTIVATE, full_forward, graph_data, mixed_graph
from support.sage import Layer, Sage, random_sage

EVERY = [str(node) for node in range(400)]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
SOME = ["0", "1", "7", "60", "900", "4999"]


@pytest.fixture
def on_hubs(publish):
    def build(depth=2, threshold=32, **options):
        graph = publish(hub_graph(5000, 50_000, 8), mean_threshold=threshold)
        return Estimator(graph, Network(random_sage([8] * (depth + 1)), **options))

    return build


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("directed", "threshold"), [(False, 32), (True, None)])
def test_exact_answers_equal_the_full_forward(publish, device, aggregator, activation, directed, threshold):
    data = mixed_graph(directed)
    graph = publish(data, mean_threshold=threshold)
    for widths in ([5, 3], [5, 7, 3], [5, 4, 6, 2], [5, 3, 3, 3, 3]):
        model = random_sage(widths, activation, aggregator)
        estimator, expected = Estimator(graph, Network(model, device)), full_forward(model, data)
        answers = estimator.embed(EVERY, Ask(0))
        assert answers.exact.all() and not answers.bounds.any() and answers.budgets[0] is None
        np.testing.assert_allclose(answers.values, expected, atol=1e-5)
        for node in (0, 17, 399):
            np.testing.assert_allclose(
                estimator.embed([str(node)], Ask(0))[0].value, expected[node], atol=1e-5
            )


@pytest.mark.parametrize(("epsilon", "last_check"), [(1.0, 0), (2.0, 1)])
def test_a_sampled_answer_is_the_sampled_network_of_the_proof(on_hubs, epsilon, last_check):
    estimator, ask, seed = on_hubs(3, None), Ask(epsilon), 5
    graph, plan, layers = (
        estimator.graph,
        estimator.sampler.plan(epsilon, 0.05),
        estimator.network.model.plain,
    )
    counts = dict.fromkeys(["degree", "neighbor"], 0)

    @cache
    def hidden(level, vertex):
        vertices = np.array([vertex])
        if level == 0:
            return graph.feature(vertices)[0]
        limit = [*plan.slots[:2], plan.checks[last_check].draws][level - 1]
        limit = plan.second_last.own_draws if (level, vertex) == (2, 0) else limit
        key = substreams(np.array([seed], np.uint64), np.array([0]), level)
        _, drawn = graph.draw(Reads(vertices, graph.degree(vertices), np.array([limit]), key))
        counts["degree"] += 1
        counts["neighbor"] += len(drawn)
        mean, layer = np.mean([hidden(level - 1, other) for other in drawn], axis=0), layers[level - 1]
        return ACTIVATE[layer.activation](
            layer.root @ hidden(level - 1, vertex) + layer.neighbor @ mean + layer.bias
        )

    answer = estimator.embed(["0"], ask, seed)[0]
    np.testing.assert_allclose(answer.value, hidden(3, 0), atol=1e-5)
    assert answer.queries[:2] == tuple(counts.values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("depth", "threshold"), [(1, None), (2, 32), (2, None), (3, 32)])
def test_an_answer_is_the_same_alone_in_a_batch_and_on_threads(on_hubs, device, depth, threshold):
    ask, alone = Ask(0.25), on_hubs(depth, threshold)
    with ThreadPoolExecutor(2) as pool:
        together = on_hubs(depth, threshold, device=device, pool=pool)
        together.graph.block_bytes = 1
        batch = together.embed(SOME + SOME, ask)
    assert not batch.exact[0]
    for answer in batch:
        single = alone.embed([answer.node], ask)[0]
        np.testing.assert_allclose(answer.value, single.value, atol=1e-5)
        assert answer.error_bound == pytest.approx(single.error_bound, rel=1e-4)
        assert answer[3:] == single[3:]
        assert answer.queries.total <= answer.query_budget


def test_seeds_drive_the_draws(on_hubs):
    own, same, other = on_hubs().embed(["0"] * 3, Ask(0.3), [1, 1, 2**64 - 1])
    assert (own.value == same.value).all() and (own.value != other.value).any()
    default = (estimator := on_hubs()).embed(["0"], Ask(0.3))[0]
    assert default.seed == estimator.graph.info.default_seed
    np.testing.assert_allclose(
        estimator.embed(["0"], Ask(0.3), default.seed)[0].value, default.value, atol=1e-6
    )


def test_counts_on_a_path(publish):
    graph = publish(graph_data([0, 1], [1, 2], np.eye(3)))
    answer = Estimator(graph, Network(random_sage([3, 2, 2]))).embed(["0"], Ask(0))[0]
    assert answer.queries == Queries(degree=3, neighbor=1 + 1 + 2, feature=2 + 3)


def test_an_epsilon_lost_in_rounding_asks_for_the_exact_answer(on_hubs):
    answer = on_hubs().embed(["0"], Ask(1e-7))[0]
    assert answer.exact and answer.query_budget is None


@pytest.mark.parametrize(("aggregator", "activation"), [("gcn", "none"), ("mean", "tanh"), ("mean", "none")])
def test_an_epsilon_lost_to_cancelling_features_is_refused(publish, aggregator, activation):
    graph = publish(graph_data(range(1, 100), [0] * 99, 1e7 + np.arange(100)[:, None] % 2))
    layer = Layer(np.float32([[0]]), np.float32([[0.7]]), np.float32([-0.7e7]), activation)
    with pytest.raises(NotApproximable, match="large numbers cancel"):
        Estimator(graph, Network(Sage((layer,), aggregator))).embed(["0"], Ask(0.1))[0]


def test_one_failure_leaves_the_rest_of_the_batch_alone(on_hubs):
    estimator, ask = on_hubs(), Ask(0, max_queries=2000)
    answers = estimator.embed(["0", "nobody", *SOME[1:]], ask)
    assert isinstance(answers.errors[0], BudgetExceeded) and isinstance(answers.errors[1], UnknownNode)
    assert answers.counts.sum(axis=1).max() <= 2000 and np.isnan(answers.values[:2]).all()
    for index in (-2, -1):
        np.testing.assert_allclose(
            answers[index].value, estimator.embed([SOME[index]], ask).values[0], atol=1e-6
        )
    assert len(estimator.embed([])) == 0


@pytest.mark.parametrize("threshold", [32, None])
def test_max_queries_limits_what_is_spent_and_not_the_budget(on_hubs, threshold):
    estimator = on_hubs(2, threshold)
    answer = estimator.embed(["0"], Ask(0.2))[0]
    spent = answer.queries.total
    assert spent < answer.query_budget
    assert estimator.embed(["0"], Ask(0.2, max_queries=spent))[0].queries == answer.queries
    with pytest.raises(BudgetExceeded, match="smallest epsilon") as refusal:
        estimator.embed(["0"], Ask(0.2, max_queries=spent - 1))[0]
    fitting = estimator.embed(["0"], Ask(refusal.value.smallest_epsilon, max_queries=spent - 1))[0]
    assert fitting.query_budget < spent


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_best_effort_gives_a_larger_bound_only_where_it_must(on_hubs, epsilon):
    estimator = on_hubs()
    hub, leaf = estimator.embed(["0", "4999"], Ask(epsilon, max_queries=20_000, best_effort=True))
    assert leaf.exact and hub.error_bound > epsilon and hub.queries.total <= hub.query_budget <= 20_000
    assert np.linalg.norm(hub.value - estimator.embed(["0"], Ask(0))[0].value) <= hub.error_bound
    with pytest.raises(BudgetExceeded, match="no epsilon"):
        estimator.embed(["0"], Ask(epsilon, max_queries=3, best_effort=True))[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"epsilon": -1},
        {"epsilon": np.nan},
        {"epsilon": np.inf},
        {"delta": 0},
        {"delta": 1},
        {"delta": np.nan},
    ],
)
def test_a_bad_ask_is_refused_by_name(fields):
    with pytest.raises(InvalidRequest, match=next(iter(fields))):
        Ask(**fields)


def test_a_model_that_does_not_suit_the_graph_is_refused(publish):
    with pytest.raises(InvalidRequest, match=r"takes 6 features.* has 5"):
        Estimator(publish(mixed_graph()), Network(random_sage([6, 2])))
    with pytest.raises(InvalidRequest, match="overflow"):
        Estimator(publish(graph_data([0], [1], [[3e38], [-3e38]])), Network(random_sage([1, 2])))
