"""Activations of the form x times a gate. They dip below zero, so the sampler's proof does not cover them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from constgnn_models.model.steps.step import MapStep


class Gelu(MapStep):
    """x times the normal distribution function of x."""

    name, slope = "gelu", 1.13

    def on_host(self, values: NDArray[Any]) -> Any:
        return values * ndtr(values)


class TanhGelu(MapStep):
    """GELU with `approximate="tanh"`."""

    name, slope = "gelu_tanh", 1.13

    def on_host(self, values: NDArray[Any]) -> Any:
        near = np.clip(values, -20, 20)  # the gate is flat beyond, and the cube must not overflow
        return values * expit(math.sqrt(8 / math.pi) * (near + 0.044715 * near * near * near))


class Silu(MapStep):
    """x times the sigmoid of x."""

    name, slope = "silu", 1.10

    def on_host(self, values: NDArray[Any]) -> Any:
        return values * expit(values)
