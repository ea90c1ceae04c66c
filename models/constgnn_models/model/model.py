"""A model that embeds nodes: a list of steps, which fall into layers of message, aggregate and update."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from constgnn_models.model.decoder import Decoder
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.sources import Features, Learned, Source
from constgnn_models.model.steps.step import LocalStep, Step
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.types import spelt

AnyStep = LocalStep | Aggregation | Source


class Applied(NamedTuple):
    step: AnyStep
    inputs: tuple[int, ...]
    """Earlier values. An aggregation takes the source's message, and then any query of the target's."""


def width_of(step: Step, widths: list[int]) -> int:
    return step.output_width(*widths) if isinstance(step, Aggregation) else step.width(*widths)


class Layer(NamedTuple):
    """One hop, in the terms of PyG's `MessagePassing`. Layer 0 only updates the features."""

    message: list[int]
    """The values of the layer below that a source works out to send."""
    aggregate: dict[int, Aggregation]
    """By the value that each makes at the target."""
    update: list[int]
    """The values that the target then works out, from the aggregates and from its own earlier values."""


class Needs(NamedTuple):
    """What a model asks of a graph, beyond the types, widths and relations that its steps show."""

    weighs: tuple[int, ...] = ()
    """The aggregations, counted from 0, that read a graph's weights if it has any."""
    no_weights: str = ""
    """Why the model would not be its module on a graph with weights."""
    no_repeats: str = ""
    """The same for a graph that counts repeated edges."""
    numbered: tuple[str, ...] = ()
    """The types whose learned row i was taken to be for node i, since no ids were given."""
    edges_as: str = "edge_index"
    """Or "adj_t": the form that the module was given. "either" if it does the same whichever was loaded."""
    no_edge_features: bool = False
    """Whether its module would read an `edge_attr`, and was given none."""
    names: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The features' names on the graph that it was made on, as in `GraphInfo.feature_names`."""


NO_NEEDS = Needs()


@dataclass(frozen=True, eq=False)
class Model:
    """Value 0 is a node's features, and value i + 1 the output of `steps[i]`. The last is the embedding.

    In a model with types each value is of one type, the features come from `sources.Features` in place of
    value 0, and `outputs` has the embedding of each type.

    A model with `classes` also classifies. Its logits are `head` of the embedding, or the embedding. With
    `multilabel` each logit decides its own class, through a sigmoid. Otherwise a softmax picks one.
    `returns` is "logits" or "probabilities" where nobody said that the model classifies. Its embedding is
    then the output of its module, which is taken for those.
    """

    features: int
    steps: tuple[Applied, ...]
    head: Linear | None = None
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    outputs: tuple[int, ...] = ()
    decoder: Decoder | None = None
    returns: str = ""
    needs: Needs = NO_NEEDS

    def __post_init__(self) -> None:
        for value, (step, inputs) in enumerate(self.steps, 1):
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
        self._check_classes(width := self.sizes[self.embeddings[0]])
        if self.decoder:
            self.decoder.check(width)
        if not 0 < max(self.depths[value] for value in self.embeddings) == max(self.depths):
            raise InvalidRequest("the output passes through no convolution")

    @property
    def embeddings(self) -> tuple[int, ...]:
        return self.outputs or (len(self.steps),)

    @cached_property
    def layers(self) -> list[Layer]:
        layers = [Layer([], {}, []) for _ in range(max(self.depths) + 1)]
        for value, (step, _) in enumerate(self.steps, 1):
            if isinstance(step, Aggregation):
                layers[self.depths[value]].aggregate[value] = step
            else:
                layers[self.depths[value]].update.append(value)
        for depth, layer in enumerate(layers):
            needed = self.ancestors(self.steps[value - 1].inputs[0] for value in layer.aggregate)
            layer.message.extend(sorted(value for value in needed if self.depths[value] == depth - 1))
        return layers

    @cached_property
    def aggregations(self) -> list[Aggregation]:
        return [step for step, _ in self.steps if isinstance(step, Aggregation)]

    @cached_property
    def tables(self) -> list[Learned]:
        return [step for step, _ in self.steps if isinstance(step, Learned)]

    @cached_property
    def node_types(self) -> list[str]:
        """Of each value. They are empty in a model without types."""
        types = [""]
        for step, inputs in self.steps:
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
        for step, inputs in self.steps:
            sizes.append(width_of(step, [sizes[given] for given in inputs]))
        return sizes

    @cached_property
    def depths(self) -> list[int]:
        """How many hops each value sees, which is also its layer."""
        depths = [0]
        for step, inputs in self.steps:
            depths.append(max((depths[given] for given in inputs), default=0) + isinstance(step, Aggregation))
        return depths

    @cached_property
    def widths(self) -> list[int]:
        """The width of the features, then of each layer's output."""
        first = max([self.features, *(step.width() for step, _ in self.steps if isinstance(step, Features))])
        # A layer's last steps may only prepare the next one's terms. Its output is what those start from.
        made = zip(self.steps, self.depths[1:], self.sizes[1:], strict=True)
        last = {depth: size for (step, _), depth, size in made if not isinstance(step, Linear)}
        return [first, *(last[depth] for depth in range(1, max(last))), self.sizes[self.embeddings[0]]]

    def ancestors(self, values: Iterable[int]) -> set[int]:
        """With the values themselves."""
        found = set(values)
        for value in range(len(self.steps), 0, -1):
            if value in found:
                found.update(self.steps[value - 1].inputs)
        return found

    def _check_classes(self, width: int) -> None:
        if not self.head and not self.classes:
            return
        outputs = len(self.head.weight) if self.head else width
        if len(self.classes) != outputs:
            raise InvalidRequest(
                f"the model has {outputs} outputs, but {len(self.classes)} classes are named"
            )
        if outputs < 2 or len(set(self.classes)) < outputs:
            raise InvalidRequest("a classifier needs two or more classes, with different names")
        if self.head:
            self.head.check("the head", (outputs, width))


class Listing(list[Applied]):
    """Steps as they are written down."""

    def add(self, step: AnyStep, *inputs: int) -> int:
        """Returns the value that it makes."""
        self.append(Applied(step, inputs))
        return len(self)

    def chain(self, value: int, *steps: LocalStep) -> int:
        for step in steps:
            value = self.add(step, value)
        return value
