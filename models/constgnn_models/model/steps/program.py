"""The message along an edge, where that is not simply what the source has published."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from constgnn_models.model.steps.sources import features_read, on_edges
from constgnn_models.model.steps.step import USELESS, Bounded, LocalStep
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest

SOURCE, TARGET, WEIGHT = range(INPUTS := 3)
"""The first values of a program: the source's message, the target's query, and the edge's weight."""


@dataclass(frozen=True, eq=False)
class Program:
    """Value `INPUTS` + i is the output of `steps[i]`."""

    steps: tuple[tuple[LocalStep, tuple[int, ...]], ...] = ()
    outputs: tuple[int, ...] = (SOURCE,)
    """The message, and for a softmax its scores."""

    @cached_property
    def reads(self) -> set[int]:
        """Which of the first values it uses."""
        return {*self.outputs, *(given for _, inputs in self.steps for given in inputs)} & {*range(INPUTS)}

    def sizes(self, message: int, query: int = 0) -> list[int]:
        """The width of each value. It refuses steps that do not fit."""
        sizes = [message, query, 1]
        for step, inputs in self.steps:
            placed = isinstance(step, LocalStep) and all(0 <= given < len(sizes) for given in inputs)
            if not (placed and all(np.isfinite(getattr(step, name)).all() for name in step.weights)):
                raise InvalidRequest(f"the step {step.name} of a message is misplaced, or not finite")
            sizes.append(step.width(*(sizes[given] for given in inputs)))
        if not all(0 <= value < len(sizes) and sizes[value] for value in (*self.outputs, *self.reads)):
            raise InvalidRequest("a message takes a value that is not there")
        return sizes

    @cached_property
    def features(self) -> int:
        """How many of an edge's it reads."""
        return features_read(self.steps)

    def run(self, inputs: Sequence[Bounded], features: Floats) -> list[Bounded]:
        """One row an edge."""
        values = on_edges(self.steps, inputs, features)
        return [Bounded(values[at].rows, np.fmin(values[at].errors, USELESS)) for at in self.outputs]
