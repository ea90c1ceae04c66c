"""Balls that hold every hidden vector, sampled or exact. Proof: "Radii" in docs/design/proof.md."""

import math
from dataclasses import dataclass

import numpy as np

from constgnn_models.model.stack import Stack, Stage
from constgnn_models.model.steps.activations import Activation
from constgnn_models.model.steps.linear import Readout, operator_norm, product_rounding
from constgnn_models.model.steps.step import lengths
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Ball

SHRINK = "If far-out features have been removed or corrected, run `constgnn check --shrink`"
_LARGEST = 1e30
_UNIT = 2.0**-24
"""The most that float32 loses in one operation, as a share of the result."""
SPARE = 1 / 16
"""A sampled model's rounding counts against its bound only above this share of epsilon: see
docs/design/proof.md.
"""


@dataclass(frozen=True)
class Gain:
    """What a layer can do to an error: K, |S|, |W|, and the norm of [S W]."""

    slope: float
    root: float
    neighbor: float
    joint: float
    skew: float
    """The share of a zero-mean error that the activation can turn into a shift of the mean."""


@dataclass(frozen=True, eq=False)
class Radii:
    """All that the bounds need to know of a model on a feature ball. Entry i is layer i + 1."""

    gains: tuple[Gain, ...]
    balls: tuple[Ball, ...]
    """(c_{l-1}, rho_{l-1}): each layer's inputs lie in its ball."""
    messages: tuple[float, ...]
    """R_l: each message W_l h lies this close to the messages' centre."""
    last_centre: Doubles
    """W_L c_{L-1}."""
    includes_self: bool
    rounding: float
    """A generous estimate of float32 rounding in an output. It follows the size of each product's inputs."""
    likely: float
    """A sober one, which decides when float64 is needed: "Rounding" in docs/design/proof.md."""
    signal: float
    """How large an output can be for reasons other than the features' distance from zero."""


def row_is_sure(radii: Radii, bound: float, epsilon: float) -> bool:
    """Whether a row of an index with this bound, and its rounding, meet a positive epsilon."""
    return 0 < epsilon >= bound and radii.likely <= max((epsilon - bound) / 2, SPARE * epsilon)


def gains(model: Stack) -> tuple[Gain, ...]:
    return tuple(map(_gain, model.stages))


def radii(model: Stack, layer_gains: tuple[Gain, ...], features: Ball) -> Radii:
    ball, balls, messages, rounding, reach = features, [], [], 0.0, features.radius
    fresh, older = 0.0, 0.0
    for stage, gain in zip(model.stages, layer_gains, strict=True):
        (root, neighbor), bias = stage.split(stage.update.linear.weight), stage.update.linear.bias
        shift = np.zeros_like(bias) if stage.shift is None else stage.shift
        constants = _length(bias) + _length(shift)
        longest, both = ball.extent, gain.root + gain.neighbor
        if longest * max(1, 2 * gain.joint) + constants > _LARGEST:
            raise InvalidRequest(
                f"these features and weights are so large that float32 could overflow. {SHRINK}"
            )
        # A huge column that barely varies costs little where its weights are tiny.
        columns = lengths(root.T) + lengths(neighbor.T)
        terms = min(both * longest, float(np.abs(ball.centre) @ columns) + both * ball.radius)
        # Coordinates round independently, so their errors do not line up with the next matrix.
        older = gain.slope * (both * older + float(columns.max()) * fresh)
        fresh = gain.slope * _UNIT * (math.sqrt(product_rounding(len(columns), 1)) * terms + constants)
        rounding = both * rounding + product_rounding(len(ball.centre)) * terms
        rounding = gain.slope * (rounding + ROUNDING * constants)
        reach *= gain.slope * both
        balls.append(ball)
        messages.append(gain.neighbor * ball.radius)
        message_centre = neighbor @ ball.centre
        aggregate = message_centre + shift
        spread = min(both, math.sqrt(2) * gain.joint) * ball.radius
        # An isolated node's aggregate is zero, wherever the ball lies.
        if not stage.aggregation.includes_self:
            spread = max(spread, gain.root * ball.radius + _length(aggregate))
        ball = Ball(root @ ball.centre + aggregate + bias, spread * SAFE_SIDE)
        for step in stage.update.after:
            if isinstance(step, Readout):
                terms = step.slope * ball.extent + _length(step.bias)
                rounding, fresh = rounding + product_rounding(len(ball.centre)) * terms, fresh + _UNIT * terms
            ball = step.image(ball)
    rounding += ROUNDING * _length(ball.centre)
    likely = older + fresh + _UNIT * _length(ball.centre)
    includes_self, signal = stage.aggregation.includes_self, _length(ball.centre) + reach
    return Radii(
        layer_gains, tuple(balls), tuple(messages), message_centre, includes_self, rounding, likely, signal
    )


def _gain(stage: Stage) -> Gain:
    (root, neighbor), after = stage.split(stage.update.linear.weight), stage.update.after
    straight = all(isinstance(step, Activation) and not step.curvature for step in after)
    slope, joint = math.prod(step.slope for step in after), operator_norm(np.hstack([root, neighbor]))
    return Gain(slope, operator_norm(root), operator_norm(neighbor), joint, 0.0 if straight else 0.5)


def _length(vector: Doubles | Floats) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))
