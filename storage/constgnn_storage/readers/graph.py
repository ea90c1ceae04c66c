"""An edge file and a feature file, put together as one graph."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from constgnn_storage.data import MAX_NODES, GraphData, Progress, no_progress
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.edges import read_edge_array, read_edge_table
from constgnn_storage.readers.features import read_features
from constgnn_storage.readers.files import file_format
from constgnn_storage.readers.headers import EdgeHeader, FeatureHeader
from constgnn_storage.readers.ids import Numbering, counting_ids
from constgnn_storage.readers.npy import read_matrix
from constgnn_storage.readers.parquet import ParquetTable
from constgnn_storage.readers.table import HeaderRule, Table, first
from constgnn_storage.readers.text import TextTable


def read_graph(
    edges: Path,
    features: Path | None = None,
    *,
    scratch: Path,
    directed: bool = False,
    header: bool | None = None,
    progress: Progress = no_progress,
) -> GraphData:
    """Reads the formats of docs/loading.md. The features may map a file in `scratch`, so keep it until done.

    `header` settles whether the edge file has one, and the feature file where that is unclear too.
    """
    edges_are_array = file_format(edges) == "npy"  # First, so that a mistyped path fails at once.
    nodes = Numbering()
    matrix: NDArray[Any] | None = None
    notes: list[str] = []
    if features and file_format(features) == "npy":
        matrix = read_matrix(features)
        if not 0 < len(matrix) <= MAX_NODES:
            raise InvalidRequest(f"{features}: has {len(matrix)} rows; expected 1 to {MAX_NODES}.")
        if not edges_are_array:
            nodes.add(counting_ids(len(matrix)))
    elif features:
        table = open_table(features, FeatureHeader(header))
        nodes, matrix = read_features(table, scratch, progress)
        notes = table.notes

    if edges_are_array:
        count = MAX_NODES if matrix is None else len(matrix)
        listed = read_edge_array(edges, nodes or count, features, directed, progress)
        if matrix is None:
            count = int(listed.ends.max(initial=-1)) + 1
        ids = nodes.ids() if nodes else counting_ids(count)
    else:
        table = open_table(edges, EdgeHeader(header, nodes if features else None))
        listed = read_edge_table(table, nodes, features, directed, progress)
        ids = nodes.ids()
    if not len(ids):
        raise InvalidRequest(f"{edges}: the file has no edges.")
    if (node := first(pc.match_substring_regex(ids, r"^\d+\.0+$|^\d\.\d+[eE]\+\d+$"))) is not None:
        notes.append(f"Ids are text: {ids[node].as_py()!r} is not the same node as the integer it spells.")
    if matrix is None:
        matrix = np.empty((len(ids), 0), np.float32)
    return GraphData(ids, listed.ends[0], listed.ends[1], matrix, listed.directed, (*listed.notes, *notes))


def open_table(path: Path, rule: HeaderRule) -> Table:
    return ParquetTable(path) if file_format(path) == "parquet" else TextTable(path, rule)
