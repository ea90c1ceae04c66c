"""A table of node ids and their labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.readers.columns import Columns, are_named, find_column, numbered, of_kind, plain
from constgnn_storage.readers.dialect import is_number
from constgnn_storage.readers.features import key_column
from constgnn_storage.readers.graph import open_table
from constgnn_storage.readers.headers import names_ids
from constgnn_storage.readers.ids import in_space, read_ids, without_type
from constgnn_storage.readers.table import (
    Chunk,
    Row,
    Table,
    UnclearHeader,
    column_name,
    excerpt,
    first,
    listing,
)

_LABEL = re.compile(r"(node|class)?(label|class|category|target|y)(name)?")
_MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL"}
_DOUBTFUL = {"-1", "none", "unknown", "unlabeled", "unlabelled", "?", "-", "\\n"}


@dataclass(frozen=True)
class _LabelHeader:
    find: Callable[[Sequence[str]], Ints]
    columns: Columns

    def recognises(self, row: Row) -> bool:
        if are_named([self.columns.id, self.columns.label], row):
            return True
        labelled = any(_LABEL.fullmatch(plain(name)) for name in row[1:]) or names_ids(row[-1])
        return bool(labelled and row[0] and row[-1]) and self.find(row[:1])[0] < 0

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        """A first row that names no node may be a header, or may have a wrong id."""
        choices = self.columns.id, self.columns.label
        if of_kind("id", row) or any(choice and not choice.isdecimal() for choice in choices):
            return True
        if any(choices):
            key, label = (numbered(choice, len(row)) for choice in choices)
            label = (-1 if key != len(row) - 1 else 0) if label is None else label
            key = int(label == 0) if key is None else key
            row, *below = ([each[key], each[label]] for each in (row, *below))
        if not row[0]:  # pandas leaves its index unnamed, and calls a column without a name 0.
            return row[-1] == "0" or all(other[-1] != row[-1] for other in below)
        if self.find(row[:1])[0] >= 0:
            return row[:2] == ["0", "1"] and _two_rows_for_node_0(below)
        if self.recognises(row) or names_ids(row[0]) or _LABEL.fullmatch(plain(row[0])):
            return True
        if is_number(row[0]) or any(other[-1] == row[-1] for other in below if other != row):
            return False
        for name, *cells in zip(row, *below, strict=True):
            if not is_number(name) and all(is_number(cell) or cell in _MISSING for cell in cells):
                return True
        raise UnclearHeader(f"There is no node {excerpt(row[0])}. Correct it, or write the header id,label.")


def _two_rows_for_node_0(below: Sequence[Row]) -> bool:
    """Then `0,1` is the header that pandas gives to columns without names."""
    return any(other[0] == "0" for other in below)


def read_labels(
    path: Path,
    graph: Graph,
    note: Callable[[str], None] | None = None,
    columns: Columns = Columns(),  # noqa: B008 (frozen)
    node_type: str | None = None,
) -> tuple[Ints, list[str]]:
    """The labelled vertices, rising, and their labels as text. `note` hears what was assumed or left out."""
    full = partial(typed_ids, graph=graph, node_type=node_type)
    rule = _LabelHeader(lambda nodes: graph.find(full(nodes)), columns)
    table = open_table(path, rule, columns.separator)
    ids, column = _columns(table, columns)
    labels, missing = dict[int, str](), Counter[str]()
    for batch, _, _ in table.batches():
        nodes = full(read_ids(batch, ids, "node id").to_pylist())
        vertices = graph.find(nodes)
        if (row := first(vertices < 0)) is not None:
            bare = graph.info.types and ":" not in nodes[row]
            advice = " Write it as type:id, or pass --node-type." if bare else ""
            raise batch.error(row, f"graph {graph.info.name!r} has no node {excerpt(nodes[row])}.{advice}")
        for row, (vertex, label) in enumerate(zip(vertices.tolist(), _labels(batch, column), strict=True)):
            if label in _MISSING:
                missing[label] += 1
            elif labels.setdefault(vertex, label) != label:
                both = f"{excerpt(labels[vertex])} and {excerpt(label)}"
                raise batch.error(row, f"node {excerpt(nodes[row])} is labelled both {both}.")
    if not labels:
        raise InvalidRequest(f"{path}: no row has a label.")
    if note:
        remarks = _remarks(table, {ids, column}, set(labels.values()), missing)
        for text in (*table.notes, *(f"{path.name}: {remark}." for remark in remarks)):
            note(text)
    return np.array(sorted(labels), np.int64), [labels[vertex] for vertex in sorted(labels)]


def typed_ids(nodes: Sequence[str], graph: Graph, node_type: str | None) -> list[str]:
    """With a `node_type`, ids may leave it out."""
    if node_type is None:
        return list(nodes)
    if node_type not in (names := [each.name for each in graph.info.types]):
        known = f"its types are {', '.join(names)}" if names else "it has no types"
        raise InvalidRequest(f"graph {graph.info.name!r} has no type {node_type!r:.80}: {known}")
    return list(in_space(without_type(pa.array(nodes, pa.large_string()), node_type), node_type).to_pylist())


def _labels(batch: Chunk, column: int) -> list[str]:
    cells = batch.columns[column]
    if pa.types.is_nested(cells.type):
        raise batch.error(0, f"the label is a {cells.type}. Give each node one label, as text or a number.")
    labels = [cell.strip() for cell in cells.cast(pa.large_string()).fill_null("").to_pylist()]
    if (row := first(["\n" in label for label in labels])) is not None:
        raise batch.error(row, f"the label {excerpt(labels[row])} holds a line break. Check its quotes.")
    # pandas writes whole numbers as 1.0 in a column that has gaps.
    return [re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", label) for label in labels]


def _remarks(table: Table, used: set[int], classes: set[str], missing: Counter[str]) -> Iterator[str]:
    if ignored := listing(column_name(table, column) for column in range(table.width) if column not in used):
        yield f"ignored column(s) {ignored}"
    if missing:
        yield f"left out {missing.total():,} row(s) with no label: {listing(map(repr, missing))}"
    if doubtful := listing(repr(label) for label in sorted(classes) if label.casefold() in _DOUBTFUL):
        yield f"{doubtful} is a class like any other; leave a label empty to leave its node out"
    folded = Counter(map(str.casefold, classes))
    if twins := listing(repr(label) for label in sorted(classes) if folded[label.casefold()] > 1):
        yield f"the labels {twins} differ only in letter case, and are different classes"


def _columns(table: Table, columns: Columns) -> tuple[int, int]:
    """The column of the ids and that of the labels."""
    ids = key_column(table, columns.id)
    if columns.label is not None:
        if (label := find_column(table, columns.label)) != ids:
            return ids, label
        if columns.id is None and table.width == 2:
            return 1 - label, label
        raise InvalidRequest(
            f"{table.path}: the ids and the labels are both column {ids + 1}. Pass --id-column."
        )
    named = [column for column, name in enumerate(table.names) if _LABEL.fullmatch(plain(name))]
    if named == [ids] and table.width == 2 and columns.id is None:
        return 1 - ids, ids
    if len(others := [column for column in named if column != ids]) == 1:
        return ids, others[0]
    if table.width == 2:
        return ids, 1 - ids
    if (ids, table.width) != (1, 3) or not names_ids(table.names[0]):
        raise InvalidRequest(
            f"{table.path}: cannot tell which of its {table.width} columns holds the labels. Pass "
            "--label-column, or name the two columns id and label."
        )
    return ids, ids + 1
