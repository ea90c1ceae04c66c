"""A last layer that is normalised. Proof: "Unit vectors" in docs/guarantee.md."""

import math
from dataclasses import replace

import numpy as np
import torch

from constgnn_models.answers import Ask
from constgnn_models.bounds.radii import SLOPE, Radii
from constgnn_models.steps.layers import finish
from constgnn_models.steps.sage import Sage
from constgnn_storage.arrays import Bools, Doubles, Floats, Ints

_SHORTEST = 1e-12
"""torch divides a shorter vector by this, and not by its length."""
_LAST_ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""Of one entry, from the division and the activation."""


def before_unit(model: Sage) -> Sage:
    """The model whose output is the vector that enters the last layer's normalisation."""
    last = model.layers[-1]
    activation = last.activation if last.normalize == "after" else "none"
    layers = (*model.layers[:-1], replace(last, activation=activation, normalize="none"))
    return Sage(layers, model.aggregator)


def unit_error(errors: Doubles, lengths: Doubles) -> Doubles:
    """How far apart two unit vectors can be, if one points along an estimate of this length and error."""
    sines = errors / np.maximum(lengths, errors)
    return np.where(errors < lengths, 2 * np.sin(np.arcsin(sines) / 2), 2.0)


class Ladder:
    """A series of ever tighter asks for the vector before normalisation, fixed before any draw."""

    def __init__(self, model: Sage, radii: Radii, ask: Ask) -> None:
        """`radii` are those of `before_unit(model)`."""
        last = model.layers[-1]
        self._activation = last.activation if last.normalize == "before" else "none"
        self._ask, self._slack = ask, radii.rounding + _SHORTEST
        self._far = radii.rounding > radii.negligible
        self._share = math.sin(2 * math.asin(min(ask.distance / SLOPE[self._activation] / 2, 0.7)))
        """The error, as a share of the length, that just meets the ask."""
        self._top = self._share * radii.signal

    def ask(self, rung: int) -> Ask:
        """The shares of delta add up to one, so the bounds of all rungs hold together."""
        epsilon, delta = self._top * 0.5**rung, self._ask.delta / ((rung + 1) * (rung + 2))
        return Ask(epsilon if epsilon > self._slack else 0, delta, self._ask.max_queries)

    def certify(self, values: Floats, bounds: Doubles, exact: Bools) -> tuple[Floats, Doubles]:
        """The model's outputs and their bounds."""
        errors = SLOPE[self._activation] * unit_error(bounds + self._slack, _lengths(values))
        return finish(torch.from_numpy(values), self._activation, "before").numpy(), np.where(
            exact, 0, errors
        )

    def rounding(self, values: Floats) -> Doubles:
        """How far rounding alone could move the outputs."""
        turn = unit_error(np.full(len(values), self._slack), _lengths(values))
        return SLOPE[self._activation] * turn + _LAST_ROUNDING * math.sqrt(values.shape[1])

    def lost(self, values: Floats) -> Bools:
        """Where not even an exact vector meets the ask. Zero does, unless far features cancel to it."""
        lengths = _lengths(values)
        doubtful = self._far | ((lengths > 0) & (lengths <= self._slack))
        return doubtful & (self.rounding(values) > self._ask.distance) & (self._ask.epsilon > 0)

    def next_rungs(self, rung: int, values: Floats, bounds: Doubles) -> Ints:
        """Where each estimate's length suggests trying next. Any choice is sound."""
        wanted = self._share * np.maximum(_lengths(values), bounds / 4 + self._slack)
        return np.maximum(np.ceil(np.log2(self._top / wanted)), rung + 1).astype(np.int64)


def _lengths(values: Floats) -> Doubles:
    return np.asarray(np.linalg.norm(values.astype(np.float64), axis=1))
