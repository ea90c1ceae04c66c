"""What follows from a bound on the embedding: unit vectors, probabilities and labels."""

import numpy as np
import pytest
from scipy.special import softmax

from constgnn_models.answers import Ask
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.normalize import unit_error
from constgnn_models.network import Network
from constgnn_storage.errors import NotApproximable
from support.graphs import full_forward, graph_data, unit
from support.sage import Layer, Sage

DELTA, TRIALS, EYE = 0.05, 200, np.eye(2, dtype=np.float32)


def sideways_star(length, degree=400_000):
    """The neighbours' mean is (length, 0), and all their scatter turns it."""
    features = np.column_stack([np.full(degree + 1, length), np.resize([1, -1], degree + 1)])
    return graph_data(np.arange(1, degree + 1), np.zeros(degree), features, True)


def normalising(activation="none", normalize="after"):
    return Sage((Layer(0 * EYE, EYE, np.zeros(2, np.float32), activation, normalize),), "mean")


def test_the_unit_error_is_attained_and_never_passed():
    angles = np.linspace(0, 2 * np.pi, 20_000)
    for error in (0.01, 0.5, 2.9, 3.1):
        truths = unit(np.column_stack([3 + error * np.cos(angles), error * np.sin(angles)]))
        worst, bound = np.linalg.norm(truths - [1, 0], axis=1).max(), unit_error(np.array([error]), 3.0)[0]
        assert 0.999 * bound <= worst <= bound + 1e-12


@pytest.mark.parametrize(
    ("activation", "normalize"),
    [("none", "after"), ("relu", "after"), ("relu", "before"), ("sigmoid", "before")],
)
def test_a_normalised_last_layer_keeps_its_bound(publish, activation, normalize):
    data, model = sideways_star(0.3, 100_000), normalising(activation, normalize)
    estimator = Estimator(publish(data, mean_threshold=None), Network(model))
    ask = Ask(0.05 if activation == "sigmoid" else 0.2, DELTA)
    answers = estimator.embed(["0"] * TRIALS, ask, range(TRIALS))
    errors = np.linalg.norm(answers.values - full_forward(model, data)[0], axis=1)
    assert not answers.exact.any() and answers.bounds.max() <= ask.epsilon and set(answers.budgets) == {None}
    assert (errors > answers.bounds).mean() <= DELTA < (errors > answers.bounds / 10).mean()
    alone = estimator.embed(["0"], ask, 7)[0]
    assert (alone.error_bound, alone.queries) == (pytest.approx(answers[7].error_bound), answers[7].queries)


def test_a_short_vector_costs_more_and_is_then_refused(publish):
    def answer(length, ask):
        return Estimator(publish(sideways_star(length), mean_threshold=None), Network(normalising())).embed(
            ["0"], ask
        )[0]

    long, short = (answer(length, Ask(0.2)) for length in (1, 0.2))
    assert not short.exact and short.queries.total > 4 * long.queries.total
    with pytest.raises(NotApproximable, match="Theorem 6"):
        answer(0, Ask(0.2, max_queries=100_000))
    assert answer(0, Ask(0.2, max_queries=100_000, best_effort=True)).error_bound == 2
    zero = answer(0, Ask(0.2))
    assert zero.exact and zero.error_bound == 0 and not zero.value.any()


def star(features):
    features = np.float32(features)
    return graph_data(np.arange(1, len(features)), np.zeros(len(features) - 1), features, True)


def certified(estimator, answers):
    return (
        Head.of(estimator.network.model)
        .classify(answers.values, answers.bounds, estimator.rounding(answers))
        .certified
    )


ULP = 2.0**-23
CANCELLING = {
    "short": [[1, 0], [1, ULP / 8], [1, ULP / 8], [1 + ULP, ULP / 8]],
    "far": np.vstack([[1e6, 1e6], 1e6 + np.random.default_rng(0).normal(size=(1000, 2))]),
}


