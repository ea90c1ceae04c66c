"""A model seen as the paper's stack of layers. The sampler and the gradients need this view, and only a
plain GraphSAGE or GCN has it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from constgnn_models.model.folding import Form, lossless, needs_float64
from constgnn_models.model.model import Listing, Model
from constgnn_models.model.steps.activations import Relu
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.joins import Add
from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS
from constgnn_models.model.steps.linear import Linear, Readout, Scale
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.step import NodeStep
from constgnn_storage.arrays import Floats
from constgnn_storage.names import check_choice

if TYPE_CHECKING:
    from torch import Tensor


class Chain(NamedTuple):
    """A matrix product, and the steps that follow it on each node."""

    linear: Linear
    after: tuple[NodeStep, ...] = ()

    @property
    def width(self) -> int:
        return len([self.linear, *(step for step in self.after if isinstance(step, Readout))][-1].bias)

    def forward(self, *inputs: Tensor) -> Tensor:
        rows = self.linear.forward(*inputs)
        for step in self.after:
            rows = step.forward(rows)
        return rows

    def converted(self, convert: Callable[[Any], Any]) -> Chain:
        return Chain(self.linear.converted(convert), tuple(step.converted(convert) for step in self.after))


class Stage(NamedTuple):
    """One hop: h'(u) = update([h(u) | aggregate_w message(h(w))]).

    The update reads the aggregate alone if that includes u. Without a `message`, h(w) is sent as it is.
    """

    aggregation: Aggregation
    update: Chain
    message: Chain | None = None
    shift: Floats | None = None
    """Added to each neighbour's term of the update's product. An encoder's bias becomes this."""

    @staticmethod
    def of(
        aggregator: str,
        root: Floats,
        neighbor: Floats,
        bias: Floats,
        activation: str,
        normalize: str = "none",
        projection: Linear | None = None,
    ) -> Stage:
        """activation(root h(u) + neighbor aggregate_w h(w) + bias), with matrices of shape (out, in).

        The vector may be scaled to unit length `before` the activation, as in PyG, or `after` it. Each
        neighbour may pass through relu(projection) first.
        """
        aggregation = AGGREGATORS[check_choice("aggregator", aggregator, AGGREGATORS)]
        bend, unit = ACTIVATIONS[check_choice("activation", activation, ACTIVATIONS)], Normalize()
        orders = {"none": (bend,), "before": (unit, bend), "after": (bend, unit)}
        after = orders[check_choice("normalisation", normalize, orders)]
        weight = neighbor if aggregation.includes_self else np.hstack([root, neighbor])
        message = Chain(projection, (Relu(),)) if projection else None
        return Stage(aggregation, Chain(Linear(weight, bias), after), message)

    def split(self, weight: Any) -> list[Any]:
        """The parts of the update's matrix, or of its gradient, for h(u) and for the aggregate."""
        return [np.zeros_like(weight), weight] if self.aggregation.includes_self else np.hsplit(weight, 2)

    @property
    def neighbor(self) -> Any:
        """W, the matrix that multiplies the aggregate."""
        return self.split(self.update.linear.weight)[1]


@dataclass(frozen=True, eq=False)
class Stack:
    stages: tuple[Stage, ...]

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        return [self.stages[0].neighbor.shape[1], *(stage.update.width for stage in self.stages)]

    def model(self, **fields: Any) -> Model:
        """Spelt out in steps, with these other fields of a `Model`."""
        steps = Listing()
        for stage in self.stages:
            own, aggregation, bias = len(steps), stage.aggregation, stage.update.linear.bias
            root, neighbor = map(np.ascontiguousarray, stage.split(stage.update.linear.weight))
            product = Linear(neighbor, np.zeros_like(bias) if stage.shift is None else stage.shift)
            sent = steps.chain(own, stage.message.linear, *stage.message.after) if stage.message else own
            if aggregation.linear:
                total = steps.add(aggregation, steps.add(product, sent))
            else:
                total = steps.add(product, steps.add(aggregation, sent))
            if aggregation.includes_self:
                total = steps.add(Scale(np.ones_like(bias), bias), total)
            else:
                total = steps.add(Add(), steps.add(Linear(root, bias), own), total)
            steps.chain(total, *stage.update.after)
        return Model(self.widths[0], tuple(steps), **fields)


def stack_of(model: Model) -> Stack | None:
    """None unless each layer is one aggregate of the layer below, beside that layer, and float32 will do."""
    plain = all(
        step.name in AGGREGATORS and step.edges == Edges() and not step.program for step in model.aggregations
    )
    plain = plain and all(inputs for _, inputs in model.steps)
    return _Reader(model).stack() if plain and not (model.outputs or model.decoder) else None


