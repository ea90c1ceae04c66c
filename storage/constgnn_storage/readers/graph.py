"""An edge file and a feature file, put together as one graph."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_NODES, GraphData, Progress, no_progress
from constgnn_storage.graph.fields import Fields
from constgnn_storage.readers.categories import for_edges
from constgnn_storage.readers.columns import Columns
from constgnn_storage.readers.edges import (
    Sides,
    id_spaces,
    in_one_numbering,
    no_features,
    read_edge_array,
    read_edge_table,
)
from constgnn_storage.readers.features import NO_ID_ADVICE, read_features
from constgnn_storage.readers.files import Format, file_format
from constgnn_storage.readers.fill import Fill, filled
from constgnn_storage.readers.graphml import read_graphml
from constgnn_storage.readers.headers import EdgeHeader, FeatureHeader, edge_columns
from constgnn_storage.readers.ids import counting_ids, id_notes, in_space
from constgnn_storage.readers.kinds import check_one_kind
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.lookalikes import check_first_edge
from constgnn_storage.readers.market import read_market, read_market_graph
from constgnn_storage.readers.matrices import dense, from_sparse, read_sparse, with_features
from constgnn_storage.readers.npy import read_matrix
from constgnn_storage.readers.numbering import Numbering
from constgnn_storage.readers.parquet import ParquetTable
from constgnn_storage.readers.precision import matrix_warning
from constgnn_storage.readers.table import Chunk, HeaderRule, Table, first
from constgnn_storage.readers.text import TextTable
from constgnn_storage.readers.tu import read_union

_TABLES = ("text", "parquet")


@dataclasses.dataclass(frozen=True)
class Features:
    path: Path
    matrix: NDArray[Any]
    nodes: Numbering | None = None
    """A table's ids. A matrix has only the order of its rows."""
    space: str = ""
    notes: tuple[str, ...] = ()
    fields: Fields = ()


def read_graph(
    edges: Path,
    features: Path | None = None,
    *,
    scratch: Path,
    directed: bool = False,
    header: bool | None = None,
    columns: Columns = Columns(),  # noqa: B008 (frozen)
    fill: Fill | None = None,
    ids: pa.LargeStringArray | None = None,
    progress: Progress = no_progress,
) -> GraphData:
    """Reads the formats of docs/reference/loading.md. The features may map a file in `scratch`, so keep it
    until done.

    `header` settles whether the edge file has one, and the feature file where that is unclear too.
    `ids` are the nodes, and name the rows of a feature matrix.
    """
    kind, gaps = file_format(edges), fill is not None
    _check_options(kind, file_format(features) if features else None, columns)
    given = read_feature_file(features, header, columns, gaps, scratch, progress) if features else None
    given = given if ids is None else _with_ids(given, ids)
    if kind in _TABLES:
        columns = for_edges(columns, given.fields if given else ())
        data = _from_table(edges, given, directed, header, columns, gaps, progress)
    elif kind == "npy":
        data = _from_array(edges, given, directed, gaps, progress)
    else:
        if kind == "graphml":
            data = read_graphml(
                edges, () if given else columns.features, columns.weighting, directed, fill, scratch
            )
        elif kind == "mtx":
            data = read_market_graph(edges, scratch, directed, columns.weighting, progress)
        elif kind == "npz":
            data = from_sparse(
                read_sparse(edges), directed=directed, weight=columns.weighting, name=edges.name
            )
        else:
            data = read_union(edges, directed, scratch, own_features=not given, gaps=gaps)
        data = attach_features(edges, data, given, gaps) if given else data
    if not len(data.ids):
        raise InvalidRequest(f"{edges}: the file has no edges.")
    if given and len(data.sources) and min(data.sources.min(), data.targets.min()) >= len(given.matrix):
        raise InvalidRequest(
            f"{edges}: none of its nodes has a row in {features}. Its ids are like "
            f"{data.ids[int(data.sources[0])].as_py()!r}, and that file's like {data.ids[0].as_py()!r}. "
            f"{NO_ID_ADVICE}"
        )
    notes = (*data.notes, *(given.notes if given else ()), *(id_notes(data.ids) if kind in _TABLES else ()))
    return filled(
        dataclasses.replace(data, notes=notes, fields={"": given.fields} if given else {}), fill, scratch
    )


def open_table(path: Path, rule: HeaderRule, separator: str | None) -> Table:
    if (kind := file_format(path)) not in _TABLES:
        raise InvalidRequest(f"{path}: expected a table, as text or Parquet.")
    return ParquetTable(path) if kind == "parquet" else TextTable(path, rule, separator)


def _with_ids(given: Features | None, ids: pa.LargeStringArray) -> Features:
    given = given or Features(Path("ids"), np.empty((len(ids), 0), np.float32))
    if given.nodes:
        raise InvalidRequest("ids go with a feature matrix: a feature table has an id column")
    if len(given.matrix) != len(ids):
        raise InvalidRequest(f"there are {len(ids):,} ids for {len(given.matrix):,} rows of features")
    return dataclasses.replace(given, nodes=Numbering(ids))


