"""Balls that hold every hidden vector, sampled or exact. Proof: "Radii" in docs/guarantee.md."""

import math
from dataclasses import dataclass

import numpy as np

from constgnn_models.steps.sage import Sage
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Ball

_SAFE_SIDE = 1 + 1e-9
_LARGEST = 1e30
_ROUNDING = 8 * float(np.finfo(np.float32).eps)
_NARROW = 256
"""Past this width a product's rounding grows with it: twice as many equal terms may all round one way."""
_MEANT_AS_EXACT = 1e-4

# Each activation rises with a slope of at most K, which "The layer below the last" also relies on.
SLOPE = {"relu": 1.0, "sigmoid": 0.25, "tanh": 1.0, "none": 1.0}
_RANGE = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


@dataclass(frozen=True)
class Gain:
    """What a layer can do to an error: K, |S|, |W|, and the norm of [S W]."""

    slope: float
    root: float
    neighbor: float
    joint: float
    bias: float
    """The share of a zero-mean error that the activation can turn into bias."""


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
    signal: float
    """How large an output can be for reasons other than the features' distance from zero."""

    @property
    def negligible(self) -> float:
        """An epsilon this small is meant as zero. Only features far from zero take rounding past it."""
        return _MEANT_AS_EXACT * self.signal


def gains(model: Sage) -> tuple[Gain, ...]:
    return tuple(
        Gain(
            SLOPE[layer.activation],
            _norm(layer.root),
            _norm(layer.neighbor),
            _norm(np.hstack([layer.root, layer.neighbor])),
            0.0 if layer.activation == "none" else 0.5,
        )
        for layer in model.layers
    )


def radii(model: Sage, layer_gains: tuple[Gain, ...], features: Ball) -> Radii:
    centre, radius = features.centre, features.radius
    balls, messages, rounding, reach = [], [], 0.0, radius
    for layer, gain in zip(model.layers, layer_gains, strict=True):
        if (_length(centre) + radius) * max(1, 2 * gain.joint) + _length(layer.bias) > _LARGEST:
            raise InvalidRequest("these features and weights are so large that float32 could overflow")
        both = gain.root + gain.neighbor
        rounding += _ROUNDING * max(1, len(centre) / _NARROW) * (_length(centre) + radius)
        rounding = gain.slope * (both * rounding + _ROUNDING * _length(layer.bias))
        reach *= gain.slope * both
        balls.append(Ball(centre, radius))
        messages.append(gain.neighbor * radius)
        message_centre = layer.neighbor @ centre
        spread = min(both, math.sqrt(2) * gain.joint) * radius
        if model.aggregator == "mean":  # an isolated node's mean is zero, wherever the ball lies
            spread = max(spread, gain.root * radius + _length(message_centre))
        centre = activate(layer.activation, layer.root @ centre + message_centre + layer.bias)
        radius = gain.slope * spread * _SAFE_SIDE
        low, high = _RANGE.get(layer.activation, (-math.inf, math.inf))
        if (corner := (high - low) / 2 * math.sqrt(len(centre)) * _SAFE_SIDE) < radius:
            centre, radius = np.full(len(centre), (low + high) / 2), corner
    rounding += _ROUNDING * _length(centre)
    includes_self, signal = model.aggregator == "gcn", _length(centre) + reach
    return Radii(layer_gains, tuple(balls), tuple(messages), message_centre, includes_self, rounding, signal)


def activate(activation: str, values: Doubles) -> Doubles:
    if activation == "sigmoid":
        return np.asarray((1 + np.tanh(values / 2)) / 2)
    if activation == "tanh":
        return np.tanh(values)
    return np.maximum(values, 0) if activation == "relu" else values


def _norm(matrix: Floats) -> float:
    """The operator norm, by SVD: power iteration would err on the low side."""
    return float(np.linalg.norm(matrix.astype(np.float64), 2)) * _SAFE_SIDE


def _length(vector: Doubles | Floats) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))
