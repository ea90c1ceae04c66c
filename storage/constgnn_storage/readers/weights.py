"""Edge weights and repeated edges: checking the first, and telling when two lists of edges are the same."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.types import DUPLICATES, LARGEST_WEIGHT, spelt
from constgnn_storage.readers.events import marks
from constgnn_storage.readers.precision import rounding_warning
from constgnn_storage.readers.table import first

Duplicates = Literal["merge", "count"]
LEFT_OUT = "a table's times and edge features need --time-column and --edge-feature-columns"


def left_out_advice(weighted: bool) -> str:
    return LEFT_OUT if weighted else f"{LEFT_OUT}, and weights need --weight-column"


def checked_weights(
    values: NDArray[Any], edges: int, place: Callable[[int], str], notes: list[str]
) -> Floats:
    """`place` says where the weight of the edge with a given number came from. Adds to `notes`."""
    if values.shape not in ((edges,), (edges, 1)) or values.dtype.kind not in "biuf":
        raise InvalidRequest(
            f"{place(0)}: the weights hold {values.dtype} of shape {values.shape}; expected one number for "
            f"each of {edges:,} edges"
        )
    notes += rounding_warning(values, place)
    values = values.ravel().astype(np.float64)
    if (edge := first(~(np.abs(values) <= LARGEST_WEIGHT))) is not None:
        raise InvalidRequest(
            f"{place(edge)}: the weight is {values[edge]}. A weight is a number between "
            f"{-LARGEST_WEIGHT:g} and {LARGEST_WEIGHT:g}."
        )
    return values.astype(np.float32)


def sorted_edges(
    sources: Ints32, targets: Ints32, weights: Floats | None, events: EventRows | None = None
) -> NDArray[Any]:
    """Equal for two lists that hold the same edges, as often and with the same weights and events."""
    rows = np.vstack([sources, targets, *([] if (own := marks(weights, events)) is None else [own.T])])
    return rows[:, np.lexsort(rows)]


def is_symmetric(
    sources: Ints32, targets: Ints32, weights: Floats | None, events: EventRows | None = None
) -> bool:
    forth, back = (sorted_edges(*ends, weights, events) for ends in ((sources, targets), (targets, sources)))
    return np.array_equal(forth, back)


def has_repeats(data: GraphData) -> bool:
    keys = np.sort(data.sources.astype(np.int64) << 32 | data.targets)
    return bool((keys[1:] == keys[:-1]).any())


def with_duplicates(data: GraphData, duplicates: Duplicates | None) -> GraphData:
    """Settles whether repeated edges count. Left to itself, it never lets one weight overwrite another."""
    if duplicates not in (None, *DUPLICATES):
        raise InvalidRequest(f"duplicates is 'merge' or 'count', not {duplicates!r:.80}")
    if data.events and duplicates == "merge":
        raise InvalidRequest("with ids, features or times each row is an edge of its own, and none is merged")
    data = replace(data, counted=True) if data.events else data
    data = replace(data, counted=data.counted if duplicates is None else duplicates == "count")
    if data.as_adjacency and not data.directed and (data.counted or data.weights is not None):
        data = _listed_once(data)
    if duplicates is None and not data.counted and data.weights is not None:
        _check_one_weight(data, data.weights)
    return data


def _listed_once(data: GraphData) -> GraphData:
    """An adjacency lists an undirected edge both ways, and that is one copy of it."""
    if is_symmetric(data.sources, data.targets, data.weights, data.events):
        return replace(data.with_edges(np.flatnonzero(data.sources <= data.targets)), as_adjacency=False)
    if data.weights is not None and is_symmetric(data.sources, data.targets, None):
        note = "The weights differ by direction, so the graph is directed."
        return replace(data, directed=True, notes=(*data.notes, note))
    return data


def _check_one_weight(data: GraphData, weights: Floats) -> None:
    sources, targets = data.sources, data.targets
    relations = np.zeros(len(sources), np.int32) if data.edge_relations is None else data.edge_relations
    own = [-1 if each.reverse is None else each.reverse for each in data.relations]
    reverses = np.array(own or [-1 if data.directed else 0], np.int32)[relations]
    # An edge and its reverse are compared in whichever of the two forms comes first.
    turned = (reverses >= 0) & ((reverses < relations) | ((reverses == relations) & (sources > targets)))
    keys = np.where(turned, [targets, sources, reverses], [sources, targets, relations])
    order = np.lexsort(keys)
    keys, ordered = keys[:, order], weights[order]
    clashes = (keys[:, 1:] == keys[:, :-1]).all(axis=0) & (ordered[1:] != ordered[:-1])
    if (at := first(clashes)) is None:
        return
    one, other = order[at : at + 2]
    source, target = (data.ids[int(ends[one])].as_py() for ends in (sources, targets))
    within = f" in {spelt(data.relations[relations[one]].key)}" if data.relations else ""
    raise InvalidRequest(
        f"the edge from {source!r:.80} to {target!r:.80}{within} has two weights, {weights[one]!s} and "
        f"{weights[other]!s}. Pass --duplicates count to keep every copy, as PyG does, or --duplicates merge "
        "to keep only the last weight."
        + " An edge and its reverse are one edge unless you pass --directed."
        * bool(turned[one] != turned[other])
    )
