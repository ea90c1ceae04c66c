"""A model's own score or classes for an edge, from the embeddings of its two ends and its features."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from constgnn_models.model.steps.activations import Sigmoid
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.sources import features_read, on_edges
from constgnn_models.model.steps.step import Bounded, LocalStep, lengths
from constgnn_storage.arrays import ROUNDING, Floats
from constgnn_storage.errors import InvalidRequest


@dataclass(frozen=True, eq=False)
class Decoder:
    """Values 0 and 1 are the embeddings of source and target, and value i + 2 the output of `steps[i]`."""

    source_type: str
    target_type: str
    steps: tuple[tuple[LocalStep, tuple[int, ...]], ...]
    outputs: int = 1
    classes: tuple[str, ...] = ()
    """One output z makes two, the second with probability sigmoid(z), or z itself if it ends in a sigmoid."""
    multilabel: bool = False
    added: bool = False
    """Whether it is about the graph's own edges, so that one which is asked about must be added first."""
    relation: str = ""
    """Of those edges, in a graph with types."""
    returns: ClassVar[str] = ""

    @property
    def ends(self) -> tuple[str, str]:
        return self.source_type, self.target_type

    @cached_property
    def features(self) -> int:
        return features_read(self.steps)

    @property
    def scores_pairs(self) -> bool:
        """Whether two embeddings alone give its one number."""
        return self.outputs == 1 and not (self.features or self.added)

    @cached_property
    def head(self) -> Linear | None:
        """From its `logits` to one for each class."""
        return Linear(np.array([[0.0], [1.0]]), np.zeros(2)) if self.outputs == 1 else None

    def check(self, width: int) -> None:
        """`width` is that of an embedding."""
        sizes = [width, width]
        for step, inputs in self.steps:
            placed = isinstance(step, LocalStep) and all(0 <= given < len(sizes) for given in inputs)
            if not (placed and all(np.isfinite(getattr(step, name)).all() for name in step.weights)):
                raise InvalidRequest(f"the link decoder's step {step.name} is misplaced, or not finite")
            sizes.append(step.width(*(sizes[given] for given in inputs)))
        if self.outputs != sizes[-1] or (self.classes and len(set(self.classes)) != max(2, self.outputs)):
            raise InvalidRequest(
                f"the model has {sizes[-1]} outputs for an edge, and {len(set(self.classes))} class names"
            )

    def scores(self, sources: Bounded, targets: Bounded, features: Floats | None = None) -> Bounded:
        """The module's own outputs, for each row of the two."""
        rows, errors = self._values(sources, targets, features)[-1]
        return Bounded(
            rows, errors + np.outer([0, ROUNDING], lengths(rows))
        )  # a closing activation rounds too

    def logits(self, sources: Bounded, targets: Bounded, features: Floats) -> Bounded:
        """The same, before any sigmoid of a lone output."""
        step, inputs = self.steps[-1]
        return self._values(sources, targets, features)[
            inputs[0] if self.head and isinstance(step, Sigmoid) else -1
        ]

    def _values(self, sources: Bounded, targets: Bounded, features: Floats | None) -> list[Bounded]:
        given = np.empty((len(sources.rows), 0)) if features is None else features
        return on_edges(self.steps, [sources.widened(), targets.widened()], given)
