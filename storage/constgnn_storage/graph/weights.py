"""The two edge columns of a graph that is weighted or counted: an edge's copies, and their total weight."""

import numpy as np

from constgnn_storage.arrays import Bytes, Doubles, Ints
from constgnn_storage.graph.columns import Column, EdgeColumns
from constgnn_storage.graph.oracles import Graph

WEIGHT_COLUMNS = EdgeColumns([Column("copies", "<f8", 1), Column("weight", "<f8", 1)])


def has_weights(columns: EdgeColumns) -> bool:
    return WEIGHT_COLUMNS[0] in columns


def weights_in(columns: EdgeColumns, records: Bytes) -> Doubles:
    """Rows of copies and total weight. They are NaN for an edge whose record is lost."""
    if columns == WEIGHT_COLUMNS:
        return records.view("<f8")
    return np.hstack([columns.rows(column.name, records) for column in WEIGHT_COLUMNS])


def set_weights(columns: EdgeColumns, records: Bytes, weights: Doubles) -> None:
    for column, values in zip(WEIGHT_COLUMNS, weights.T, strict=True):
        columns.rows(column.name, records)[:, 0] = values


def read_weights(graph: Graph, vertices: Ints, neighbors: Ints) -> Doubles:
    return weights_in(graph.info.edge_columns, graph.edge_records(vertices, neighbors))
