"""Attention whose scores a program works out, and joining it over several relations.

The error rules are "Any softmax" in docs/design/proof-index.md.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from constgnn_models.model.steps.aggregation import COUNT, Around, States
from constgnn_models.model.steps.attention import GIVEN, Attention, head_sums
from constgnn_models.model.steps.step import BOUND, FINE, ROUNDED, USELESS, Bounded, LocalStep, lengths
from constgnn_storage.arrays import SAFE_SIDE, Doubles


class Softmax(Attention):
    """`shape` has the number of heads, the width of each, and 1 if the output is to be a part for `Blend`.

    A part ends in the logarithm of each head's sum of weights, and in 1 if there is any edge.
    """

    name, title, weights, _scored = "softmax_mean", "a GNN with attention", ("shape",), GIVEN

    def __init__(self, shape: Any) -> None:
        self.shape, (heads, size, self._is_part) = shape, shape.tolist()
        super().__init__(np.zeros((heads, size)), np.ones(1), np.zeros(1))

    def width(self, *widths: int) -> int:
        self._require(widths == (self.vectors.size, len(self.vectors)), widths)
        return self.vectors.size + (len(self.vectors) + 1) * bool(self._is_part)

    def table(self, outputs: Sequence[Bounded], sizes: Doubles) -> tuple[Doubles, Doubles]:
        (rows, errors), (scores, (tilts, lost)) = outputs
        facts = errors[BOUND], errors[ROUNDED] + lost, lengths(rows) + sizes, tilts
        return np.hstack([rows, scores]), np.column_stack(facts)

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        rows, errors = self.averaged(states, np.zeros((2, len(states.rows))), 1.0)
        if not self._is_part:
            return Bounded(rows, errors)
        logs, tilts = head_sums(states, *self.vectors.shape)
        moved = np.where(tilts < 1, -np.log1p(-np.where(tilts < 1, tilts, 0)), USELESS)
        errors[BOUND] = np.hypot(errors[BOUND], SAFE_SIDE * moved.max(axis=1))
        return Bounded(np.column_stack([rows, logs, states.numbers[:, COUNT] > 0]), errors)


class Blend(LocalStep):
    """The softmax over all edges, from parts over some each. A part's bound covers each logarithm alone."""

    name, weights = "blend", ("heads",)

    def __init__(self, heads: Any) -> None:
        self.heads = heads

    def width(self, *widths: int) -> int:
        heads = int(self.heads.item())
        self._require(len(set(widths)) == 1 and widths[0] > 2 * heads > 0 == (widths[0] - 1) % heads, widths)
        return widths[0] - heads - 1

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        parts, heads = np.stack([each.rows for each in inputs]), int(self.heads.item())
        means = parts[..., : -heads - 1].reshape(*parts.shape[:2], heads, -1)
        logs = np.where(parts[..., -1:] > 0, parts[..., -heads - 1 : -1], -np.inf)
        weights = np.nan_to_num(np.exp(logs - logs.max(axis=0)))
        weights /= np.maximum(weights.sum(axis=0), 1)
        rows = np.einsum("pnh,pnhc->nhc", weights, means)
        bounds, lost = np.stack([each.errors for each in inputs], axis=1) * (parts[..., -1] > 0)
        deviations = np.sqrt((weights * ((means - rows) ** 2).sum(axis=3)).sum(axis=0))
        tilts = np.sqrt((weights * np.expm1(bounds[..., None]) ** 2).sum(axis=0))
        moved = lengths(tilts * deviations) + np.sqrt((weights.max(axis=2) * bounds**2).sum(axis=0))
        bound = np.where(tilts.max(axis=1) < 1, moved / np.sqrt(1 - tilts.max(axis=1) ** 2), USELESS)
        rows = rows.reshape(len(rows), -1)
        rounding = lost.sum(axis=0) * (1 + lengths(deviations)) + FINE * lengths(rows)
        return Bounded(rows, np.stack([SAFE_SIDE * bound, rounding]))
