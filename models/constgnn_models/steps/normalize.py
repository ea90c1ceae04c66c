"""L2 normalisation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from constgnn_models.steps.activations import Activation
from constgnn_models.steps.step import NodeStep, Step
from constgnn_storage.graph.oracles import Ball

if TYPE_CHECKING:
    from torch import Tensor

SHORTEST = 1e-12
"""A shorter vector is divided by this and not by its length, so zero stays zero, as in PyG."""


class Normalize(NodeStep):
    """x / |x|. Its true slope has no bound, so it is never sampled through: see `inference/ladder.py`.

    `slope` and `image` serve only the estimate of rounding, which takes the vector for one of unit length.
    """

    name, slope = "normalize", 1.0

    def forward(self, rows: Tensor) -> Tensor:
        return rows.div(rows.norm(dim=-1, keepdim=True).clamp_min(SHORTEST))

    def image(self, ball: Ball) -> Ball:
        return ball

    def obstacle(self, neighbors: Iterable[Step]) -> str:
        proved = (step.unit_obstacle for step in neighbors if isinstance(step, Activation))
        return next(filter(None, proved), None) or (
            "no constant-time bound is known for L2 normalisation, which magnifies any error near zero "
            "(Sato et al., Theorem 6, rules one out for ReLU)"
        )
