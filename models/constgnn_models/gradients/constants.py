"""How far each layer's draws can move the gradient. Proof: "Constants" in docs/design/proof-gradients.md."""

import math
from dataclasses import dataclass

import numpy as np

from constgnn_models.gradients.view import activation
from constgnn_models.model.stack import Stack
from constgnn_models.sampler.radii import Radii
from constgnn_storage.arrays import ROUNDING, Doubles


@dataclass(frozen=True)
class Constants:
    """Entry i is layer i + 1."""

    scales: tuple[float, ...]
    """C_l: with r draws a list, the layer moves the gradient by at most C_l (1 + g) / sqrt(r)."""
    carried: tuple[float, ...]
    """n_l T_{l-1}: bounds the Jacobian of the layer's product with respect to the weights under it."""
    below: float
    """T_{L-1}: bounds the Jacobian of the last layer's inputs."""
    spread: float
    """U_L."""
    bend: float
    """K'_L |c|_inf: how far an error in the last product can turn its backward vector."""
    product: float
    """B_L: bounds the Jacobian of the last product."""
    rounding: float
    """A generous estimate of what holding each layer's inputs, and the result, in float32 can do."""


def constants(model: Stack, radii: Radii, cotangent: Doubles) -> Constants:
    """Upwards, `lengths` are H and `jacobians` T. Downwards, `total` is A, `above` F and `weight` E."""
    parts = 1 if radii.includes_self else 2
    lengths, products, spreads, carried, jacobians, limit = [], [], [], [], [0.0], math.inf
    for layer, gain, ball in zip(model.stages, radii.gains, radii.balls, strict=True):
        lengths.append(min(limit, float(np.linalg.norm(ball.centre)) + ball.radius))
        carried.append((gain.root + gain.neighbor) * jacobians[-1])
        products.append(math.hypot(1, math.sqrt(parts) * lengths[-1], carried[-1]))
        spreads.append(math.hypot(ball.radius, gain.neighbor * jacobians[-1]))
        jacobians.append(gain.slope * products[-1])
        limit = max(map(abs, activation(layer).limits)) * math.sqrt(layer.update.width)

    total, peak = float(np.linalg.norm(cotangent)), float(abs(cotangent).max())
    last, rounding = model.stages[-1], ROUNDING * total * jacobians[-1]
    bend, scales, above = activation(last).curvature * peak, [], 0.0
    for index in reversed(range(len(model.stages))):
        gain, curvature = radii.gains[index], activation(model.stages[index]).curvature
        weight = curvature * peak * products[index] + gain.slope * above
        scales.append(weight * radii.messages[index] + gain.slope * total * spreads[index])
        above = parts * gain.slope * total + (gain.root + gain.neighbor) * weight
        rounding += ROUNDING * above * lengths[index]
        total = peak = (gain.root + gain.neighbor) * gain.slope * total
    if not activation(last).curvature:  # the backward vector is the cotangent itself
        scales[0] = share_radius(cotangent, cotangent @ last.neighbor, radii.balls[-1].radius, jacobians[-2])
    return Constants(
        tuple(scales[::-1]), tuple(carried), jacobians[-2], spreads[-1], bend, products[-1], rounding
    )


def share_radius(backward: Doubles, pulled: Doubles, radius: float, jacobian: float) -> float:
    """N(mu): the radius of a neighbour's share of the gradient, given mu and W^T mu."""
    return math.hypot(radius * np.linalg.norm(backward), jacobian * np.linalg.norm(pulled))
