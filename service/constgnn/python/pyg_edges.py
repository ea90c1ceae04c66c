"""The edges of a PyG `Data`, or of one relation of a `HeteroData`, as PyG's layers read them."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from constgnn.python.arrays import as_array
from constgnn.python.pyg_events import may_be_weights, pyg_events, time_name
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.events import EventRows
from constgnn_storage.readers.columns import Columns, Weighting
from constgnn_storage.readers.weights import checked_weights

_OF_EACH_NODE = ("pos", "batch", "node_type", "node_id", "n_id")


class PygEdges(NamedTuple):
    ends: NDArray[Any]
    """Shape (2, m). The numbers in it are not checked yet."""
    weights: Floats | None
    sizes: tuple[int, int]
    """How many sources and targets the edges are known to be among. There may be more."""
    notes: list[str]
    adj_t: bool
    """See `GraphInfo.adj_t`."""
    events: EventRows | None


def weight_name(stores: Sequence[Any], columns: Columns, owner: str) -> Weighting:
    """The attribute that holds the weights. None leaves only the values of an `adj_t`."""
    for name in filter(None, (weight := columns.weighting, *columns.of_events)):
        if not any(name in store for store in stores):
            held = ", ".join(sorted({key for store in stores for key in store.keys()}))  # noqa: SIM118 (a Data)
            raise InvalidRequest(f"{owner} has no edge attribute {name!r:.80}: it has {held}")
    if weight is not None:
        return weight
    listed = [store for store in stores if getattr(store, "edge_index", None) is not None]
    otherwise = "edge_weight" if any("edge_weight" in store for store in listed) else None
    unclear = [
        may_be_weights(store) and not time_name(store, columns)
        for store in listed
        if "edge_attr" in store and not _same(store["edge_attr"], store.get("edge_weight"))
    ]
    if unclear and all(unclear) and columns.edge_features is None:
        raise InvalidRequest(
            f"{owner} has an edge_attr of one number for each edge, which modules use in three ways: pass "
            'edge_feature_columns=["edge_attr"] if yours takes it as a feature, weight_column="edge_attr" '
            "if as weights, or else weight_column=" + (f'"{otherwise}"' if otherwise else "False")
        )
    return otherwise


def pyg_edges(
    store: Any, weight: Weighting, columns: Columns, owner: str, used: Set[str] = frozenset()
) -> PygEdges:
    """`weight` comes from `weight_name`. The notes list the attributes that are neither edges nor `used`."""
    index, adjacency = getattr(store, "edge_index", None), getattr(store, "adj_t", None)
    if index is None and adjacency is None:
        raise InvalidRequest(f"{owner} has neither an edge_index nor an adj_t")
    notes: list[str] = []
    held, name, sizes = None, "adj_t", declared_sizes(index)
    if adjacency is not None:
        entries, held, sizes = _entries(adjacency, owner)
    edges = entries if index is None else as_array(index, "the edges")
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iuf":
        raise InvalidRequest(f"{owner} has no edge_index of shape (2, m)")
    values = weights = None
    if weight and weight in store:
        values, name = as_array(store[weight], "the weights"), weight
    elif index is None and weight is not False and held is not None and (held != 1).any():
        values = held
    if values is not None:
        weights = checked_weights(values, edges.shape[1], lambda at: f"{owner}, {name}[{at}]", notes)
        if name != "edge_weight":
            notes.append(f"{owner}: the weights are its {name}; weight_column=False leaves them out.")
    if index is not None and adjacency is not None:
        _check_agree(edges, weights, entries, None if weight is False else held, owner)
    events, read = pyg_events(store, edges.shape[1], columns, weight, owner)
    notes += left_out(owner, store, {"edge_index", "adj_t", name, *used, *read})
    adj_t = index is None and (weights is not None or bool((edges[0] == edges[1]).any()))
    return PygEdges(edges, weights, sizes, notes, adj_t, events)


def declared_sizes(index: Any) -> tuple[int, int]:
    """PyG's `EdgeIndex` may know how many nodes there are."""
    sources, targets = index.sparse_size() if hasattr(index, "sparse_size") else (0, 0)
    return sources or 0, targets or 0


def implied_nodes(store: Any) -> int:
    """Without `x` and `num_nodes`, other attributes may show nodes that no edge names."""
    return max((len(store[key]) for key in _OF_EACH_NODE if key in store), default=0)


def left_out(owner: str, store: Any, used: Set[str]) -> list[str]:
    """A note of the attributes that were not loaded, if there are any."""
    ignored = ", ".join(sorted(set(store.keys()) - used))
    of_edges = "; weight_column=, edge_feature_columns= and time_column= name those to load"
    return [f"{owner}: ignored {ignored}{of_edges if 'edge_index' in used else ''}."] if ignored else []


def _same(one: Any, other: Any) -> bool:
    return torch.is_tensor(one) and torch.is_tensor(other) and torch.equal(one.flatten(), other.flatten())


def _entries(adj_t: Any, owner: str) -> tuple[NDArray[Any], NDArray[Any] | None, tuple[int, int]]:
    """Row i of `adj_t` lists the sources of node i. A stored zero is an edge, as it is to PyG."""
    if hasattr(adj_t, "to_torch_sparse_coo_tensor"):  # torch_sparse's SparseTensor
        (targets, sources, values), shape = adj_t.coo(), adj_t.sparse_sizes()
    elif torch.is_tensor(adj_t) and adj_t.dim() >= 2:
        entries, shape = adj_t.detach().cpu().to_sparse(layout=torch.sparse_coo).coalesce(), adj_t.shape
        if entries.sparse_dim() != 2:
            raise InvalidRequest(f"{owner}: its adj_t has shape {tuple(shape)}, so it is not one matrix")
        (targets, sources), values = entries.indices(), entries.values()
    else:
        raise InvalidRequest(f"{owner}: its adj_t is a {type(adj_t).__name__}, not a matrix of torch's")
    index = as_array(torch.stack([sources, targets]), "the edges")
    scalar = values is not None and values.shape[1:] in ((), (1,))
    return index, as_array(values, "the weights").ravel() if scalar else None, (shape[1], shape[0])


def _check_agree(
    edges: NDArray[Any],
    weights: Floats | None,
    entries: NDArray[Any],
    values: NDArray[Any] | None,
    owner: str,
) -> None:
    """A module reads only one of the two, and nothing says which."""
    shape = (int(max(edges.max(initial=0), entries.max(initial=0))) + 1,) * 2

    def summed(index: NDArray[Any], numbers: NDArray[Any] | None) -> Any:
        numbers = np.ones(index.shape[1]) if numbers is None else numbers.astype(np.float64)
        return sparse.csr_array((numbers, np.abs(index).astype(np.int64)), shape)

    one, other = summed(edges, weights), summed(entries, values)
    same_edges = np.array_equal(one.indptr, other.indptr) and np.array_equal(one.indices, other.indices)
    if not (same_edges and np.allclose(one.data, other.data, 1e-5, 0)):
        raise InvalidRequest(
            f"{owner}: its edge_index and its adj_t differ in their edges, repeats or weights. Delete the "
            "one that your module does not read"
        )
