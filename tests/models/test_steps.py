"""Steps, and models that are spelt out in them."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import constgnn_models
from constgnn_models import codec, importers
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.importers.meanings import BENDS, through
from constgnn_models.model.stack import Stack, stack_of
from constgnn_models.model.steps.activations import Activation
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS, STEPS
from constgnn_models.model.steps.step import NodeStep
from constgnn_models.network import Network
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import NotApproximable, Unavailable
from constgnn_storage.memory import MemoryGraph
from support import pyg
from support.graphs import adjacency_matrix, aggregate, full_forward, mixed_graph, mixed_model, unit
from support.random_balls import untrained
from support.sage import random_sage

DATA = mixed_graph()


def answers(model, data=DATA, ask=Ask(0), nodes=None):  # noqa: B008 (frozen)
    """From the model as it comes back from storage."""
    network = Network(codec.decode("it", codec.encode(model)))
    return Estimator(MemoryGraph("g", data), network).embed(nodes or data.ids.to_pylist(), ask, 1)


def header(content):
    return json.loads(safetensors.numpy.load(content)["header"].tobytes())


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_what_the_proofs_take_it_for(name):
    step, inputs = ACTIVATIONS[name], np.linspace(-20, 20, 40_001)
    outputs = step.forward(torch.tensor(inputs)).numpy()
    slopes = np.diff(outputs) / 0.001
    np.testing.assert_allclose(step.on_host(inputs), outputs, atol=1e-12)
    assert slopes.min() >= 0 and slopes.max() == pytest.approx(step.slope, rel=1e-4)
    assert step.limits[0] <= outputs.min() and outputs.max() <= step.limits[1]
    if not step.gradient_obstacle:
        np.testing.assert_allclose(step.derivative(outputs[1:]), slopes, atol=1e-3)
        assert np.abs(np.diff(slopes)).max() / 0.001 == pytest.approx(step.curvature, abs=1e-4)


def test_layers_may_differ():
    model, matrix = mixed_model(5), adjacency_matrix(DATA)
    first, second = stack_of(model).stages

    def linear(chain, rows):
        return rows @ chain.linear.weight.T + chain.linear.bias

    hidden = np.maximum(linear(first.update, aggregate("gcn", matrix, DATA.features)), 0)
    pooled = aggregate("pool", matrix, np.tanh(linear(second.message, hidden)))
    expected = np.tanh(unit(linear(second.update, np.hstack([hidden, pooled]))))
    np.testing.assert_allclose(answers(model).values, expected, atol=1e-5)
    assert header(content := codec.encode(model))["format"] == 3
    assert codec.encode(codec.decode("it", content)) == content
    assert answers(model, ask=Ask(0.5)).exact.all()


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_the_stack_of_a_stored_model_has_the_matrices_that_it_was_made_of(aggregator):
    sage = random_sage([4, 8, 3], aggregator=aggregator)
    stages = stack_of(codec.decode("it", codec.encode(sage))).stages
    for made, read in zip(sage.stack.stages, stages, strict=True):
        assert made.aggregation.name == read.aggregation.name and read.shift is read.message is None
        assert all((a == b).all() for a, b in zip(made.update.linear, read.update.linear, strict=True))


class Softsign(Activation):
    name, limits = "softsign", (-1.0, 1.0)

    def forward(self, rows):
        return rows / (1 + rows.abs())

    def on_host(self, values):
        return values / (1 + np.abs(values))


def test_a_new_activation_is_imported_stored_and_sampled(monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "softsign", Softsign())
    monkeypatch.setitem(STEPS, "softsign", Softsign)
    monkeypatch.setitem(BENDS, "softsign", through("softsign", Softsign()))
    torch.manual_seed(0)
    module, data = pyg.nn.GraphSAGE(4, 8, 2, act=torch.nn.Softsign()), hub_graph(20_000, 100_000, 4)
    model = importers.from_module(module).model
    answer = answers(model, data, Ask(0.5), ["0"])[0]
    assert "softsign" in [name for name, _ in header(codec.encode(model))["steps"]]
    assert not answer.exact
    assert np.linalg.norm(answer.value - pyg.embeddings(module, data)[0]) <= answer.error_bound <= 0.5


class Negate(NodeStep):
    name, slope = "negate", 1.0

    def forward(self, rows):
        return -rows

    on_host = forward

    def image(self, ball):
        return type(ball)(-ball.centre, ball.radius)


class Total(Aggregation):
    name = title = "total"


def test_any_other_new_step_is_exact_or_refused(monkeypatch):
    monkeypatch.setitem(STEPS, "negate", Negate)
    monkeypatch.setitem(STEPS, "total", Total)
    sage = random_sage([5, 3])
    (stage,), (layer,), features = sage.stack.stages, sage.plain, DATA.features
    sums = features @ layer.root.T + adjacency_matrix(DATA) @ features @ layer.neighbor.T + layer.bias
    for name, changed, expected in [
        (
            "negate",
            stage._replace(update=stage.update._replace(after=(Negate(),))),
            -full_forward(sage, DATA),
        ),
        ("total", stage._replace(aggregation=Total()), sums),
    ]:
        found = answers(Stack((changed,)).model(), ask=Ask(100))
        assert found.exact.all()
        np.testing.assert_allclose(found.values, expected, atol=1e-4)
        with pytest.raises(NotApproximable, match=f"no constant-time bound is known for {name}"):
            answers(Stack((changed,)).model(), ask=Ask(100, max_queries=1), nodes=["0"])[0]


@pytest.mark.parametrize(
    "model",
    [mixed_model(5), untrained()],
    ids=["gnn", "rbs"],
)
@pytest.mark.parametrize(
    ("tensors", "fields", "named"),
    [
        ({"0.gate": np.ones(1, np.float32)}, {}, "holds '0.gate'"),
        ({}, {"residual": True}, "holds 'residual'"),
        ({}, {"kind": "transformer"}, "holds 'transformer'"),
        ({}, {"format": 4}, "format 4"),
    ],
)
def test_what_a_reader_does_not_know_is_refused_by_name(model, tensors, fields, named):
    with pytest.raises(Unavailable, match=f"{named}.*upgrade constgnn"):
        codec.decode("it", altered(model, tensors, fields))


def test_an_unknown_step_and_an_unknown_weight_of_a_classifier_are_refused_by_name():
    with pytest.raises(Unavailable, match="holds 'mish'"):
        codec.decode("it", altered(mixed_model(5), {}, {"steps": [["gcn", [0]], ["mish", [1]]]}))
    model = codec.decode("it", altered(untrained(), {"weights.gate": np.ones(1, np.float32)}, {}))
    with pytest.raises(Unavailable, match="holds 'gate'"):
        Classifier(model)


def altered(model, tensors, fields):
    content = codec.encode(model)
    text = np.frombuffer(json.dumps(header(content) | fields).encode(), np.uint8)
    return safetensors.numpy.save(safetensors.numpy.load(content) | tensors | {"header": text})


def test_nothing_that_answers_knows_a_step_by_name():
    root, names = Path(constgnn_models.__file__).parent, {*ACTIVATIONS, *AGGREGATORS} - {"none"}
    paths = [
        path
        for folder in ("sampler", "answers", "index", "gradients")
        for path in (root / folder).glob("*.py")
    ]
    assert len(paths) > 20
    for path in paths:
        texts = {
            node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)
        }
        assert not texts & names, path