@pytest.mark.parametrize("case", CANCELLING)
def test_a_direction_that_float32_would_lose_is_worked_out_in_float64(publish, case):
    model = Sage((Layer(-EYE, EYE, np.zeros(2, np.float32), "none", "before"),), classes=("a", "b"))
    estimator = Estimator(publish(star(CANCELLING[case])), Network(model))
    for epsilon in (0.02, 0):
        answer = estimator.embed(["0"], Ask(epsilon))[0]
        assert answer.exact
        np.testing.assert_allclose(answer.value, full_forward(model, star(CANCELLING[case]))[0], atol=1e-6)


def test_a_hidden_vector_that_nearly_cancels_gets_its_true_label(publish):
    """In float32 the mean of the first coordinates is 1, which turns (ULP / 3, ULP / 8) to (0, ULP / 8)."""
    zero = np.zeros(2, np.float32)
    layers = Layer(-EYE, EYE, zero, "none", "before"), Layer(EYE, 0 * EYE, zero, "none")
    estimator = Estimator(publish(star(CANCELLING["short"])), Network(Sage(layers, classes=("a", "b"))))
    answers = estimator.embed(["0"], Ask(0))
    assert answers.values[0].argmax() == 0
    assert certified(estimator, answers)[0]


def test_a_clear_direction_is_certified(publish):
    model = Sage(normalising().plain, classes=("a", "b"))
    estimator = Estimator(publish(star([[0, 0], [1, 0.5], [1, 1]])), Network(model))
    assert certified(estimator, estimator.embed(["0"], Ask(0.02)))[0]


@pytest.mark.parametrize(("aggregator", "nodes", "width"), [("mean", 3, 4096), ("symmetric", 100_001, 2)])
def test_the_estimate_of_rounding_covers_long_sums(publish, aggregator, nodes, width):
    weight, data = np.full((2, width), 0.1, np.float32), star(np.full((nodes, width), 0.1))
    mean = aggregator == "mean"
    model = Sage((Layer(weight * mean, weight, np.zeros(2, np.float32), "none"),), aggregator)
    estimator = Estimator(publish(data), Network(model))
    truth = weight.astype(float) @ data.features[0] * (2 if mean else (nodes - 1) / nodes**0.5 + 1 / nodes)
    answers = estimator.embed(["0"], Ask(0))
    assert np.linalg.norm(answers.values[0] - truth) <= estimator.rounding(answers)[0] < 1e-4 * truth[0]


def test_the_bound_on_probabilities_is_attained_and_never_passed():
    random = np.random.default_rng(0)
    for classes in (2, 5):
        weight = random.normal(size=(classes, 2)).astype(np.float32)
        linear = Linear(weight, np.zeros(classes, np.float32))
        head = Head(Sage(normalising().plain, "mean", linear, tuple("abcde"[:classes])))
        values = random.normal(0, 0.1, (20_000, 2)).astype(np.float32)
        moved = (values + 0.05 * unit(random.normal(size=values.shape))) @ weight.T
        found = head.classify(values, np.full(len(values), 0.05), 0)
        ratios = np.abs(softmax(moved, axis=1) - found.probabilities).max(axis=1) / found.bounds
        assert (0.99 if classes == 2 else 0.2) < ratios.max() <= 1
        flipped = moved.argmax(axis=1) != found.top
        assert flipped.any() and found.certified.any() and not (flipped & found.certified).any()


def test_several_labels_are_certified_only_if_no_logit_can_change_its_sign():
    head = Head.of(
        Sage(
            normalising().plain,
            "mean",
            Linear(np.float32([[3, 4], [0, 1]]), np.float32([0, -1])),
            ("a", "b"),
            multilabel=True,
        )
    )
    values = np.float32([[1, 0]] * 2)  # logits 3 and -1, which are 0.6 and 1 away from zero
    found = head.classify(values, np.array([0.59, 0.61]), np.zeros(2))
    assert found.certified.tolist() == [True, False] and found.bounds[0] == pytest.approx(5 * 0.59 / 4)
