"""PyG's `HeteroData` as a graph with types."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn.python.graph_objects import as_array, distinct, feature_matrix, left_out, numbered
from constgnn.python.interface import Node, node_ids
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.types import RelationKey, spelt
from constgnn_storage.readers import Fill
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.matrices import dense
from constgnn_storage.readers.typed import Links, Nodes, typed_graph
from constgnn_storage.readers.weights import checked_weights, is_symmetric, sorted_edges


def from_hetero(
    source: Any, ids: Any, weight: str | None, directed: bool, fill: Fill | None, scratch: Path
) -> GraphData:
    """Node i of type t is "t:i", or with `ids[t]` is named by that. Repeated edges count, as in PyG.

    With `directed`, no relation is taken for the reverse of another.
    """
    ids = {} if ids is None else ids
    # PyG does not list a type that only edges name.
    names = list(dict.fromkeys([*source.node_types, *(end for key in source.edge_types for end in key[::2])]))
    if not isinstance(ids, Mapping) or not ids.keys() <= set(names):
        raise InvalidRequest(f"the ids of a HeteroData are a dict of lists, by type: {', '.join(names)}")
    # PyG adds a store for every name that is looked up in it, even a mistyped one.
    stores = {key: store for key, store in source.edge_items() if len(store)}
    if weight is not None and not any(weight in store for store in stores.values()):
        raise InvalidRequest(f"no relation of this HeteroData has the attribute {weight!r:.80}")
    weight, own = weight or "edge_weight", dict(source.node_items())
    nodes = {name: _nodes(name, own.get(name, {}), ids.get(name), stores, fill, scratch) for name in names}
    links = [_links(key, store, nodes, weight) for key, store in stores.items()]
    notes = [
        *(
            note
            for name, store in own.items()
            for note in left_out(f"Type {name}", store, {"x", "num_nodes"})
        ),
        *(
            note
            for key, store in stores.items()
            for note in left_out(f"Relation {spelt(key)}", store, {"edge_index", weight})
        ),
    ]
    data = typed_graph(nodes, links if directed else _paired(links), notes, scratch)
    return replace(data, counted=any(map(_has_repeats, links)))


def _nodes(
    name: str,
    store: Any,
    ids: Iterable[Node] | None,
    edges: Mapping[RelationKey, Any],
    fill: Fill | None,
    scratch: Path,
) -> Nodes:
    if hasattr(store.get("x"), "columns"):
        raise InvalidRequest(
            f"type {name!r}: its x is a table. Give it only the numbers, in the nodes' order"
        )
    matrix = dense(feature_matrix(store["x"]), scratch, f"type {name!r}") if "x" in store else None
    names = None if ids is None else pa.array(distinct(node_ids(ids)), pa.large_string())
    counts = {len(each) for each in (matrix, names) if each is not None}
    counts |= {int(store["num_nodes"])} if "num_nodes" in store else set()
    if len(counts) > 1:
        raise InvalidRequest(
            f"type {name!r}: its x, num_nodes and ids disagree on its size: {sorted(counts)}"
        )
    if not counts:
        counts = {len(store[key]) for key in ("node_id", "n_id", "y") if key in store} | {
            int(each["edge_index"][end].max()) + 1
            for key, each in edges.items()
            for end in (0, 1)
            if key[2 * end] == name and "edge_index" in each and each["edge_index"].shape[-1]
        }
    count = max(counts, default=0)
    check_graph_size(f"type {name!r}", count, 0)
    features = np.empty((count, 0), np.float32) if matrix is None else matrix
    return Nodes(counting_ids(count) if names is None else names, features, fill)


def _links(key: RelationKey, store: Any, nodes: Mapping[str, Nodes], weight: str) -> Links:
    name = f"relation {spelt(key)}"
    edges = as_array(store["edge_index"], "the edges") if "edge_index" in store else np.empty(0)
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iuf":
        raise InvalidRequest(f"{name} has no edge_index of shape (2, m)")
    try:
        ends = [numbered(edges[end : end + 1], len(nodes[key[2 * end]].ids))[0] for end in (0, 1)]
    except InvalidRequest as error:
        raise InvalidRequest(f"{name}, {error}") from None
    if weight not in store:
        return Links(key, np.concatenate(ends))
    values = as_array(store[weight], "the weights")
    weights = checked_weights(values, edges.shape[1], lambda edge: f"{name}, {weight}[{edge}]")
    return Links(key, np.concatenate(ends), weights)


def _paired(links: list[Links]) -> list[Links]:
    """Of two relations that hold each other's edges, keeps one. Of a symmetric one, keeps half."""
    waiting, kept = sorted(links, key=lambda each: each.key[1].startswith("rev_")), []
    while waiting:
        own = waiting.pop(0)
        (source, name, target), (sources, targets) = own.key, own.ends
        named = (target, f"rev_{name}", source)
        backwards, keys = sorted_edges(targets, sources, own.weights), [each.key for each in waiting]
        mirrors = [
            each.key
            for each in waiting
            if each.key[::2] == (target, source)
            and np.array_equal(backwards, sorted_edges(each.ends[0], each.ends[1], each.weights))
        ]
        if (
            named not in mirrors
            and source == target
            and len(sources)
            and is_symmetric(sources, targets, own.weights)
        ):
            half = sources <= targets
            own = Links(own.key, own.ends[:, half], None if own.weights is None else own.weights[half], name)
        # Two empty relations, or two that merely happen to agree, are paired only by name.
        elif named in mirrors or (len(mirrors) == 1 and len(sources) and named not in keys):
            own = own._replace(
                reverse=waiting.pop(keys.index(named if named in mirrors else mirrors[0])).key[1]
            )
        kept.append(own)
    return kept


def _has_repeats(links: Links) -> bool:
    return len(np.unique(links.ends[0].astype(np.int64) << 32 | links.ends[1])) < len(links.ends[0])
