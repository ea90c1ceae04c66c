"""A model as steps, and the one forward pass that answers, gradients and training all run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.step import NodeStep, Step
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from torch import Tensor


class Chain(NamedTuple):
    """A matrix product, and the steps that follow it on each node."""

    linear: Linear
    after: tuple[NodeStep, ...] = ()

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

    @property
    def steps(self) -> tuple[Step, ...]:
        sent = (self.message.linear, *self.message.after) if self.message else ()
        return (*sent, self.aggregation, self.update.linear, *self.update.after)

    def split(self, weight: Any) -> list[Any]:
        """The parts of the update's matrix, or of its gradient, for h(u) and for the aggregate."""
        return [np.zeros_like(weight), weight] if self.aggregation.includes_self else np.hsplit(weight, 2)


@dataclass(frozen=True, eq=False)
class Gnn:
    """A model with `classes` also classifies. Its logits are `head` of the embedding, or the embedding."""

    stages: tuple[Stage, ...]
    head: Linear | None = None
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.stages:
            raise InvalidRequest("a model needs at least one layer")
        for number, (stage, inputs) in enumerate(zip(self.stages, self.widths, strict=False), 1):
            parts = 1 if stage.aggregation.includes_self else 2
            stage.update.linear.check(f"layer {number}", (self.widths[number], parts * inputs))
            if stage.message:
                stage.message.linear.check(f"the projection of layer {number}", (inputs, inputs))
        if not self.head and not self.classes:
            return
        outputs = len(self.head.weight) if self.head else self.widths[-1]
        if len(self.classes) != outputs:
            raise InvalidRequest(
                f"the model has {outputs} outputs, but {len(self.classes)} classes are named"
            )
        if outputs < 2 or len(set(self.classes)) < outputs:
            raise InvalidRequest("a classifier needs two or more classes, with different names")
        if self.head:
            self.head.check("the head", (outputs, self.widths[-1]))

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        _, neighbor = self.stages[0].split(self.stages[0].update.linear.weight)
        return [neighbor.shape[1], *(len(stage.update.linear.bias) for stage in self.stages)]
