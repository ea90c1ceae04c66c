"""A networkx graph, with some of its node attributes as the features."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES, GraphData
from constgnn_storage.readers.columns import Weighting, named
from constgnn_storage.readers.fill import ADVICE, Fill, filled
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.precision import rounding_warning
from constgnn_storage.readers.table import Caution, excerpt, listing
from constgnn_storage.readers.weights import checked_weights, left_out_advice


def from_networkx(
    graph: Any,
    attributes: Sequence[str] = (),
    *,
    directed: bool = False,
    weight: Weighting = None,
    fill: Fill | None = None,
    scratch: Path | None = None,
    name: str = "the networkx graph",
) -> GraphData:
    """Ids are the nodes' text. A directed graph stays so; `directed` turns other edges into two.

    As in PyG's `from_networkx`, the attribute `edge_weight` gives the weights unless `weight` names another.
    """
    numbers = {node: number for number, node in enumerate(graph)}
    ids = _ids(graph, name)
    ends = np.array([(numbers[u], numbers[v]) for u, v in graph.edges()], np.int32).reshape(-1, 2).T
    notes, on_edges = [], list({key: None for _, _, values in graph.edges(data=True) for key in values})
    cautions: list[str] = []
    weight = "edge_weight" if weight is None and "edge_weight" in on_edges else weight
    weighed = _key(on_edges, weight, name, "edge") if weight else None
    weights = _weights(graph, weighed, name, cautions) if weight else None
    if directed and not graph.is_directed():
        notes.append("is undirected, so each edge counts in both directions")
        weights = None if weights is None else np.concatenate([weights, weights[ends[0] != ends[1]]])
        ends = np.concatenate([ends, ends[::-1, ends[0] != ends[1]]], axis=1)
    if ignored := listing(repr(key) for key in on_edges if key != weighed):
        notes.append(f"ignored edge attribute(s) {ignored}; {left_out_advice(bool(weight))}")

    keys = list({key: None for _, values in graph.nodes(data=True) for key in values})
    chosen = [_key(keys, choice, name, "node") for choice in attributes]
    if others := [repr(key) for key in keys if key not in chosen]:
        advice = "" if chosen else "; --feature-columns names those that are features"
        notes.append(f"ignored node attribute(s) {listing(others)}{advice}")
    parts = [_values(graph, key, fill is not None, name, cautions) for key in chosen]
    features = np.hstack([np.empty((len(ids), 0), np.float32), *parts])
    check_width(name, features.shape[1])
    sources, targets = np.ascontiguousarray(ends)
    told = (*(f"{name}: {note}." for note in notes), *cautions)
    data = GraphData(ids, sources, targets, features, directed or graph.is_directed(), told, weights=weights)
    return filled(data, fill, scratch)


def _ids(graph: Any, name: str) -> pa.LargeStringArray:
    ids = [str(node) for node in graph]
    if not ids:
        raise InvalidRequest(f"{name}: has no nodes.")
    for node, count in Counter(ids).items():
        if count > 1:
            raise InvalidRequest(f"{name}: {count} nodes have the id {excerpt(node)}, since ids are text.")
        if not 0 < len(node.encode(errors="replace")) <= MAX_ID_BYTES:
            raise InvalidRequest(f"{name}: the id {excerpt(node)} must have 1 to {MAX_ID_BYTES} bytes.")
    try:
        return pa.array(ids, pa.large_string())
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{name}: the id {excerpt(error.object)} is not valid Unicode.") from error


def _key(keys: list[Any], choice: str, name: str, owner: str) -> Any:
    found = named(choice, list(map(str, keys)))
    if len(found) != 1:
        there = listing(map(repr, keys)) or "none"
        raise InvalidRequest(f"{name}: no one {owner} attribute is named {choice!r}. There are: {there}.")
    return keys[found[0]]


def _weights(graph: Any, key: Any, name: str, notes: list[str]) -> Floats:
    edges = list(graph.edges(data=key))

    def place(edge: int) -> str:
        return f"{name}, the edge from {excerpt(str(edges[edge][0]))} to {excerpt(str(edges[edge][1]))}"

    values = np.empty(len(edges))
    for edge, (_, _, value) in enumerate(edges):
        try:
            values[edge] = float(value)
        except (ValueError, TypeError, OverflowError):
            raise InvalidRequest(f"{place(edge)}: its {key!r} is {value!r:.80}, not a number.") from None
    return checked_weights(values, len(edges), place, notes)


def _values(graph: Any, key: Any, gaps: bool, name: str, notes: list[str]) -> Floats:
    """One row a node, of a number or a vector. NaN where a node has none."""
    rows: Floats | None = None
    rounded: list[Caution] = []
    for number, (node, value) in enumerate(graph.nodes(data=key)):
        where = f"{name}: the attribute {key!r} of node {excerpt(str(node))}"
        if value is None or (isinstance(value, str) and not value.strip()):
            if not gaps:
                raise InvalidRequest(f"{where} is missing. Give it a value, or {ADVICE}.")
            continue
        try:
            row = np.asarray(value.tolist() if hasattr(value, "tolist") else value, np.float64).ravel()
        except (ValueError, TypeError, OverflowError):
            raise InvalidRequest(f"{where} is {excerpt(str(value))}, which is not a number.") from None
        if rows is None:
            rows = np.full((len(graph), len(row)), np.nan, np.float32)
        if len(row) != rows.shape[1]:
            raise InvalidRequest(f"{where} has {len(row)} numbers, where others have {rows.shape[1]}.")
        with np.errstate(over="ignore"):  # The store names a value that is too large.
            rows[number] = row
        if not rounded and (rows[number] != row).any():
            rounded = rounding_warning(row, lambda _: where)  # noqa: B023 (called at once)
    if rows is None:
        raise InvalidRequest(f"{name}: no node has a value for the attribute {key!r}.")
    notes += rounded
    return rows
