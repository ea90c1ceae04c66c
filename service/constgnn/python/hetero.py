"""PyG's `HeteroData` as a graph with types."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn.python.arrays import feature_matrix
from constgnn.python.graph_objects import distinct, numbered
from constgnn.python.interface import Node, node_ids
from constgnn.python.pyg_edges import PygEdges, implied_nodes, left_out, pyg_edges, weight_name
from constgnn.python.to_pyg import known_reverses
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.types import RelationKey, spelt
from constgnn_storage.readers import Fill
from constgnn_storage.readers.columns import Columns
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.matrices import dense
from constgnn_storage.readers.precision import matrix_warning
from constgnn_storage.readers.typed import Links, Nodes, typed_graph
from constgnn_storage.readers.weights import is_symmetric, sorted_edges


def from_hetero(
    source: Any, ids: Any, columns: Columns, directed: bool, fill: Fill | None, scratch: Path
) -> GraphData:
    """Node i of type t is "t:i", or with `ids[t]` is named by that. Repeated edges count, as in PyG,
    also those that a later write adds.

    With `directed`, no relation is taken for the reverse of another.
    """
    ids = {} if ids is None else ids
    # PyG does not list a type that only edges name.
    names = list(dict.fromkeys([*source.node_types, *(end for key in source.edge_types for end in key[::2])]))
    if not isinstance(ids, Mapping) or not ids.keys() <= set(names):
        raise InvalidRequest(f"the ids of a HeteroData are a dict of lists, by type: {', '.join(names)}")
    # PyG adds a store for every name that is looked up in it, even a mistyped one.
    stores = {key: store for key, store in source.edge_items() if len(store)}
    weight, own = weight_name(list(stores.values()), columns, "the HeteroData"), dict(source.node_items())
    edges = {
        key: pyg_edges(store, weight, columns, f"relation {spelt(key)}") for key, store in stores.items()
    }
    notes = [
        note for name, store in own.items() for note in left_out(f"type {name}", store, {"x", "num_nodes"})
    ]
    nodes = {
        name: _nodes(name, own.get(name, {}), ids.get(name), edges, fill, scratch, notes) for name in names
    }
    links = [_links(key, each, nodes) for key, each in edges.items()]
    notes += [note for each in edges.values() for note in each.notes]
    data = typed_graph(nodes, links if directed else _paired(links, known_reverses(source)), notes, scratch)
    data = _in_order(data, list(edges))
    return replace(data, counted=True, adj_t=any(each.adj_t for each in edges.values()))


def _in_order(data: GraphData, keys: list[RelationKey]) -> GraphData:
    """A module gets its dicts in the graph's order, and may depend on that."""
    places = np.array([keys.index(each.key) for each in data.relations], np.int32)
    relations = (
        each if each.reverse is None else each._replace(reverse=int(places[each.reverse]))
        for each in sorted(data.relations, key=lambda each: keys.index(each.key))
    )
    return replace(data, relations=tuple(relations), edge_relations=places[data.edge_relations])


def _nodes(
    name: str,
    store: Any,
    ids: Iterable[Node] | None,
    edges: Mapping[RelationKey, PygEdges],
    fill: Fill | None,
    scratch: Path,
    notes: list[str],
) -> Nodes:
    if hasattr(store.get("x"), "columns"):
        raise InvalidRequest(
            f"type {name!r}: its x is a table. Give it only the numbers, in the nodes' order"
        )
    matrix = None
    if "x" in store:
        matrix = dense(given := feature_matrix(store["x"]), scratch, f"type {name!r}")
        notes += matrix_warning(given, f"type {name!r}")
    names = None if ids is None else pa.array(distinct(node_ids(ids)), pa.large_string())
    counts = {len(each) for each in (matrix, names) if each is not None}
    counts |= {int(store["num_nodes"])} if "num_nodes" in store else set()
    if len(counts) > 1:
        raise InvalidRequest(
            f"type {name!r}: its x, num_nodes and ids disagree on its size: {sorted(counts)}"
        )
    if not counts:
        counts = {implied_nodes(store), len(store.get("y", ()))} | {
            max(each.sizes[end], int(np.max(each.ends[end] + 1, initial=0)))
            for key, each in edges.items()
            for end in (0, 1)
            if key[2 * end] == name
        }
    count = max(counts, default=0)
    check_graph_size(f"type {name!r}", count, 0)
    features = np.empty((count, 0), np.float32) if matrix is None else matrix
    return Nodes(counting_ids(count) if names is None else names, features, fill)


def _links(key: RelationKey, edges: PygEdges, nodes: Mapping[str, Nodes]) -> Links:
    try:
        ends = [numbered(edges.ends[end : end + 1], len(nodes[key[2 * end]].ids))[0] for end in (0, 1)]
    except InvalidRequest as error:
        raise InvalidRequest(f"relation {spelt(key)}, {error}") from None
    return Links(key, np.concatenate(ends), edges.weights, None, edges.events)


def _paired(links: list[Links], known: Mapping[RelationKey, str | None]) -> list[Links]:
    """Of two relations that hold each other's edges, keeps one. Of a symmetric one, keeps half.

    A relation whose reverse is `known` is paired with no other.
    """
    waiting, kept = sorted(links, key=lambda each: each.key[1].startswith("rev_")), []
    while waiting:
        own = waiting.pop(0)
        (source, name, target), (sources, targets) = own.key, own.ends
        named = (target, known.get(own.key) or f"rev_{name}", source)
        backwards, keys = (
            sorted_edges(targets, sources, own.weights, own.events),
            [each.key for each in waiting],
        )
        mirrors = [
            each.key
            for each in waiting
            if each.key[::2] == (target, source)
            and (known.get(own.key, each.key[1]), known.get(each.key, name)) == (each.key[1], name)
            and np.array_equal(backwards, sorted_edges(each.ends[0], each.ends[1], each.weights, each.events))
        ]
        if (
            named not in mirrors
            and source == target
            and known.get(own.key, name if len(sources) else None) == name
            and is_symmetric(sources, targets, own.weights, own.events)
        ):
            half = np.flatnonzero(sources <= targets)
            weights = None if own.weights is None else own.weights[half]
            own = Links(own.key, own.ends[:, half], weights, name, own.events and own.events.take(half))
        # Two empty relations, or two that merely happen to agree, are paired only by name.
        elif named in mirrors or (len(mirrors) == 1 and len(sources) and named not in keys):
            own = own._replace(
                reverse=waiting.pop(keys.index(named if named in mirrors else mirrors[0])).key[1]
            )
        kept.append(own)
    return kept
