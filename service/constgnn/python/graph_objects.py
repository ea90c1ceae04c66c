"""Graphs as Python programs hold them: edge arrays, sparse matrices, networkx graphs and PyG's `Data`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from scipy import sparse

from constgnn.python.arrays import as_array, feature_matrix
from constgnn.python.interface import Node, node_id, node_ids
from constgnn.python.pyg_edges import declared_sizes, implied_nodes, pyg_edges, weight_name
from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers import Duplicates, Fill, from_networkx, from_sparse, with_features
from constgnn_storage.readers.columns import Columns
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.precision import matrix_warning
from constgnn_storage.readers.typed import with_relations
from constgnn_storage.readers.weights import checked_weights, has_repeats, is_symmetric
from constgnn_storage.writes.changes import check_id


def from_object(
    source: Any,
    features: Any,
    ids: Iterable[Node] | None,
    attributes: Sequence[str],
    directed: bool | None,
    fill: Fill | None,
    scratch: Path,
    *,
    columns: Columns,
    weights: Any,
    duplicates: Duplicates | None,
    by_id: bool,
) -> GraphData:
    """Row i of `features` belongs to `ids[i]`, or without them to the source's i-th node.

    With `by_id`, a table will bring the features, and the integers in an array of edges are its ids.
    """
    names, weight = None if ids is None else distinct(node_ids(ids)), columns.weighting
    is_pyg = any(kind.__module__.startswith("torch_geometric.data") for kind in type(source).__mro__)
    if attributes and (features is not None or not isinstance(source, networkx.Graph)):
        raise InvalidRequest("feature_columns goes with a feature file, or with a networkx graph alone")
    if columns.of_events and not is_pyg:
        raise InvalidRequest("the edges' ids, features and times come from a table, a Data or a HeteroData")
    listed = not (is_pyg or isinstance(source, networkx.Graph) or sparse.issparse(source))
    if (weight or None if listed else weights) is not None:
        raise InvalidRequest("an array of edges takes weights=, and every other source weight_column=")
    own_features = features is None and not by_id
    given = getattr(source, "x", None) if is_pyg and own_features else features
    matrix = None if given is None else feature_matrix(given)
    rows = None if matrix is None else matrix.shape[0]
    if is_pyg:
        data = _from_pyg(source, names, rows, own_features, columns)
        if "edge_type" in source:
            data = replace(data, directed=True, counted=True)
            return _with_relations(_with_matrix(data, matrix, fill, scratch), source, by_id)
        data = _as_in_pyg(data, bool(directed), duplicates, "The Data")
    elif isinstance(source, networkx.Graph):
        data = from_networkx(
            source, attributes, directed=bool(directed), weight=weight, fill=fill, scratch=scratch
        )
        data = _in_order(data, names) if names else data if matrix is None else _by_position(data)
        data = replace(data, counted=source.is_multigraph() and has_repeats(data))
    elif sparse.issparse(source):
        data = _renamed(from_sparse(source, directed=bool(directed), weight=weight), names)
        # One triangle is the usual way to list each undirected edge once.
        if (
            directed is not False
            and (data.sources < data.targets).any()
            and (data.sources > data.targets).any()
        ):
            data = _as_in_pyg(data, bool(directed), duplicates, "The matrix")
    else:
        data = _from_edges(source, names, rows or max(declared_sizes(source)) or None, bool(directed), by_id)
        data = data if weights is None else _weighted(data, weights)
        if torch.is_tensor(source) and data.as_adjacency and directed is not False:
            data = _as_in_pyg(data, bool(directed), duplicates, "The edge_index")
    return _with_matrix(data, matrix, fill, scratch)


def _with_relations(data: GraphData, source: Any, by_id: bool) -> GraphData:
    """Each value of `edge_type` names a relation."""
    numbers = as_array(source["edge_type"], "the edge types")
    if numbers.shape != data.sources.shape or numbers.dtype.kind not in "iu" or numbers.min(initial=0) < 0:
        raise InvalidRequest("the Data's edge_type must hold one whole number from 0 for each edge")
    if by_id:
        raise InvalidRequest("a Data with an edge_type holds its own features: set its x")
    names, places = np.unique(numbers, return_inverse=True)
    return with_relations(data, list(map(str, names.tolist() or [0])), places.astype(np.int32))


def _with_matrix(data: GraphData, matrix: Any, fill: Fill | None, scratch: Path) -> GraphData:
    if matrix is None:
        return data
    data = with_features(data, matrix, fill=fill, scratch=scratch)
    return replace(data, notes=(*data.notes, *matrix_warning(matrix, "the feature matrix")))


def _from_pyg(
    source: Any, names: list[str] | None, rows: int | None, own_features: bool, columns: Columns
) -> GraphData:
    if not hasattr(source, "keys"):
        raise InvalidRequest(f"this {type(source).__name__} is no graph: pass one Data, such as dataset[0]")
    used = {"num_nodes", "edge_type", *["x"] * own_features}
    edges = pyg_edges(source, weight_name([source], columns, "the Data"), columns, "the Data", used)
    if "num_nodes" in source or "x" in source:
        count = source.num_nodes
    else:  # PyG would guess, with a warning.
        count = rows or max(len(names or ()), implied_nodes(source), *edges.sizes) or None
    data = _from_edges(edges.ends, names, count, False)
    return replace(
        data, weights=edges.weights, notes=tuple(edges.notes), adj_t=edges.adj_t, events=edges.events
    )


def _as_in_pyg(data: GraphData, directed: bool, duplicates: Duplicates | None, owner: str) -> GraphData:
    """PyG follows each listed edge one way, and each time. A graph is counted only if it has to be, since
    nothing can be sampled from a counted one.
    """
    copies: NDArray[Any] = np.ones(len(data.sources), np.bool_ if duplicates == "merge" else np.int32)
    matrix = sparse.csr_array((copies, (data.sources, data.targets)), (len(data.ids),) * 2)
    data = replace(data, directed=directed, counted=matrix.nnz < len(data.sources))
    if directed:
        return data
    if (matrix != matrix.T).nnz:
        cause = "lists some edges one way only"
    elif data.weights is not None and not is_symmetric(data.sources, data.targets, data.weights):
        cause = "has weights that differ by direction"
    elif data.events and not is_symmetric(data.sources, data.targets, data.weights, data.events):
        cause = "has edges whose features or times differ by direction"
    else:
        return data
    note = f"{owner} {cause}, so the graph is directed, as it is to PyG."
    return replace(data, directed=True, notes=(*data.notes, note))


def _weighted(data: GraphData, weights: Any) -> GraphData:
    values, notes = as_array(weights, "the weights"), list(data.notes)
    checked = checked_weights(values, len(data.sources), lambda edge: f"weights[{edge}]", notes)
    return replace(data, weights=checked, notes=tuple(notes))


def _from_edges(
    source: Any, names: list[str] | None, rows: int | None, directed: bool, by_id: bool = False
) -> GraphData:
    """Integers are node numbers, and text is ids. `rows` is the number of nodes, if the features give one."""
    is_array = isinstance(source, np.ndarray | torch.Tensor)
    edges, notes = _edge_array(source), []
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iufUOT":
        found = f"{edges.dtype} of shape {edges.shape}" if edges.ndim else f"a {type(source).__name__}"
        raise InvalidRequest(
            f"cannot read {found} as a graph: pass a path, edges of shape (2, m) or (m, 2), a networkx "
            "graph, a PyG Data, or an adjacency matrix as scipy.sparse.csr_array(matrix)"
        )
    as_pairs = edges.shape[0] != 2 or (edges.shape[1] == 2 and not is_array)
    if edges.shape == (2, 2):
        notes.append(f"The edges are 2 by 2, and each {'row' if as_pairs else 'column'} was taken as one.")
    edges = edges.T if as_pairs else edges
    if edges.dtype.kind in "iuf" and not (by_id and edges.dtype.kind != "f"):
        count = len(names) if names and rows is None else rows
        ends, nodes = numbered(edges, count)
        ids, rename = counting_ids(nodes), names
    elif rows is not None and not names:
        raise InvalidRequest("the edges name their nodes, so pass ids=, the node of each row of the features")
    else:
        ends, ids = _named(edges, names)
        rename = None
    if not len(ids):
        raise InvalidRequest("the graph has no nodes: create() makes an empty one")
    features = np.empty((len(ids), 0), np.float32)
    return _renamed(GraphData(ids, ends[0], ends[1], features, directed, tuple(notes), not as_pairs), rename)


def _edge_array(source: Any) -> NDArray[Any]:
    if isinstance(source, torch.Tensor) and source.layout != torch.strided:
        raise InvalidRequest(
            "the edges are a sparse tensor: pass Data(adj_t=tensor) if row i lists the sources of node i, as "
            "PyG's layers read it, and otherwise Data(adj_t=tensor.t())"
        )
    if hasattr(source, "__array__") or isinstance(source, dict) or not isinstance(source, Iterable):
        return as_array(source, "the edges")
    edges = as_array(rows := list(source), "the edges")
    if edges.dtype.kind == "U":  # numpy would have turned a NaN among the ids into the node "nan"
        return np.array(rows, object)
    return edges.reshape(2, 0) if edges.shape == (0,) else edges


def numbered(edges: NDArray[Any], count: int | None) -> tuple[Ints32, int]:
    valid = edges >= 0
    if edges.dtype.kind == "f":  # past the mantissa, neighbouring numbers were already rounded into one
        valid &= (edges == np.floor(edges)) & (edges < 2.0 ** (np.finfo(edges.dtype).nmant + 1))
    if count is not None:
        valid &= edges < count
    if not valid.all():
        edge, end = np.argwhere(~valid.T)[0]
        span = "from 0" if count is None else f"from 0 to {count - 1}, one for each row of features or id"
        raise InvalidRequest(
            f"edge {edge}: {edges[end, edge]} is not a node number. Integers count {span}; to use them as "
            "ids, pass edges.astype(str)"
        )
    count = (int(edges.max()) + 1 if edges.size else 0) if count is None else count
    check_graph_size("the edges, whose integers count nodes from 0", count, edges.shape[1])
    return np.ascontiguousarray(edges, np.int32), count


def _named(edges: NDArray[Any], names: list[str] | None) -> tuple[Ints32, pa.LargeStringArray]:
    texts = [node_id(node) for node in edges.T.ravel().tolist()]
    names = names or distinct(list(dict.fromkeys(texts)))
    numbers = {name: number for number, name in enumerate(names)}
    try:
        ends = np.array([numbers[text] for text in texts], np.int32)
    except KeyError as error:
        raise InvalidRequest(f"the edges name node {error.args[0][:80]!r}, which is not in ids") from None
    return np.ascontiguousarray(ends.reshape(-1, 2).T), pa.array(names, pa.large_string())


def _renamed(data: GraphData, names: list[str] | None) -> GraphData:
    if names is None:
        return data
    if len(names) != len(data.ids):
        raise InvalidRequest(f"there are {len(names):,} ids for {len(data.ids):,} nodes")
    return replace(data, ids=pa.array(names, pa.large_string()))


def _in_order(data: GraphData, names: list[str]) -> GraphData:
    """The same graph, with `names[i]` as its i-th node."""
    own, numbers = data.ids.to_pylist(), {name: number for number, name in enumerate(names)}
    if odd := sorted(numbers.keys() ^ set(own)):
        raise InvalidRequest(f"node {odd[0][:80]!r} is in only one of ids and the networkx graph")
    moved = np.array([numbers[name] for name in own], np.int32)
    return replace(
        _renamed(data, names),
        sources=moved[data.sources],
        targets=moved[data.targets],
        features=data.features[np.argsort(moved)],
    )


def _by_position(data: GraphData) -> GraphData:
    """networkx keeps nodes in the order that they were added, which is easily mistaken for their numbers."""
    own = data.ids.to_pylist()
    if all(node.isdecimal() for node in own) and own != sorted(own, key=int):
        raise InvalidRequest(
            f"the networkx graph lists its nodes as {', '.join(own[:5])}, ..., so the order of the feature "
            "rows is unclear: pass ids=sorted(graph) or ids=list(graph)"
        )
    return replace(data, notes=(*data.notes, "The feature rows follow the order of list(graph)."))


def distinct(names: list[str]) -> list[str]:
    if not names:
        raise InvalidRequest("there are no ids: create() makes an empty graph")
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidRequest(f"the id {name[:80]!r} is given {count} times")
        check_id(name, "node id")
    return names
