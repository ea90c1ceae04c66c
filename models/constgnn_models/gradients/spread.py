"""The last layer's bound, from the spread of its draws: "Stopping early" in
docs/design/proof-gradients.md.
"""

import math

import numpy as np

from constgnn_models.gradients.constants import Constants, share_radius
from constgnn_models.gradients.view import activation
from constgnn_models.model.stack import Stack
from constgnn_models.sampler.concentration import empirical_error
from constgnn_models.sampler.radii import Radii
from constgnn_storage.arrays import Doubles, Floats


class Spread:
    """Running sums over the draws. None of them depends on the backward vector, which moves each round."""

    def __init__(self, model: Stack, radii: Radii, constants: Constants) -> None:
        self.axis: Doubles | None = None
        """A fixed unit vector near the inputs of layer L-1, but for `_lift`, its entry against the bias."""
        if len(model.stages) > 1:
            centre = np.tile(radii.balls[-2].centre, 1 if radii.includes_self else 2)
            self._lift = 1 / math.hypot(1, np.linalg.norm(centre))
            self.axis = centre * self._lift
        self._layers, self._radii, self._constants = model.stages, radii, constants
        self._matrix, self._ball = model.stages[-1].neighbor.astype(np.float64), radii.balls[-1]
        self._draws, self._squares, self._message_squares = 0, 0.0, 0.0
        self._sums, self._slope_squares, self._slopes_along = np.zeros((3, len(self._ball.centre)))

    @property
    def mean(self) -> Doubles:
        return np.asarray(self._ball.centre + self._sums / self._draws)

    def add(self, values: Floats, measures: Doubles | None) -> None:
        """Take h_{L-1} of some draws and, unless those are features, their rows of `Tape.measures`."""
        centred = values - self._ball.centre
        self._draws += len(values)
        self._sums += centred.sum(axis=0)
        self._squares += np.vdot(centred, centred)
        if self._constants.bend:
            self._message_squares += np.square(centred @ self._matrix.T).sum()
        if measures is not None:
            slopes = activation(self._layers[-2]).derivative(values.astype(np.float64))
            self._slope_squares += (measures[:, 0] + 1 + self._constants.carried[-2] ** 2) @ slopes**2
            self._slopes_along += (measures[:, 1] + self._lift) @ slopes

    def error(self, output: Doubles, cotangent: Doubles, log_term: float) -> float:
        """The bound for the sample so far, whose embedding is `output`."""
        constants, draws, shift, turn = self._constants, self._draws, self._sums / self._draws, 0.0
        if constants.bend:
            log_term += math.log(2)
            offset = float(np.linalg.norm(self._matrix @ shift))
            variance = max(0.0, self._message_squares / draws - offset**2)
            radius = self._radii.messages[-1]
            turn = constants.bend * empirical_error(radius, offset, variance, draws, log_term)

        backward = activation(self._layers[-1]).derivative(output) * cotangent
        pulled, length, slack = backward @ self._matrix, backward @ backward, turn * constants.spread
        lower = pulled**2 @ self._slope_squares / draws
        lower_mean = np.square(pulled * self._slopes_along / draws).sum()
        variance = length * (self._squares / draws - shift @ shift) + lower - lower_mean
        return turn * constants.product + empirical_error(
            share_radius(backward, pulled, self._ball.radius, constants.below) + slack,
            math.sqrt(length * (shift @ shift) + lower) + slack,
            (math.sqrt(max(0.0, variance)) + slack) ** 2,
            draws,
            log_term,
        )
