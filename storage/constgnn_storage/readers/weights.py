"""Edge weights and repeated edges: checking the first, and telling when two lists of edges are the same."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.types import DUPLICATES, LARGEST_WEIGHT
from constgnn_storage.readers.table import first

Duplicates = Literal["merge", "count"]
LEFT_OUT = "times and edge feature vectors are left out"


def left_out_advice(weighted: bool) -> str:
    return LEFT_OUT if weighted else f"{LEFT_OUT}, and weights need --weight-column"


def checked_weights(values: NDArray[Any], edges: int, place: Callable[[int], str]) -> Floats:
    """`place` says where the weight of the edge with a given number came from."""
    if values.shape not in ((edges,), (edges, 1)) or values.dtype.kind not in "biuf":
        raise InvalidRequest(
            f"{place(0)}: the weights hold {values.dtype} of shape {values.shape}; expected one number for "
            f"each of {edges:,} edges"
        )
    values = values.ravel().astype(np.float64)
    if (edge := first(~(np.abs(values) <= LARGEST_WEIGHT))) is not None:
        raise InvalidRequest(
            f"{place(edge)}: the weight is {values[edge]}. A weight is a number between "
            f"{-LARGEST_WEIGHT:g} and {LARGEST_WEIGHT:g}."
        )
    return values.astype(np.float32)


def sorted_edges(sources: Ints32, targets: Ints32, weights: Floats | None) -> NDArray[Any]:
    """Equal for two lists that hold the same edges, as often and with the same weights."""
    rows = np.stack([sources, targets, *([] if weights is None else [(weights + 0).view(np.int32)])])
    return rows[:, np.lexsort(rows)]


def is_symmetric(sources: Ints32, targets: Ints32, weights: Floats | None) -> bool:
    return np.array_equal(sorted_edges(sources, targets, weights), sorted_edges(targets, sources, weights))


def with_duplicates(data: GraphData, duplicates: Duplicates | None) -> GraphData:
    """An adjacency lists an undirected edge both ways, and that is one copy of it."""
    if duplicates not in (None, *DUPLICATES):
        raise InvalidRequest(f"duplicates is 'merge' or 'count', not {duplicates!r:.80}")
    data = replace(data, counted=data.counted if duplicates is None else duplicates == "count")
    valued = data.counted or data.weights is not None
    if data.directed or not (
        valued and data.as_adjacency and is_symmetric(data.sources, data.targets, data.weights)
    ):
        return data
    half = data.sources <= data.targets
    weights = None if data.weights is None else data.weights[half]
    return replace(
        data, sources=data.sources[half], targets=data.targets[half], weights=weights, as_adjacency=False
    )
