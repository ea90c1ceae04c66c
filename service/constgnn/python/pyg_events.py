"""The features, times and ids of the edges in a `Data`, or in one relation of a `HeteroData`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from constgnn.python.arrays import as_array
from constgnn.python.interface import node_id
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.events import EventRows
from constgnn_storage.readers.columns import Columns, Weighting
from constgnn_storage.readers.events import checked_edge_features, read_times
from constgnn_storage.writes.changes import check_id


def time_name(store: Any, columns: Columns) -> str | None:
    """`time` is that of the edges only if it has a number for each of those, and not for each node."""
    if columns.time is not None or getattr(store, "edge_index", None) is None:
        return columns.time or None
    count = store.edge_index.shape[1]
    of_edges = torch.is_tensor(time := store.get("time")) and time.shape[:1] == (count,)
    of_nodes = "x" in store and len(store["x"]) == count
    return "edge_time" if "edge_time" in store else "time" if of_edges and not of_nodes else None


def may_be_weights(store: Any) -> bool:
    """Integers in one column are categories."""
    held = store.get("edge_attr")
    return torch.is_tensor(held) and held.is_floating_point() and held.shape[1:] in ((), (1,))


def pyg_events(
    store: Any, count: int, columns: Columns, weight: Weighting, owner: str
) -> tuple[EventRows | None, set[str]]:
    """With the attributes that were read. `count` is the number of edges."""
    time, unclear = time_name(store, columns), may_be_weights(store)
    chosen = columns.edge_features
    if chosen is None:
        same = (
            unclear
            and "edge_weight" in store
            and torch.equal(store["edge_attr"].flatten(), store["edge_weight"].flatten())
        )
        chosen = ["edge_attr"] * (
            weight != "edge_attr" and not same and bool(time or not unclear or columns.weighting is None)
        )
    chosen, key = [name for name in chosen if name in store], columns.edge_id
    time, key = (name if name and name in store else None for name in (time, key))
    if (
        not (used := {name for name in (*chosen, time, key) if name})
        or getattr(store, "edge_index", None) is None
    ):
        return None, set()
    for name in used:
        if not hasattr(store[name], "__len__") or len(store[name]) != count:
            raise InvalidRequest(f"{owner}: its {name} must have a row for each of its {count:,} edges")
    features = times = ids = None
    if chosen:
        parts = [as_array(store[name], f"the {name}") for name in chosen]
        if any(part.ndim > 2 or part.dtype.kind not in "biuf" for part in parts):
            raise InvalidRequest(
                f"{owner}: its {' and '.join(chosen)} must be numbers, of shape (edges, features)"
            )
        features = checked_edge_features(np.column_stack(parts), lambda at: f"{owner}, edge {at}")
    if time:
        cells = pa.array(as_array(store[time], "the times").ravel())
        times = read_times(cells, lambda at: f"{owner}, {time}[{at}]", set()) if count else np.empty(0)
    if key:
        names = store[key].tolist() if hasattr(store[key], "tolist") else store[key]
        ids = pa.array(
            [check_id(node_id(name), "edge id") if name != "" else "" for name in names], pa.large_string()
        )
    unclear = unclear and "edge_attr" in chosen and columns.edge_features is None and weight is None
    return replace(EventRows.of(count, features, times, ids), maybe_weights=unclear), used
