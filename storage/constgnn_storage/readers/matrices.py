"""Dense and scipy sparse matrices, as a graph's adjacency or as its features."""

import dataclasses
import zipfile
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.features import spill
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.readers.columns import Weighting
from constgnn_storage.readers.files import reading
from constgnn_storage.readers.fill import Fill, filled
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size, check_room, check_width
from constgnn_storage.readers.table import listing
from constgnn_storage.readers.weights import checked_weights

Matrix = Any
"""A numpy array or a scipy sparse one. scipy is slow to import, so only the code that needs it does."""


def read_sparse(path: Path) -> Matrix:
    """What `scipy.sparse.save_npz` wrote. Nothing is ever unpickled."""
    from scipy import sparse

    with reading(path), path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist()]
                check_graph_size(path, 0, sum(part.file_size for part in archive.infolist()) // 24)
            if "format" not in names:
                raise InvalidRequest(
                    f"{path}: holds the arrays {listing(map(repr, names))}, not a matrix from "
                    "scipy.sparse.save_npz. Save the array to load with numpy.save."
                )
            file.seek(0)
            matrix = sparse.load_npz(file)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)  # scipy's C code trusts the indices.
        except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RuntimeError, TokenError) as error:
            raise InvalidRequest(f"{path}: truncated, corrupt, or not a sparse matrix ({error}).") from error
    return matrix


def from_sparse(
    matrix: Matrix, *, directed: bool = False, weight: Weighting = None, name: str = "the adjacency matrix"
) -> GraphData:
    """A non-zero entry (i, j) is an edge from node i to node j. The only `weight` is "value".

    As in PyG's `from_scipy_sparse_matrix`, the values are the weights, unless they are all 1.
    """
    from scipy import sparse

    if weight not in (None, False, "value"):
        raise InvalidRequest(f"{name}: a matrix has no column {weight!r:.80}. Pass --weight-column value.")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InvalidRequest(
            f"{name}: has shape {matrix.shape}, but an adjacency matrix is square and not empty. For a "
            "bipartite graph, save a table of its entries and pass --source-type and --target-type."
        )
    nodes = matrix.shape[0]
    check_graph_size(name, nodes, matrix.size if sparse.issparse(matrix) else 0)
    entries, notes = sparse.coo_array(matrix), []
    if weight is None and entries.dtype.kind != "c" and not np.isin(entries.data, (0, 1)).all():
        weight, notes = "value", [f"{name}: its values are the edges' weights; --no-weights leaves them out."]
    if weight:
        entries.sum_duplicates()  # as scipy reads them
    kept, weights = entries.data != 0, None
    if zeros := len(kept) - int(kept.sum()):
        notes.append(f"{name}: {zeros:,} stored zero(s) are not edges.")
    if weight:
        weights = checked_weights(
            entries.data[kept], int(kept.sum()), lambda edge: f"{name}, entry {edge}", notes
        )
    elif (kept & (entries.data != 1)).any():
        notes.append(f"{name}: ignored the values.")
    sources, targets = (ends[kept].astype(np.int32, copy=False) for ends in (entries.row, entries.col))
    features = np.empty((nodes, 0), np.float32)
    return GraphData(counting_ids(nodes), sources, targets, features, directed, tuple(notes), True, weights)


def with_features(
    data: GraphData,
    matrix: Matrix,
    *,
    fill: Fill | None = None,
    scratch: Path | None = None,
    name: str = "the feature matrix",
) -> GraphData:
    """Row i goes to the i-th node of `data`. With `fill`, NaN stands for a missing value."""
    if len(matrix.shape) == 2 and matrix.shape[0] != len(data.ids):
        raise InvalidRequest(f"{name}: has {matrix.shape[0]:,} rows for {len(data.ids):,} nodes.")
    return filled(dataclasses.replace(data, features=dense(matrix, scratch, name)), fill, scratch)


def dense(matrix: Matrix, scratch: Path | None, name: str) -> NDArray[Any]:
    """Features as stores hold them. Sparse ones are written out a block at a time, and mapped."""
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InvalidRequest(
            f"{name}: holds {matrix.dtype} of shape {matrix.shape}; expected real numbers, one row a node."
        )
    nodes, width = matrix.shape
    check_width(name, width)
    check_graph_size(name, nodes, 0)
    if isinstance(matrix, np.ndarray):
        return matrix
    check_room(name, nodes, width, scratch)
    rows, step = matrix.tocsr(), 8 * block_rows(width)
    with np.errstate(over="ignore"):  # The store names a value that is too large.
        blocks = (rows[start : start + step].astype(np.float32).toarray() for start in range(0, nodes, step))
        return spill(blocks, matrix.shape, scratch)
