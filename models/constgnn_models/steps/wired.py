"""A model whose steps are wired in any way. It is answered exactly or from an index, and never sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.decoder import Decoder
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.model import Gnn, check_classes
from constgnn_models.steps.needs import NO_NEEDS, Needs
from constgnn_models.steps.sources import Features, Learned, Source
from constgnn_models.steps.step import LocalStep
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.types import spelt

AnyStep = LocalStep | Aggregation | Source


class Wire(NamedTuple):
    step: AnyStep
    inputs: tuple[int, ...]
    """Earlier values. An aggregation's first is the message."""


@dataclass(frozen=True, eq=False)
class Wired:
    """Value 0 is a node's features, and value i + 1 the output of `wires[i]`. The last is the embedding.

    In a model with types each value is of one type, the features come from `sources.Features` in place of
    value 0, and `outputs` has the embedding of each type. The other fields are as in `Gnn`.
    """

    features: int
    wires: tuple[Wire, ...]
    head: Linear | None = None
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    outputs: tuple[int, ...] = ()
    decoder: Decoder | None = None
    returns: str = ""
    needs: Needs = NO_NEEDS

    def __post_init__(self) -> None:
        for value, (step, inputs) in enumerate(self.wires, 1):
            if not all(0 <= given < value for given in inputs):
                raise InvalidRequest(f"step {value} ({step.name}) takes a value that does not precede it")
            if not all(np.isfinite(getattr(step, name)).all() for name in step.weights):
                raise InvalidRequest(
                    f"step {value} ({step.name}) has a weight that is NaN or infinite in float32"
                )
        widths = {self.node_types[value]: self.sizes[value] for value in self.embeddings}
        if len(set(widths.values())) > 1 or len(widths) < len(self.outputs):
            raise InvalidRequest(
                f"the outputs have the widths {widths}, and a model has one embedding for each type, all of "
                "one width: choose one, as in forward=lambda module, x, edges: module(x, edges)['user']"
            )
        check_classes(self.head, self.classes, self.sizes[self.embeddings[0]])
        if self.decoder:
            self.decoder.check(self.sizes[self.embeddings[0]])
        if not 0 < max(self.depths[value] for value in self.embeddings) == max(self.depths):
            raise InvalidRequest("the output passes through no convolution")

    @property
    def embeddings(self) -> tuple[int, ...]:
        return self.outputs or (len(self.wires),)

    @cached_property
    def tables(self) -> list[Learned]:
        return [step for step, _ in self.wires if isinstance(step, Learned)]

    @cached_property
    def node_types(self) -> list[str]:
        """Of each value. They are empty in a model without types."""
        types = [""]
        for step, inputs in self.wires:
            own = {types[given] for given in inputs[isinstance(step, Aggregation) :]}
            if isinstance(step, Aggregation):
                (source, _, target), given = step.edges.relation, types[inputs[0]]
                if given != source or ((step.includes_self or step.scales_by_degree) and source != target):
                    raise InvalidRequest(
                        f"{step.title} cannot send {given!r} along {spelt(step.edges.relation)}"
                    )
                own.add(target)
            own |= {step.node_type} if isinstance(step, Source) else set()
            if len(own) != 1:
                raise InvalidRequest(f"a step ({step.name}) joins vectors of the types {sorted(own)}")
            types.append(own.pop())
        return types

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
            depths.append(max((depths[given] for given in inputs), default=0) + isinstance(step, Aggregation))
        return depths

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of the last value at each depth."""
        last = dict(zip(self.depths, self.sizes, strict=True))
        first = max([self.features, *(step.width() for step, _ in self.wires if isinstance(step, Features))])
        return [first, *(last[depth] for depth in range(1, max(last))), self.sizes[self.embeddings[0]]]


Embedder = Gnn | Wired
"""A model that embeds nodes."""


def decoder_of(model: Embedder) -> Decoder | None:
    return model.decoder if isinstance(model, Wired) else None
