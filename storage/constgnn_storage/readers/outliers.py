"""Finding the few feature rows that set the radius, and pulling them in.

Draws grow with the square of the radius of the ball that holds every row, so one stray row taxes all answers.
"""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.features import distances, spill
from constgnn_storage.graph.oracles import block_rows

FEW = 0.01
COSTLY = 2
"""A radius this many times what the other rows need is worth a warning."""
_FEWEST_NODES = 10
_SAMPLE_VALUES = 1 << 22


def outlier_warning(data: GraphData, radius: float) -> str | None:
    """`radius` is the stored ball's. The features are checked float32, here and in `clipped`."""
    if data.types:  # Nothing is drawn from such a graph.
        return None
    nodes = len(data.features)
    if nodes < _FEWEST_NODES or not radius:
        return None
    away = distances(data.features, _middle(data.features, np.arange(nodes)))
    last = nodes - 1 - math.ceil(FEW * nodes)
    usual = float(np.partition(away, last)[last])
    if not 0 < COSTLY * usual <= radius:
        return None
    unit = 10.0 ** (math.floor(math.log10(usual)) - 1)
    limit = math.ceil(usual / unit) * unit
    return (
        f"{(away > limit).sum():,} outlying feature row(s), the farthest that of node "
        f"{data.ids[int(away.argmax())].as_py()!r}, stretch the radius to {radius:.4g}, where {limit:g} "
        f"holds the rest. Sampled answers may cost up to {(radius / limit) ** 2:,.0f} times as much. Correct "
        f"or rescale those rows, or pass --clip {limit:g} to pull them in."
    )


def clipped(data: GraphData, radius: float, scratch: Path | None) -> GraphData:
    """Moves each row that is over `radius` from its type's middle straight towards it, to that distance."""
    if not 0 < radius < math.inf:
        raise InvalidRequest(f"the radius to clip to must be a positive number, not {radius}")
    if not data.features.size:
        raise InvalidRequest("there are no features to clip")
    features, away = data.features, np.zeros(len(data.features))
    types = np.zeros(len(features), np.intp)
    for number, each in enumerate(data.types):
        types[np.asarray(pc.starts_with(data.ids, f"{each.name}:"))] = number
    middles = np.zeros((types.max() + 1, features.shape[1]))
    for number in np.unique(types):
        rows = np.flatnonzero(types == number)
        middles[number] = _middle(features, rows)
        away[rows] = distances(features, middles[number])[rows]

    def blocks() -> Iterator[Floats]:
        step = block_rows(features.shape[1])
        for start in range(0, len(features), step):
            block, lengths = np.array(features[start : start + step]), away[start : start + step]
            far = lengths > radius
            middle = middles[types[start : start + step][far]]
            block[far] = middle + (block[far] - middle) * (radius / lengths[far, None])
            yield block

    centre = "the median row of their type" if data.types else "the median row"
    if moved := int((away > radius).sum()):
        note = (
            f"Clipped {moved:,} feature row(s) to within {radius:g} of {centre}. Answers and their "
            "bounds are for the clipped features."
        )
        features = spill(blocks(), features.shape, scratch)
    else:
        note = f"Clipped nothing: every feature row is within {radius:g} of {centre}."
    return dataclasses.replace(data, features=features, notes=(*data.notes, note))


def _middle(features: Floats, rows: Ints) -> Doubles:
    """Each column's median over evenly spaced `rows`. Unlike the mean, no outlier drags it along."""
    step = math.ceil(len(rows) * features.shape[1] / _SAMPLE_VALUES)
    middle: Doubles = np.median(features[rows[::step]].astype(np.float64), axis=0)
    return middle
