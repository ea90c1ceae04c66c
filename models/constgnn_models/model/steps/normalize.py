"""L2 normalisation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.model.steps.activations import Activation
from constgnn_models.model.steps.step import ROUNDED, Bounded, NodeStep, Step, lengths
from constgnn_storage.arrays import Doubles
from constgnn_storage.graph.oracles import Ball

if TYPE_CHECKING:
    from torch import Tensor

SHORTEST = 1e-12
"""A shorter vector is divided by this and not by its length, so zero stays zero, as in PyG."""
_SURELY_ZERO = 1e-9
"""A vector of zeros with less rounding than this, which takes float64, is taken to be zero in truth."""


def unit_error(errors: Doubles, lengths: Doubles) -> Doubles:
    """How far apart two unit vectors can be, if one points along an estimate of this length and error."""
    sines = errors / np.maximum(lengths, errors)
    return np.where(errors < lengths, 2 * np.sin(np.arcsin(sines) / 2), 2.0)


class Normalize(NodeStep):
    """x / |x|. Its true slope has no bound, so it is never sampled through: see `answers/unit_vectors.py`.

    `slope` and `image` take the length for 1, and no bound rests on them.
    """

    name, slope = "normalize", 1.0

    def forward(self, rows: Tensor) -> Tensor:
        return rows.div(rows.norm(dim=-1, keepdim=True).clamp_min(SHORTEST))

    def on_host(self, values: NDArray[Any]) -> Any:
        return values / np.maximum(lengths(values), SHORTEST)[:, None].astype(values.dtype)

    def carry(self, given: Bounded) -> Doubles:
        """Where the true vector may be shorter than `SHORTEST`, the slope is at most its inverse."""
        # The rule is convex, so rounding is charged on top of the bound, and not by itself.
        sizes, own = lengths(given.rows), given.errors.copy()
        own[ROUNDED, (sizes == 0) & (own[ROUNDED] < _SURELY_ZERO)] = 0
        errors = own.cumsum(axis=0)
        turned = unit_error(errors, np.maximum(sizes, SHORTEST))
        totals = np.where(sizes - errors >= SHORTEST, turned, np.minimum(errors / SHORTEST, 2))
        return np.diff(totals, axis=0, prepend=0)

    def image(self, ball: Ball) -> Ball:
        return ball

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        proved = (step.unit_obstacle for step in neighbors if isinstance(step, Activation))
        return next(filter(None, proved), None) or (
            "no constant-time bound is known for L2 normalisation, which magnifies any error near zero "
            "(Sato et al., Theorem 6, rules one out for ReLU)"
        )
