"""Each step's error rule, against the worst perturbation that gradient ascent finds in torch's own step.

The worst must stay within the rule, and pass half of it. So a rule that was shrunk by half would fail.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from constgnn_models.model.steps.activations import Elu, Identity, LeakyRelu, Relu, Sigmoid, Tanh
from constgnn_models.model.steps.aggregation import TALLY, Aggregation, Arcs, Around, States
from constgnn_models.model.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.model.steps.joins import Add, Concat, Largest
from constgnn_models.model.steps.kinds import STEPS
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_models.model.steps.linear import Linear, Scale
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.products import Dot, Product
from constgnn_models.model.steps.step import BOUND, Bounded

WIDTH, CASES, DEGREE = 6, 96, 3
RANDOM = np.random.default_rng(0)
MATRIX, VECTOR = np.float32(RANDOM.normal(size=(4, WIDTH))), np.float32(RANDOM.normal(size=WIDTH) * 2)
ONE, ZERO = np.ones(1, np.float32), np.zeros(WIDTH, np.float32)
LOCAL = [
    (
        Linear(MATRIX, VECTOR[:4]),
        lambda x: F.linear(x, torch.tensor(MATRIX).double(), torch.tensor(VECTOR[:4]).double()),
    ),
    (Scale(VECTOR, ZERO), lambda x: x * torch.tensor(VECTOR)),
    (Identity(), lambda x: x),
    (Relu(), F.relu),
    (Sigmoid(), F.sigmoid),
    (Tanh(), F.tanh),
    (LeakyRelu(ONE / 4), lambda x: F.leaky_relu(x, 0.25)),
    (LeakyRelu(VECTOR), lambda x: F.prelu(x, torch.tensor(VECTOR).double())),
    (Elu(3 * ONE), lambda x: F.elu(x, 3.0)),
    (Gelu(), F.gelu),
    (TanhGelu(), lambda x: F.gelu(x, approximate="tanh")),
    (Silu(), F.silu),
    (LayerNorm(ONE / 1024), lambda x: F.layer_norm(x, [WIDTH], eps=1 / 1024)),
    (Normalize(), F.normalize),
    (Add(), torch.add),
    (Largest(), torch.maximum),
    (Concat(), lambda *parts: torch.cat(parts, 1)),
    (Product(), torch.mul),
    (Dot(), lambda first, second: (first * second).sum(1, keepdim=True)),
]
AGGREGATES = {
    "mean": lambda own, *others: sum(others) / DEGREE,
    "gcn": lambda own, *others: (own + sum(others)) / (DEGREE + 1),
    "sum": lambda own, *others: sum(others),
    "symmetric": lambda own, *others: own / (DEGREE + 1) + sum(others) / (DEGREE + 1) ** 0.5,
    "added_loop": lambda own, *others: own / (DEGREE + 1) + sum(others) / (DEGREE + 1) ** 0.5,
    "light": lambda own, *others: sum(others) / DEGREE**0.5,
}
"""The neighbours' messages already hold their own scales."""


def inputs(count):
    """Rows from very short to long, with errors from tiny to larger than the rows."""
    random = np.random.default_rng(1)
    sizes, errors = 10 ** random.uniform(-3, 0.7, (2, CASES, 1))
    return [
        Bounded(
            np.float32(sizes * random.normal(size=(CASES, WIDTH))),
            np.stack([errors[:, 0] * random.uniform(0.5, 1, CASES), np.zeros(CASES)]),
        )
        for _ in range(count)
    ]


def worst_errors(function, given):
    torch.manual_seed(0)
    rows = [torch.tensor(each.rows).double() for each in given]
    radii = [torch.tensor(each.errors[BOUND, :, None]) for each in given]
    directions = [F.normalize(torch.randn_like(each)).requires_grad_() for each in rows]
    optimiser, worst = torch.optim.Adam(directions, 0.2, maximize=True), torch.zeros(CASES).double()
    for step in range(120):
        moved = (row + radius * way for row, radius, way in zip(rows, radii, directions, strict=True))
        errors = (function(*moved) - function(*rows)).norm(dim=1)
        worst = worst.maximum(errors.detach())
        optimiser.zero_grad()
        (errors / radii[0][:, 0]).sum().backward()
        optimiser.step()
        for way in directions:
            # Adam evens out the coordinates, so end along the gradient itself.
            if step >= 100 and way.grad is not None:
                way.data = F.normalize(way.grad, eps=1e-300)
            way.data /= way.data.norm(dim=1, keepdim=True).clamp(min=1)
    return worst.numpy()


def assert_sound_and_tight(function, given, found):
    expected = function(*(torch.tensor(each.rows).double() for each in given))
    np.testing.assert_allclose(found.rows, expected, atol=1e-5, rtol=1e-5)
    worst, rule = worst_errors(function, given), found.errors[BOUND]
    assert (worst <= rule * (1 + 1e-6)).all()
    assert (worst > 0.9 * rule).any() and not (worst <= rule / 2).all()


@pytest.mark.parametrize(("step", "function"), LOCAL, ids=[step.name for step, _ in LOCAL])
def test_a_local_steps_rule_holds_and_cannot_be_halved(step, function):
    given = inputs(2 if isinstance(step, Add | Concat | Product) else 1)
    if isinstance(step, Product):  # its worst case needs both factors to be largest in one place
        for each in given:
            each.rows[::2, 0] = 3 * np.abs(each.rows[::2]).max(axis=1)
    assert_sound_and_tight(function, given, step.apply(given))


@pytest.mark.parametrize("name", AGGREGATES)
def test_an_aggregations_rule_holds_and_cannot_be_halved(name):
    step, (own, *others) = STEPS[name](), (given := inputs(1 + DEGREE))
    states, nodes = States(np.zeros((CASES, TALLY + WIDTH)), 0, TALLY + WIDTH), np.arange(CASES)
    for rows, errors in others:
        facts, none = np.column_stack([*errors, np.linalg.norm(rows, axis=1)]), np.empty(0)
        rows = rows.copy()
        rows.flags.writeable = facts.flags.writeable = False
        step.add(states, Arcs(nodes, nodes, nodes[:0], none, none, none > 0, rows, 0, WIDTH, facts, 0), None)
    around = Around(np.full(CASES, DEGREE), np.zeros(CASES, np.int64))
    assert_sound_and_tight(AGGREGATES[name], given, step.finish(states, around, [own], np.float64))


def test_every_step_is_tested_here_or_is_given_only_exact_messages():
    untested = STEPS.keys() - {step.name for step, _ in LOCAL} - AGGREGATES.keys()
    assert untested == {"features", "learned", "one"} | {
        name for name, kind in STEPS.items() if issubclass(kind, Aggregation) and not kind.linear
    }