def _check_options(edges: Format, features: Format | None, columns: Columns) -> None:
    """An option that would do nothing is a misunderstanding."""
    if columns.source is not None and edges not in _TABLES:
        raise InvalidRequest("--source-column and --target-column need edges in a table, as text or Parquet")
    if columns.of_events and edges not in _TABLES:
        raise InvalidRequest("the edges' ids, features and times need edges in a table, as text or Parquet")
    if (columns.skip_empty or columns.shared_ids) and edges not in _TABLES:
        raise InvalidRequest("--skip-empty and --shared-ids need edges in a table, as text or Parquet")
    if columns.weight is not None and edges in ("npy", "tu"):
        raise InvalidRequest("--weight-column needs edges in a table, a matrix or a GraphML file")
    if (columns.id is not None or columns.no_id) and features not in _TABLES:
        raise InvalidRequest(
            f"--{'no-' * columns.no_id}id-column needs --features with a table, as text or Parquet"
        )
    if columns.features and features not in _TABLES and (features or edges != "graphml"):
        raise InvalidRequest("--feature-columns needs --features with a table, or a GraphML file alone")


def read_feature_file(
    path: Path, header: bool | None, columns: Columns, gaps: bool, scratch: Path, progress: Progress
) -> Features:
    kind = file_format(path)
    if kind == "npy":
        matrix = read_matrix(path)
    elif kind == "npz":
        matrix = read_sparse(path)
    elif kind == "mtx":
        matrix = read_market(path, scratch, progress)
    else:
        table = open_table(path, FeatureHeader(header, columns), columns.separator)
        nodes, matrix, space, fields = read_features(table, columns, gaps, scratch, progress)
        return Features(path, matrix, None if columns.no_id else nodes, space, tuple(table.notes), fields)
    if columns.id is not None or columns.features:
        raise InvalidRequest(
            f"{path}: a matrix has no columns to choose. Save a table, or only the features."
        )
    if not matrix.shape[0]:
        raise InvalidRequest(f"{path}: has no rows.")
    return Features(path, dense(matrix, scratch, str(path)), notes=(*matrix_warning(matrix, path.name),))


def _from_table(
    path: Path,
    given: Features | None,
    directed: bool,
    header: bool | None,
    columns: Columns,
    gaps: bool,
    progress: Progress,
) -> GraphData:
    nodes = (given.nodes or Numbering(counting_ids(len(given.matrix)))) if given else Numbering()
    table = open_table(path, EdgeHeader(header, columns, nodes if given else None, gaps), columns.separator)
    spaces = id_spaces(table, columns) if table.width > 1 else ("", "")
    if given and given.space and any(spaces):
        nodes = Numbering(in_space(nodes.ids(), given.space))
    closed = given.path if given and not gaps else None

    def number(batch: Chunk, sides: Sides) -> Ints32:
        apart = in_space(sides[0], spaces[0]), in_space(sides[1], spaces[1])
        return in_one_numbering(batch, apart, nodes, closed)

    listed = read_edge_table(table, columns, number, directed, progress)
    for alone, space in zip(listed.alone, spaces, strict=True):
        if not closed:
            nodes.add(in_space(alone, space))
    ids, (sources, targets) = nodes.ids(), listed.ends
    if any(spaces):
        forms = f"'{spaces[0]}:ID' and '{spaces[1]}:ID'"
        listed.notes.append(
            f"{path.name}: has two kinds of node, so the ids are {forms}. They share one type."
        )
    elif not columns.shared_ids:
        check_one_kind(table, edge_columns(table, columns), listed.ends, ids)
    if header is None and len(sources):
        check_first_edge(table, (ids[sources[0]].as_py(), ids[targets[0]].as_py()), len(ids), len(sources))
    if given and not given.nodes:
        listed.notes.append(f"{given.path.name}: its rows are the nodes 0 to {len(given.matrix) - 1}.")
    matrix = given.matrix if given else np.empty((len(ids), 0), np.float32)
    return GraphData(
        ids,
        sources,
        targets,
        matrix,
        listed.directed,
        tuple(listed.notes),
        weights=listed.weights,
        events=listed.events,
    )


def _from_array(
    path: Path, given: Features | None, directed: bool, gaps: bool, progress: Progress
) -> GraphData:
    nodes, rows = (given.nodes, len(given.matrix)) if given else (None, 0)
    closed = given.path if given and not gaps else None
    listed = read_edge_array(path, nodes or (rows if closed else MAX_NODES), closed, directed, progress)
    count = len(nodes) if nodes else max(rows, int(listed.ends.max(initial=-1)) + 1)
    check_graph_size(path, count, listed.ends.shape[1])
    ids, (sources, targets) = nodes.ids() if nodes else counting_ids(count), listed.ends
    matrix = given.matrix if given else np.empty((count, 0), np.float32)
    return GraphData(ids, sources, targets, matrix, directed, tuple(listed.notes), as_adjacency=True)


def attach_features(path: Path, data: GraphData, given: Features, gaps: bool) -> GraphData:
    """For the formats that list their nodes, and in an order."""
    if not given.nodes:
        note = f"{given.path.name}: its rows go to the nodes in order, the first to {data.ids[0].as_py()!r}."
        data = dataclasses.replace(data, notes=(*data.notes, note))
        return with_features(data, given.matrix, name=str(given.path))
    numbers = given.nodes.add(data.ids) if gaps else given.nodes.find(data.ids)
    if (node := first(numbers < 0)) is not None:
        raise InvalidRequest(f"{path}: {no_features(data.ids[node].as_py(), given.path)}")
    sources, targets = numbers[data.sources], numbers[data.targets]
    return dataclasses.replace(
        data, ids=given.nodes.ids(), sources=sources, targets=targets, features=given.matrix
    )
