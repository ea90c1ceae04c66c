"""A model's own score for a link, from the embeddings of its two ends."""

from dataclasses import dataclass

import numpy as np

from constgnn_models.model.steps.step import Bounded, LocalStep, lengths
from constgnn_storage.arrays import ROUNDING
from constgnn_storage.errors import InvalidRequest


@dataclass(frozen=True, eq=False)
class Decoder:
    """Values 0 and 1 are the embeddings of source and target, and value i + 2 the output of `steps[i]`."""

    source_type: str
    target_type: str
    steps: tuple[tuple[LocalStep, tuple[int, ...]], ...]

    def check(self, width: int) -> None:
        """`width` is that of an embedding."""
        sizes = [width, width]
        for step, inputs in self.steps:
            placed = isinstance(step, LocalStep) and all(0 <= given < len(sizes) for given in inputs)
            if not (placed and all(np.isfinite(getattr(step, name)).all() for name in step.weights)):
                raise InvalidRequest(f"the link decoder's step {step.name} is misplaced, or not finite")
            sizes.append(step.width(*(sizes[given] for given in inputs)))
        if sizes[-1] != 1:
            raise InvalidRequest(f"the link decoder gives {sizes[-1]} numbers for a pair, and a score is one")

    def scores(self, sources: Bounded, targets: Bounded) -> Bounded:
        """Of width 1, for each row of the two."""
        values = [sources.widened(), targets.widened()]
        with np.errstate(all="ignore"):
            for step, inputs in self.steps:
                values.append(step.apply([values[given] for given in inputs]))
        rows, errors = values[-1]
        return Bounded(
            rows, errors + np.outer([0, ROUNDING], lengths(rows))
        )  # a closing activation rounds too
