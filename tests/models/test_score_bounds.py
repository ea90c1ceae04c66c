"""The bounds on scores and thresholds, against embeddings moved as far as their radii allow."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from constgnn_models.answers.classes import Head
from constgnn_models.answers.scores import Vectors, contenders, cosine, dot, undecided
from constgnn_models.model.decoder import Decoder
from constgnn_models.model.steps.activations import Sigmoid
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.products import Dot
from constgnn_models.model.steps.step import Bounded
from support.graphs import unit
from support.sage import random_sage

ANGLES = np.linspace(0, 2 * np.pi, 90, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


@pytest.mark.parametrize(("similarity", "prepare"), [(dot, np.asarray), (cosine, unit)])
@pytest.mark.parametrize("radius", [0.001, 0.2, 3])
def test_no_pair_of_moves_passes_the_bound_and_some_nearly_reach_it(similarity, prepare, radius):
    random = np.random.default_rng(0)
    rows, radii = random.normal(size=(60, 2)).astype(np.float32), radius * random.random(60)
    rows[1], rows[2], rows[3] = 2 * rows[0], -rows[0], 0
    vectors = Vectors.of(rows, radii)
    scores, bounds = similarity(vectors.take([0]), vectors)
    moved = [prepare(row + size * CIRCLE) for row, size in zip(rows, radii, strict=True)]
    worst = np.array(
        [np.abs(each @ moved[0].T - score).max() for each, score in zip(moved, scores, strict=True)]
    )
    assert (worst <= bounds).all() and (worst / bounds).max() > 0.9


def test_a_top_set_is_decided_only_where_the_intervals_part():
    scores, chosen = np.array([5.0, 4.9, 3.0, 1.0]), np.array([True, True, False, False])
    assert not undecided(scores, np.full(4, 0.9), chosen).any()
    assert undecided(scores, np.array([0.1, 1.0, 1.0, 0.1]), chosen).tolist() == [False, True, True, False]
    assert undecided(np.ones(4), np.zeros(4), chosen).all()
    assert contenders(scores, np.array([0.1, 1.0, 1.0, 0.1]), 2).tolist() == [True, True, True, False]


@pytest.mark.parametrize("kind", ["one logit", "softmax", "several labels"])
@pytest.mark.parametrize("threshold", [0.001, 0.3, 0.9])
def test_a_certified_side_holds_all_round_the_radius(kind, threshold):
    random = np.random.default_rng(1)
    weight, bias = random.normal(0, 3, (3, 2)).astype(np.float32), random.normal(size=3).astype(np.float32)
    if kind == "one logit":
        weight, bias = weight[:2] * np.float32([[0], [1]]), bias[:2] * np.float32([0, 1])
    model = replace(random_sage([2, 2]), head=Linear(weight, bias), classes=tuple("abc"[: len(bias)]))
    head = Head.of(model if kind != "several labels" else replace(model, multilabel=True))
    values, radii = random.normal(0, 2, (3000, 2)).astype(np.float32), random.random(3000)
    above, certified = head.against(1, threshold, values, radii)
    logits = (values[:, None] + radii[:, None, None] * CIRCLE) @ weight.T + bias
    sides = (expit(logits) if kind == "several labels" else softmax(logits, axis=2))[:, :, 1] > threshold
    settled = (sides == above[:, None]).all(axis=1)
    assert settled[certified].all() and 0.97 * settled.sum() < certified.sum() < 2900


def test_a_decoders_closing_sigmoid_is_charged_for_its_rounding():
    ends = np.random.default_rng(0).normal(0, 0.01, (2, 200, 4)).astype(np.float32)
    scores = Decoder("", "", ((Dot(), (0, 1)), (Sigmoid(), (2,)))).scores(*map(Bounded.exact, ends))
    truth = expit(ends.astype(float).prod(axis=0).sum(axis=1))
    assert (np.abs(scores.rows[:, 0] - truth) <= scores.errors.sum(axis=0)).all()


def test_a_bound_and_rounding_that_together_reach_zero_leave_any_direction_open():
    given = Bounded(np.array([[1, 0]], np.float32), np.array([[0.6], [0.6]]))
    assert Normalize().carry(given).sum() == pytest.approx(2)
