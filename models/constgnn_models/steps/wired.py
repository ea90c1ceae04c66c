"""A model whose steps are wired in any way. It is answered exactly or from an index, and never sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.model import Gnn, check_classes
from constgnn_models.steps.step import LocalStep
from constgnn_storage.errors import InvalidRequest


class Wire(NamedTuple):
    step: LocalStep | Aggregation
    inputs: tuple[int, ...]
    """Earlier values. An aggregation's first is the message."""


@dataclass(frozen=True, eq=False)
class Wired:
    """Value 0 is a node's features, and value i + 1 the output of `wires[i]`. The last is the embedding.

    `head`, `classes` and `multilabel` are as in `Gnn`.
    """

    features: int
    wires: tuple[Wire, ...]
    head: Linear | None = None
    classes: tuple[str, ...] = ()
    multilabel: bool = False

    def __post_init__(self) -> None:
        for value, (step, inputs) in enumerate(self.wires, 1):
            if not all(0 <= given < value for given in inputs):
                raise InvalidRequest(f"step {value} ({step.name}) takes a value that does not precede it")
            if not all(np.isfinite(getattr(step, name)).all() for name in step.weights):
                raise InvalidRequest(
                    f"step {value} ({step.name}) has a weight that is NaN or infinite in float32"
                )
        check_classes(self.head, self.classes, self.sizes[-1])
        if not 0 < self.depths[-1] == max(self.depths):
            raise InvalidRequest("the output passes through no convolution")

    @cached_property
    def sizes(self) -> list[int]:
        """The width of each value."""
        sizes = [self.features]
        for step, inputs in self.wires:
            sizes.append(step.width(*(sizes[given] for given in inputs)))
        return sizes

    @cached_property
    def depths(self) -> list[int]:
        """How many hops each value sees."""
        depths = [0]
        for step, inputs in self.wires:
            depths.append(max(depths[given] for given in inputs) + isinstance(step, Aggregation))
        return depths

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of the last value at each depth."""
        last = dict(zip(self.depths, self.sizes, strict=True))
        return [self.features, *(last[depth] for depth in range(1, self.depths[-1] + 1))]


Embedder = Gnn | Wired
"""A model that embeds nodes."""