def _followed_by(steps: tuple[NodeStep, ...], step: NodeStep) -> tuple[NodeStep, ...]:
    """relu commutes with a positive factor, so a run of relu and L2 normalisation needs each just once."""
    run = list(takewhile(lambda each: isinstance(each, Relu | Normalize), reversed(steps)))
    if isinstance(step, Relu) and any(isinstance(each, Relu) for each in run):
        return steps
    if isinstance(step, Normalize):
        return *steps[: len(steps) - len(run)], *(each for each in run if isinstance(each, Relu)), step
    return *steps, step


class _Reader:
    """Reads a model from its output backwards."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._forms = forms = [Form.of(0, model.features)]
        """Each value, as a linear function of the latest ones that are not linear."""
        for value, (step, inputs) in enumerate(model.steps, 1):
            if isinstance(step, Linear):
                forms.append(forms[inputs[0]].times(step.weight.astype(float), step.bias))
            elif isinstance(step, Scale):
                forms.append(forms[inputs[0]].scaled(step.weight, step.bias))
            elif type(step) is Add:
                forms.append(sum((forms[given] for given in inputs[1:]), forms[inputs[0]]))
            elif isinstance(step, Aggregation) and step.linear:
                forms.append(forms[inputs[0]].aggregated(type(step)))
            else:
                forms.append(Form.of(value, model.sizes[value]))

    def stack(self) -> Stack | None:
        value, stages = len(self._model.steps), list[Stage]()
        form, ending = self._peel(value)
        if not self._pooled(form) and (last := self._product(form)):  # the model ends in a linear layer
            value, ending = last[0], (Readout(*last[1][:]), *ending)
        else:
            ending = ()
        while value:
            form, after = self._peel(value)
            if not (found := self._pooling(form) if self._pooled(form) else self._summing(form)):
                return None
            value, stage = found
            stages.insert(0, stage._replace(update=stage.update._replace(after=(*after, *ending))))
            ending = ()
        return Stack(tuple(stages))

    def _peel(self, value: int) -> tuple[Form, tuple[NodeStep, ...]]:
        """A linear form, and the activations and normalisations that make this value of it."""
        after: list[NodeStep] = []
        while value and isinstance(step := self._model.steps[value - 1].step, NodeStep):
            if isinstance(step, Linear):
                break
            after.insert(0, step)
            (value,) = self._model.steps[value - 1].inputs
        return self._forms[value], reduce(_followed_by, after, tuple[NodeStep, ...]())

    def _pooled(self, form: Form) -> list[int]:
        steps = self._model.steps
        return [value for value in form.matrices if value and isinstance(steps[value - 1].step, Aggregation)]

    def _product(self, form: Form) -> tuple[int, Linear] | None:
        """The one value of which the form is a product, and that product."""
        if form.aggregates or len(form.matrices) != 1 or needs_float64(form.constant):
            return None
        [(value, matrix)] = form.matrices.items()
        return value, Linear(lossless(matrix), lossless(form.constant))

    def _summing(self, form: Form) -> tuple[int, Stage] | None:
        if len(form.aggregates) != 1:
            return None
        [((kind, _), inner)] = form.aggregates.items()
        if not (sent := self._product(inner)) or (kind.includes_self and form.matrices):
            return None
        base, neighbor, shift, step = sent[0], sent[1].weight, sent[1].bias, kind()
        if kind.includes_self and not kind.scales_by_degree:  # its weights add up to one at every node
            form, shift = Form(form.constant + shift), 0 * shift
        update = self._update(form, base, neighbor, step)
        return (base, Stage(step, update, None, shift if shift.any() else None)) if update else None

    def _pooling(self, form: Form) -> tuple[int, Stage] | None:
        step, (sent,) = self._model.steps[(pooled := self._pooled(form)[0]) - 1]
        assert isinstance(step, Aggregation)
        rest = {value: matrix for value, matrix in form.matrices.items() if value != pooled}
        inner, after = self._peel(sent)
        found = None if self._pooled(inner) else self._product(inner)
        base, message = next(iter(rest), found[0] if found else sent), None
        if sent != base:
            if not found or found[0] != base:
                return None
            message = Chain(found[1], after)
        if form.aggregates or self._model.sizes[sent] != self._model.sizes[base]:
            return None
        update = self._update(Form(form.constant, rest), base, lossless(form.matrices[pooled]), step)
        return (base, Stage(step, update, message)) if update else None

    def _update(self, form: Form, base: int, neighbor: Any, step: Aggregation) -> Chain | None:
        if form.matrices.keys() - {base} or needs_float64(form.constant):
            return None
        root = [] if step.includes_self else [lossless(form.matrices.get(base, np.zeros(neighbor.shape)))]
        return Chain(Linear(np.hstack([*root, neighbor]), lossless(form.constant)))
