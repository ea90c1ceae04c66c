"""A table of node ids and their labels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph import Graph
from constgnn_storage.readers.graph import open_table
from constgnn_storage.readers.headers import id_column, plain
from constgnn_storage.readers.ids import read_ids
from constgnn_storage.readers.table import Row, Table, excerpt, first

_LABEL = re.compile(r"(node|class)?(label|class|category|target|y)(name)?")
_MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL"}


@dataclass(frozen=True)
class _LabelHeader:
    find: Callable[[Sequence[str]], Ints]

    def recognises(self, row: Row) -> bool:
        return any(_LABEL.fullmatch(plain(name)) for name in row[1:]) and self.find(row[:1])[0] < 0

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        """A first row that names no node is a header, unless its label comes again: then its id is wrong."""
        recurs = any(other[-1] == row[-1] for other in below if other != row)
        return self.recognises(row) or (self.find(row[:1])[0] < 0 and not recurs)


def read_labels(path: Path, graph: Graph) -> tuple[Ints, list[str]]:
    """The labelled vertices, rising, and their labels as text. A row with no label is left out."""
    table = open_table(path, _LabelHeader(graph.find))
    ids = id_column(table)
    column, labels = _label_column(table, ids), dict[int, str]()
    for batch, _, _ in table.batches():
        nodes = read_ids(batch, ids, "node id").to_pylist()
        vertices = graph.find(nodes)
        if (row := first(vertices < 0)) is not None:
            raise batch.error(row, f"graph {graph.info.name!r} has no node {excerpt(nodes[row])}.")
        cells = batch.columns[column].cast(pa.large_string()).fill_null("").to_pylist()
        for row, (vertex, cell) in enumerate(zip(vertices.tolist(), cells, strict=True)):
            # pandas writes whole numbers as 1.0 in a column that has gaps.
            label = re.sub(r"^(-?\d+)\.0+$", r"\1", cell.strip())
            if label not in _MISSING and labels.setdefault(vertex, label) != label:
                both = f"{excerpt(labels[vertex])} and {excerpt(label)}"
                raise batch.error(row, f"node {excerpt(nodes[row])} is labelled both {both}.")
    if not labels:
        raise InvalidRequest(f"{path}: no row has a label.")
    return np.array(sorted(labels), np.int64), [labels[vertex] for vertex in sorted(labels)]


def _label_column(table: Table, ids: int) -> int:
    named = [
        column for column, name in enumerate(table.names) if column > ids and _LABEL.fullmatch(plain(name))
    ]
    if len(named) == 1:
        return named[0]
    if table.width != ids + 2:
        raise InvalidRequest(
            f"{table.path}: cannot tell which of its {table.width} columns holds the labels. Keep only the "
            "id and the label, or name one column label."
        )
    return ids + 1
