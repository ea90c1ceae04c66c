"""A model as a stack of stages, and the one forward pass that answers, gradients and training all run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from constgnn_models.steps.linear import Linear
from constgnn_models.steps.needs import NO_NEEDS, Needs
from constgnn_models.steps.readout import Readout
from constgnn_models.steps.stage_aggregation import StageAggregation
from constgnn_models.steps.step import NodeStep, Step
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest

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

    aggregation: StageAggregation
    update: Chain
    message: Chain | None = None
    shift: Floats | None = None
    """Added to the update's product where u has a neighbour. An encoder's bias becomes this."""

    @property
    def steps(self) -> tuple[Step, ...]:
        sent = (self.message.linear, *self.message.after) if self.message else ()
        return (*sent, self.aggregation, self.update.linear, *self.update.after)

    def split(self, weight: Any) -> list[Any]:
        """The parts of the update's matrix, or of its gradient, for h(u) and for the aggregate."""
        return [np.zeros_like(weight), weight] if self.aggregation.includes_self else np.hsplit(weight, 2)

    @property
    def on_inputs(self) -> Chain:
        """The update, as it applies to `inputs_on_host`."""
        if self.shift is None:
            return self.update
        weight, bias = self.update.linear.weight, self.update.linear.bias
        return self.update._replace(linear=Linear(np.column_stack([weight, self.shift]), bias))

    def inputs_on_host(self, block: Floats, degrees: Ints) -> Floats:
        """From rows [h(u) | mean_w h(w)]."""
        inputs = self.aggregation.inputs_on_host(block, degrees)
        return inputs if self.shift is None else np.hstack([inputs, degrees[:, None] > 0], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Gnn:
    """A model with `classes` also classifies. Its logits are `head` of the embedding, or the embedding.

    With `multilabel` each logit decides its own class, through a sigmoid. Otherwise a softmax picks one.
    `returns` is "logits" or "probabilities" where nobody said that the model classifies. Its embedding is
    then the output of its module, which is taken for those.
    """

    stages: tuple[Stage, ...]
    head: Linear | None = None
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    returns: str = ""
    needs: Needs = NO_NEEDS

    def __post_init__(self) -> None:
        if not self.stages:
            raise InvalidRequest("a model needs at least one layer")
        for number, (stage, inputs) in enumerate(zip(self.stages, self.widths, strict=False), 1):
            parts = 1 if stage.aggregation.includes_self else 2
            stage.update.linear.check(
                f"layer {number}", (width := len(stage.update.linear.bias), parts * inputs)
            )
            if stage.message:
                stage.message.linear.check(f"the projection of layer {number}", (inputs, inputs))
            if stage.shift is not None:
                stage.on_inputs.linear.check(f"layer {number}", (width, 2 * inputs + 1))
            for step in stage.update.after:
                width = step.width(width)
                if isinstance(step, Readout) and number < len(self.stages):
                    raise InvalidRequest(f"layer {number} has a second matrix, which only the last may have")
        check_classes(self.head, self.classes, self.widths[-1])

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        _, neighbor = self.stages[0].split(self.stages[0].update.linear.weight)
        return [neighbor.shape[1], *(stage.update.width for stage in self.stages)]


def check_classes(head: Linear | None, classes: tuple[str, ...], width: int) -> None:
    """`width` is the embedding's."""
    if not head and not classes:
        return
    outputs = len(head.weight) if head else width
    if len(classes) != outputs:
        raise InvalidRequest(f"the model has {outputs} outputs, but {len(classes)} classes are named")
    if outputs < 2 or len(set(classes)) < outputs:
        raise InvalidRequest("a classifier needs two or more classes, with different names")
    if head:
        head.check("the head", (outputs, width))
