"""The sample counts of Sato, Yamada and Kashima, "Constant Time Graph Neural Networks", for comparison."""

import math

import numpy as np

from constgnn_models.model.stack import Stack
from constgnn_models.sampler.radii import Gain
from constgnn_storage.graph.oracles import Ball


def paper_samples(
    model: Stack, gains: tuple[Gain, ...], features: Ball, epsilon: float, delta: float
) -> list[int] | None:
    """r^(1) to r^(L) of Algorithms 2 and 3. None at epsilon 0, or where a count overflows a float.

    The paper's layers have one matrix and no bias. Here B_op is the largest norm of a layer's [S W], K the
    largest slope, and a layer's output at zero input stands in for sigma(0).
    """
    slope, operator = max(gain.slope for gain in gains), max(gain.joint for gain in gains)
    norms = [features.extent]
    for stage in model.stages:
        at_zero = Ball(stage.update.linear.bias.astype(np.float64), 0.0)
        for step in stage.update.after:
            at_zero = step.image(at_zero)
        norms.append(slope * operator * norms[-1] + float(np.linalg.norm(at_zero.centre)))
    counts = []
    try:
        for level in range(len(gains), 0, -1):
            scale, width = norms[level - 1] * operator * slope, model.widths[level - 1]
            factor, union = (2, 2) if level == 1 else (8, 4)
            counts.append(
                math.ceil(factor * (scale / epsilon) ** 2 * width * math.log(union * width / delta))
            )
            if level > 1:
                # The inner call's delta can pass 1 when epsilon is huge, where the formula has no meaning.
                epsilon, delta = epsilon / (4 * slope * operator), delta * min(1, epsilon / (16 * scale))
    except (ArithmeticError, ValueError):  # the second is for zero times infinity
        return None
    return counts[::-1]
