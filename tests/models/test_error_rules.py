"""Each step's error rule, against the worst perturbation that gradient ascent finds in torch's own step.

The worst must stay within the rule, and pass half of it. So a rule that was shrunk by half would fail.
"""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from constgnn_models.index.programs import add_programmed
from constgnn_models.model.steps import functions
from constgnn_models.model.steps.activations import Elu, Identity, LeakyRelu, Relu, Sigmoid, Tanh
from constgnn_models.model.steps.aggregation import Arcs, Around, Edges, States
from constgnn_models.model.steps.attention import Attention, AttentionV2
from constgnn_models.model.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.model.steps.joins import Add, Columns, Concat, Largest, Where
from constgnn_models.model.steps.kinds import STEPS
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_models.model.steps.linear import Linear, Scale
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.products import Dot, Dots, Product
from constgnn_models.model.steps.program import SOURCE, TARGET, Program
from constgnn_models.model.steps.softmax import Blend, Softmax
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
    (Dots(np.array([3])), lambda first, second: (first * second).view(-1, 2, 3).sum(2)),
    (Columns(np.array([1, 4])), lambda x: x[:, 1:4]),
    (functions.Sin(), torch.sin),
    (functions.Softplus(), F.softplus),
    (functions.Finite(), lambda x: x),
    (functions.AtLeast(VECTOR / 4), lambda x: x.maximum(torch.tensor(VECTOR / 4).double())),
    (functions.Exp(), torch.exp),
    (functions.Power(2 * ONE), torch.square),
    (functions.Power(3 * ONE), lambda x: x**3),
]
POSITIVE = [
    (functions.Log(), torch.log),
    (functions.Power(-ONE), torch.reciprocal),
    (functions.Power(-ONE / 2), torch.rsqrt),
    (functions.Power(ONE / 2), torch.sqrt),
]
JUMPING = [
    (functions.Above(ONE / 2), lambda x: (x > 0.5).astype(float)),
    (functions.ZeroUpTo(ONE / 2), lambda x: x * (x > 0.5)),
    (functions.Floor(), np.floor),
    (functions.Truncate(), np.trunc),
]
AGGREGATES = {
    "mean": lambda own, *others: sum(others) / DEGREE,
    "gcn": lambda own, *others: (own + sum(others)) / (DEGREE + 1),
    "sum": lambda own, *others: sum(others),
    "symmetric": lambda own, *others: own / (DEGREE + 1) + sum(others) / (DEGREE + 1) ** 0.5,
    "added_loop": lambda own, *others: own / (DEGREE + 1) + sum(others) / (DEGREE + 1) ** 0.5,
    "light": lambda own, *others: sum(others) / DEGREE**0.5,
    "deviation": lambda own, *others: (torch.stack(others).var(0, correction=0) + 1e-300).sqrt(),
    "pool": lambda own, *others: torch.stack(others).amax(0),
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
        (errors / sum(radii)[:, 0]).sum().backward()
        optimiser.step()
        for way in directions:
            # Adam evens out the coordinates, so end along the gradient itself.
            if step >= 100 and way.grad is not None:
                way.data = F.normalize(way.grad, eps=1e-300)
            way.data /= way.data.norm(dim=1, keepdim=True).clamp(min=1)
    return worst.numpy()


def assert_sound_and_tight(function, given, found, reached=0.9):
    expected = function(*(torch.tensor(each.rows).double() for each in given))
    np.testing.assert_allclose(found.rows, expected, atol=1e-5, rtol=1e-5)
    worst, rule = worst_errors(function, given), found.errors[BOUND]
    assert (worst <= rule * (1 + 1e-6)).all()
    assert (worst > reached * rule).any() and not (worst <= rule / 2).all()


@pytest.mark.parametrize(("step", "function"), LOCAL, ids=[step.name for step, _ in LOCAL])
def test_a_local_steps_rule_holds_and_cannot_be_halved(step, function):
    given = inputs(2 if isinstance(step, Add | Concat | Product) else 1)
    if isinstance(step, Product):  # its worst case needs both factors to be largest in one place
        for each in given:
            each.rows[::2, 0] = 3 * np.abs(each.rows[::2]).max(axis=1)
    assert_sound_and_tight(function, given, step.apply(given))


def aggregate(step, own, others, query=None):
    """Each case is a node, which has a neighbour in each of `others`."""
    width, nodes, none = step.state_width(WIDTH), np.arange(CASES), np.empty(0)
    states = States(np.zeros((CASES, width)), 0, width)
    for rows, errors in others:
        facts, rows = np.column_stack([*errors, np.linalg.norm(rows, axis=1)]), rows.copy()
        rows.flags.writeable = facts.flags.writeable = False
        arcs = Arcs(nodes, nodes, nodes[:0], none, none, none > 0, rows, 0, WIDTH, facts, 0)
        if step.program:
            add_programmed(
                step,
                states,
                arcs,
                query or Bounded.exact(rows[:, :0]),
                *[np.empty((len(arcs.targets), 0))] * 2,
            )
        else:
            step.add(states, arcs, query and query.widened().rows)
    around = Around(np.full(CASES, DEGREE), np.zeros(CASES, np.int64))
    return step.finish(states, around, [each.widened() for each in (own, query) if each], np.float64)


@pytest.mark.parametrize("name", AGGREGATES)
def test_an_aggregations_rule_holds_and_cannot_be_halved(name):
    own, *others = given = inputs(1 + DEGREE)
    if name == "pool":  # its worst case needs each neighbour to be the largest somewhere
        for place, each in enumerate(others):
            each.rows[::2, place] += 20
    assert_sound_and_tight(AGGREGATES[name], given, aggregate(STEPS[name](), own, others))


@pytest.mark.parametrize(("heads", "leak", "loops"), [(1, 0.2, 0), (1, -2.0, 1), (2, 0.2, 1)])
@pytest.mark.parametrize("kind", [Attention, AttentionV2])
def test_attentions_rule_holds_and_cannot_be_halved(kind, heads, leak, loops):
    vectors = torch.tensor(VECTOR).double().view(heads, -1) / 4

    def attend(query, own, *others):
        messages = torch.stack([own] * loops + list(others)).unflatten(2, (heads, -1))
        if kind is Attention:
            scores = F.leaky_relu((messages * vectors).sum(3) + query, leak)
        else:
            scores = (F.leaky_relu(messages + query.unflatten(1, (heads, -1)), leak) * vectors).sum(3)
        return (scores.softmax(0)[..., None] * messages).sum(0).flatten(1)

    query, own, *others = inputs(2 + DEGREE)
    query = Bounded(query.rows[:, : heads if kind is Attention else WIDTH], query.errors.copy())
    for each in own, *others:  # in a third of the cases only the query is off, and in a third all but it
        each.errors[:, ::3] = 0
    query.errors[:, 1::3] = 0
    found = aggregate(kind(vectors.numpy(), leak * ONE, loops * ONE), own, others, query)
    # Each head is charged for the whole of a message's error.
    assert_sound_and_tight(attend, [query, own, *others], found, 0.9 / heads**0.5)


@pytest.mark.parametrize(("step", "function"), POSITIVE, ids=[step.name for step, _ in POSITIVE])
def test_the_rule_of_a_function_of_positive_numbers_holds(step, function):
    ((rows, errors),) = inputs(1)
    given = Bounded(np.abs(rows.astype(float)) + 1.01 * errors[BOUND, :, None], errors)
    assert_sound_and_tight(function, [given], step.apply([given]))


def test_the_rule_of_a_softmax_holds():
    given = inputs(1)
    given[0].rows[::2, :2] += 9  # its worst case has two equal shares
    assert_sound_and_tight(lambda x: x.softmax(1), given, functions.Shares().apply(given))


@pytest.mark.parametrize(("step", "function"), JUMPING, ids=[step.name for step, _ in JUMPING])
def test_a_jumps_rule_holds_for_each_set_of_coordinates_that_can_cross(step, function):
    """A gradient does not see a jump, so each set is pushed just past its thresholds, and then further."""
    ((rows, errors),) = inputs(1)
    rows, radii, worst = rows.astype(float) % 1.5, errors[BOUND], np.zeros(CASES)
    found = step.apply([Bounded(rows, errors)])
    assert (found.rows == function(rows)).all()
    ways = (np.rint(rows) if isinstance(step, functions.Floor) else 0.5) - rows
    for chosen in itertools.product([0, 1], repeat=WIDTH):
        move = (ways + 1e-12 * np.sign(ways)) * chosen
        sizes = np.linalg.norm(move, axis=1)
        for reach in sizes, radii:
            moved = function(rows + move * (reach / np.maximum(sizes, 1e-300))[:, None]) - found.rows
            worst = np.maximum(worst, np.linalg.norm(moved, axis=1) * (reach <= radii))
    assert (worst <= found.errors[BOUND]).all() and (worst > 0.9 * found.errors[BOUND]).any()


def test_a_lookup_or_a_choice_that_may_be_another_one_is_bounded():
    step, errors = functions.Lookup(np.float32([[1, 0], [-1, 0]])), np.array([[0.0, 1], [0, 0]])
    assert step.apply([Bounded(np.zeros((2, 1)), errors)]).errors[BOUND] == pytest.approx([0, 2], abs=1e-4)
    assert np.isnan(step.on_host(np.array([[2.0], [-1], [0.5]]))).all()
    first, second = (
        Bounded(np.full((2, 1), value), errors * 0 + [[value / 10], [0]]) for value in (2.0, 7.0)
    )
    chosen = Where().apply([Bounded(np.ones((2, 1)), errors), first, second])
    assert chosen.rows.ravel().tolist() == [2, 2] and chosen.errors[BOUND, 0] == 0.2
    assert 7.7 - 2 <= chosen.errors[BOUND, 1] < 6


@pytest.mark.parametrize("name", ["sum", "pool"])
def test_a_programs_rule_holds_against_errors_at_both_ends(name):
    program = Program(((Add(), (SOURCE, TARGET)), (Tanh(), (3,))), (4,))
    query, *others = given = inputs(1 + DEGREE)

    def function(query, *others):
        return AGGREGATES[name](None, *((each + query).tanh() for each in others))

    found = aggregate(STEPS[name]().over(Edges(), program), None, others, query)
    assert_sound_and_tight(function, given, found, 0.9 if name == "sum" else 0.6)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("parts", [1, 2])
def test_any_softmax_has_a_rule_that_holds_over_several_relations_too(heads, parts):
    program = Program(((Dots(np.array([WIDTH // heads])), (SOURCE, TARGET)),), (SOURCE, 3))
    step = Softmax(np.array([heads, WIDTH // heads, parts > 1])).over(Edges(), program)
    query, *others = given = inputs(1 + 2 * parts)
    for each in others:
        each.errors[:, ::3] = 0

    def attend(query, *others):
        messages = torch.stack(others).unflatten(2, (heads, -1))
        scores = (messages * query.unflatten(1, (heads, -1))).sum(3)
        return (scores.softmax(0)[..., None] * messages).sum(0).flatten(1)

    found = [aggregate(step, None, others[at::parts], query) for at in range(parts)]
    with np.errstate(all="ignore"):
        joined = (
            Blend(np.array([heads])).apply([*found, aggregate(step, None, [], query)])
            if parts > 1
            else found[0]
        )
    assert_sound_and_tight(attend, given, joined, 0.9 / heads**0.5)


def test_every_step_that_takes_a_value_is_tested_here():
    tested = {step.name for step, _ in LOCAL} | AGGREGATES.keys() | {Attention.name, AttentionV2.name}
    tested |= {step.name for step, _ in POSITIVE + JUMPING} | {
        "softmax",
        "lookup",
        "where",
        "softmax_mean",
        "blend",
    }
    assert STEPS.keys() - tested == {"features", "edge_features", "learned", "one"}
