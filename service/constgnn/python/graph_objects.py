"""Graphs as Python programs hold them: edge arrays, sparse matrices, networkx graphs and PyG's `Data`."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from scipy import sparse

from constgnn.python.interface import Node, node_id, node_ids
from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers import Fill, from_networkx, from_sparse, with_features
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.weights import checked_weights, is_symmetric
from constgnn_storage.writes.changes import check_id


def from_object(
    source: Any,
    features: Any,
    ids: Iterable[Node] | None,
    attributes: Sequence[str],
    directed: bool,
    fill: Fill | None,
    scratch: Path,
    *,
    weight: str | None,
    weights: Any,
    counted: bool,
    by_id: bool,
) -> GraphData:
    """Row i of `features` belongs to `ids[i]`, or without them to the source's i-th node.

    With `by_id`, a table will bring the features, and the integers in an array of edges are its ids.
    """
    names = None if ids is None else distinct(node_ids(ids))
    is_pyg = any(kind.__module__.startswith("torch_geometric.data") for kind in type(source).__mro__)
    if attributes and (features is not None or not isinstance(source, networkx.Graph)):
        raise InvalidRequest("feature_columns goes with a feature file, or with a networkx graph alone")
    listed = not (is_pyg or isinstance(source, networkx.Graph) or sparse.issparse(source))
    if (weight if listed else weights) is not None:
        raise InvalidRequest("an array of edges takes weights=, and every other source weight_column=")
    own_features = features is None and not by_id
    given = getattr(source, "x", None) if is_pyg and own_features else features
    matrix = None if given is None else feature_matrix(given)
    if is_pyg:
        data = _from_pyg(source, names, directed, own_features, weight, counted)
    elif isinstance(source, networkx.Graph):
        data = from_networkx(source, attributes, directed=directed, weight=weight, fill=fill, scratch=scratch)
        data = _in_order(data, names) if names else data if matrix is None else _by_position(data)
    elif sparse.issparse(source):
        data = _renamed(from_sparse(source, directed=directed, weight=weight), names)
    else:
        data = _from_edges(source, names, None if matrix is None else matrix.shape[0], directed, by_id)
        data = data if weights is None else _weighted(data, weights, "weights")
    return data if matrix is None else with_features(data, matrix, fill=fill, scratch=scratch)


def feature_matrix(features: Any) -> Any:
    """As a numpy array or a scipy sparse one."""
    matrix = features if sparse.issparse(features) else as_array(features, "the features")
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InvalidRequest(
            f"the features hold {matrix.dtype} of shape {matrix.shape}; expected real numbers, one row a node"
        )
    return matrix


def _from_pyg(
    source: Any,
    names: list[str] | None,
    directed: bool,
    own_features: bool,
    weight: str | None,
    counted: bool,
) -> GraphData:
    if getattr(source, "edge_index", None) is None:
        raise InvalidRequest(
            f"this {type(source).__name__} has no edge_index: pass one Data, such as dataset[0]"
        )
    sized = "num_nodes" in source or source.x is not None  # otherwise PyG guesses, with a warning
    data = _from_edges(source.edge_index, names, source.num_nodes if sized else None, directed)
    if weight is not None:
        if weight not in source:
            raise InvalidRequest(f"the Data has no {weight!r:.80}: it has {', '.join(sorted(source.keys()))}")
        data = _weighted(data, source[weight], weight)
    notes, valued = [], counted or weight is not None
    if not (
        directed or (is_symmetric(data.sources, data.targets, data.weights) if valued else _symmetric(data))
    ):
        directed = True
        notes.append("The Data lists some edges one way only, so it is directed, as it is to PyG.")
    notes += left_out("The Data", source, {"edge_index", "num_nodes", "x" if own_features else None, weight})
    return replace(data, directed=directed, notes=tuple(notes))


def _weighted(data: GraphData, weights: Any, name: str) -> GraphData:
    values = as_array(weights, "the weights")
    return replace(data, weights=checked_weights(values, len(data.sources), lambda edge: f"{name}[{edge}]"))


def left_out(owner: str, store: Any, used: Set[str | None]) -> list[str]:
    """A note of the attributes that were not loaded, if there are any."""
    ignored = ", ".join(sorted(set(store.keys()) - used))
    of_edges = "; times and edge feature vectors are left out, and weight_column= names the weights"
    return [f"{owner}: ignored {ignored}{of_edges if 'edge_index' in store else ''}."] if ignored else []


def _symmetric(data: GraphData) -> bool:
    entries = np.ones(len(data.sources), np.bool_), (data.sources, data.targets)
    matrix = sparse.csr_array(entries, (len(data.ids),) * 2)
    return not (matrix != matrix.T).nnz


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
        raise InvalidRequest("the edges are a sparse tensor: pass its indices, as an edge_index")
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


def as_array(value: Any, what: str) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if np.ma.is_masked(value):
        raise InvalidRequest(f"{what} have masked values: fill them in, with NaN if you pass fill=")
    try:
        return np.asarray(value)
    except ValueError:
        raise InvalidRequest(f"{what} have rows of different lengths") from None
