"""Between the two shapes of a model. Stages can be sampled, and wires can be indexed whatever they hold."""

import numpy as np

from constgnn_models.bounds.approximability import before_unit, obstacle
from constgnn_models.steps.aggregation import Aggregation, Edges
from constgnn_models.steps.joins import Add
from constgnn_models.steps.linear import Linear, Scale
from constgnn_models.steps.means import Mean
from constgnn_models.steps.model import Chain, Gnn, Stage
from constgnn_models.steps.step import LocalStep, NodeStep
from constgnn_models.steps.wired import Embedder, Wire, Wired
from constgnn_models.wiring.forms import Form, lossless, needs_float64


def as_wired(model: Embedder) -> Wired:
    """The rows of an index follow from these wires, so they are part of its format."""
    if isinstance(model, Wired):
        return model
    wires: list[Wire] = []

    def wire(step: LocalStep | Aggregation, *inputs: int) -> int:
        wires.append(Wire(step, inputs))
        return len(wires)

    def chain(value: int, *steps: LocalStep) -> int:
        for step in steps:
            value = wire(step, value)
        return value

    for stage in model.stages:
        own, aggregation, bias = len(wires), stage.aggregation, stage.update.linear.bias
        root, neighbor = map(lossless, stage.split(stage.update.linear.weight))
        product = Linear(neighbor, np.zeros_like(bias) if stage.shift is None else stage.shift)
        sent = chain(own, stage.message.linear, *stage.message.after) if stage.message else own
        if aggregation.tolerant:
            total = wire(aggregation, wire(product, sent))
        else:
            total = wire(product, wire(aggregation, sent))
        if aggregation.includes_self:
            total = wire(Scale(np.ones_like(bias), bias), total)
        else:
            total = wire(Add(), wire(Linear(root, bias), own), total)
        chain(total, *stage.update.after)
    return Wired(model.widths[0], tuple(wires), model.head, model.classes, model.multilabel)


def as_sampled(model: Wired) -> Gnn | None:
    """The same model as stages, if the sampler's proof then covers it."""
    if (
        model.outputs
        or model.decoder
        or not all(inputs and getattr(step, "edges", Edges()) == Edges() for step, inputs in model.wires)
    ):
        return None
    stages: list[Stage] = []
    base, forms = 0, {0: Form.of(0, model.features)}
    for value, (step, inputs) in enumerate(model.wires, 1):
        if not forms.keys() >= set(inputs):  # it skips an activation
            return None
        form = forms[inputs[0]]
        if isinstance(step, Linear):
            forms[value] = form.times(step.weight.astype(float), step.bias)
        elif isinstance(step, Scale):
            forms[value] = form.scaled(step.weight, step.bias)
        elif type(step) is Add:
            forms[value] = sum((forms[given] for given in inputs[1:]), form)
        elif isinstance(step, Mean):
            forms[value] = form.aggregated(type(step))
        elif isinstance(step, NodeStep):
            stage = stages.pop() if stages and inputs[0] == base else _stage(form, base, model.sizes[base])
            if stage is None:
                return None
            stages.append(stage._replace(update=stage.update._replace(after=(*stage.update.after, step))))
            base, forms = value, {value: Form.of(value, form.width)}
        else:
            return None
    if base != (output := len(model.wires)):
        if (stage := _stage(forms[output], base, model.sizes[base])) is None:
            return None
        stages.append(stage)
    staged = Gnn(tuple(stages), model.head, model.classes, model.multilabel)
    return staged if before_unit(staged) or not obstacle(staged) else None


def _stage(form: Form, base: int, width: int) -> Stage | None:
    """Its linear part, if the form is one mean of `base`, beside `base` itself, and float32 will do."""
    if len(form.aggregates) != 1:
        return None
    [((kind, _), inner)] = form.aggregates.items()
    assert issubclass(kind, Mean)
    if inner.aggregates or (kind.includes_self and form.matrices):
        return None
    if needs_float64(form.constant) or needs_float64(inner.constant):
        return None
    neighbor = lossless(inner.matrices[base])
    if kind.includes_self:
        return Stage(kind(), Chain(Linear(neighbor, lossless(form.constant + inner.constant))))
    weight = np.hstack([lossless(form.matrices.get(base, np.zeros((form.width, width)))), neighbor])
    shift = lossless(inner.constant) if inner.constant.any() else None
    return Stage(kind(), Chain(Linear(weight, lossless(form.constant))), None, shift)
