"""Telling what `Local.load` was given, and handing it to its reader. A table is read as its Parquet file."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from constgnn.python.arrays import feature_matrix
from constgnn.python.graph_objects import distinct, from_object
from constgnn.python.hetero import from_hetero
from constgnn.python.interface import node_ids
from constgnn.python.to_pyg import OURS, note_of, restored
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.readers import Columns, Duplicates, Fill, Types, read_input
from constgnn_storage.readers.fill import filled
from constgnn_storage.readers.graph import attach_features, read_feature_file


class Reading(NamedTuple):
    columns: Columns
    types: Types
    directed: bool | None
    header: bool | None
    fill: Fill | None
    duplicates: Duplicates | None
    scratch: Path
    progress: Progress


def is_table(value: Any) -> bool:
    """A DataFrame of pandas or polars, or a pyarrow table."""
    return hasattr(type(value), "columns")


def as_file(value: Any, path: Path) -> Path:
    """The file that `value` names, or else `path`, with that table written to it."""
    if isinstance(value, str | PathLike):
        return Path(value).expanduser()
    try:
        pq.write_table(pa.table(value), path)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InvalidRequest(f"the table of {path.stem} cannot be read: {error}") from error
    return path


def read_source(source: Any, features: Any, ids: Any, weights: Any, how: Reading) -> GraphData:
    if not (note := note_of(source)):
        return _read(source, features, ids, weights, how)
    typed = hasattr(source, "edge_types")  # it came from `to_pyg`
    stores, columns = source.edge_stores, how.columns
    if ids is None:
        own = (
            {name: [node.partition(":")[2] for node in store.ids] for name, store in source.node_items()}
            if typed
            else {}
        )
        ids = {name: nodes for name, nodes in own.items() if nodes} if typed else source.ids or None
    if columns.edge_features is None:
        columns = replace(
            columns, edge_features=["edge_attr"] * any("edge_attr" in store for store in stores)
        )
    if columns.edge_id is None and any("edge_id" in store for store in stores):
        columns = replace(columns, edge_id="edge_id")
    if columns.time is None and "events" in note and any("time" in store for store in stores):
        columns = replace(columns, time="time")
    how = how._replace(columns=columns, directed=how.directed or note["directed"])
    data = restored(_read(source, features, ids, weights, how), source)
    return replace(data, notes=tuple(each for each in data.notes if not _ignores_only_ours(each)))


def _ignores_only_ours(note: str) -> bool:
    return {*note.partition(": ignored ")[2].partition(";")[0].removesuffix(".").split(", ")} <= OURS


def _read(source: Any, features: Any, ids: Any, weights: Any, how: Reading) -> GraphData:
    if isinstance(source, str | PathLike) or is_table(source):
        return _from_file(source, features, ids, weights, how)
    columns, by_id = how.columns, is_table(features)
    general = Columns(weight=columns.weight, no_weights=columns.no_weights, features=columns.features)
    general = replace(
        general, edge_id=columns.edge_id, edge_features=columns.edge_features, time=columns.time
    )
    general = (
        replace(general, id=columns.id, no_id=columns.no_id, categorical=columns.categorical)
        if by_id
        else general
    )
    if isinstance(features, str | PathLike) or how.header is not None or columns != general:
        raise InvalidRequest(
            "a feature file, header, skip_empty, shared_ids and the names of columns go with edges in a file "
            "or a table"
        )
    if how.types != Types():
        raise InvalidRequest("the names of types go with edges in a table. A HeteroData has its own")
    if hasattr(source, "edge_types"):
        if features is not None or weights is not None or columns.features:
            raise InvalidRequest("a HeteroData holds its own features and weights: set x and edge_weight")
        return from_hetero(source, ids, columns, bool(how.directed), how.fill, how.scratch)

    def graph(matrix: Any, attributes: Any, by_id: bool) -> GraphData:
        return from_object(
            source,
            matrix,
            ids,
            attributes,
            how.directed,
            how.fill,
            how.scratch,
            columns=columns,
            weights=weights,
            duplicates=how.duplicates,
            by_id=by_id,
        )

    if not by_id:
        return graph(features, columns.features, False)
    path, gaps = as_file(features, how.scratch / "features.parquet"), how.fill is not None
    table = read_feature_file(path, None, columns, gaps, how.scratch, how.progress)
    if table.nodes:
        data = filled(
            attach_features(Path("the edges"), graph(None, (), True), table, gaps), how.fill, how.scratch
        )
    else:
        data = graph(table.matrix, (), False)
    return replace(data, notes=(*data.notes, *table.notes), fields={"": table.fields})


def _from_file(source: Any, features: Any, ids: Any, weights: Any, how: Reading) -> GraphData:
    if ids is not None and not is_table(source):
        raise InvalidRequest("ids go with a graph in memory: a feature file has an id column")
    if weights is not None:
        raise InvalidRequest("weights go with an array of edges: for a table, pass weight_column=")
    return read_input(
        as_file(source, how.scratch / "edges.parquet"),
        None if features is None else _feature_file(features, how.scratch),
        how.types,
        how.columns,
        directed=bool(how.directed),
        header=how.header,
        fill=how.fill,
        scratch=how.scratch,
        progress=how.progress,
        ids=None if ids is None else pa.array(distinct(node_ids(ids)), pa.large_string()),
    )


def _feature_file(features: Any, scratch: Path) -> Path:
    """Beside edges in a file, a matrix in memory means what it would as a file."""
    if isinstance(features, str | PathLike) or is_table(features):
        return as_file(features, scratch / "features.parquet")
    if sparse.issparse(matrix := feature_matrix(features)):
        sparse.save_npz(path := scratch / "features.npz", matrix.tocsr(), compressed=False)
    else:
        np.save(path := scratch / "features.npy", matrix)
    return path
