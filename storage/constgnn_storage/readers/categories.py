"""Categorical columns: a feature for each value that a table holds, and one for any other."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.fields import Fields
from constgnn_storage.readers.columns import Columns, named, numbered
from constgnn_storage.readers.table import Caution, Table, column_name

MOST_VALUES = 1000


def marked(table: Table, choices: Sequence[str]) -> list[int]:
    """The columns so named. Other tables of the load may hold the rest."""
    found: list[int] = []
    for choice in choices:
        number = numbered(choice, table.width)
        found += named(choice, table.names) or ([] if number is None else [number])
    return found


def for_edges(columns: Columns, of_nodes: Fields) -> Columns:
    """A column that the node table has too, by name or by number, must also be among the edges' features."""
    taken = {each.name.casefold() for each in of_nodes}
    own = [
        name
        for name in columns.categorical
        if name in (columns.edge_features or ())
        or not (name.casefold() in taken or (taken and name.isdecimal()))
    ]
    return replace(columns, categorical=own)


def check_used(data: GraphData, names: Iterable[str]) -> None:
    every = *data.fields.values(), *(data.events.fields.values() if data.events else ())
    known = {each.name.casefold() for fields in every for each in fields if each.values is not None}
    if unused := next((each for each in names if each.casefold() not in known and not each.isdecimal()), ""):
        raise InvalidRequest(
            f"--categorical names {unused!r:.80}, which is no feature of a table's nodes or edges: check its "
            "spelling, or add it to --feature-columns or --edge-feature-columns"
        )


def values_of(table: Table, columns: Sequence[int]) -> Mapping[int, tuple[str, ...]]:
    """In sorted order, from a pass over the whole table. An empty cell holds none."""
    found, notes = {column: set[str]() for column in columns}, len(table.notes)
    for batch, _, _ in table.batches() if columns else ():
        for column, values in found.items():
            try:
                values.update(filter(None, _texts(batch.columns[column]).unique().to_pylist()))
            except pa.ArrowException:
                raise batch.error(0, f"column {column_name(table, column)} holds no plain values.") from None
            if len(values) > MOST_VALUES:
                raise InvalidRequest(
                    f"{table.path}: column {column_name(table, column)} has over {MOST_VALUES:,} different "
                    "values, and each would become a feature. Leave it out, group its rare values, or make "
                    "its values nodes of a type of their own."
                )
    del table.notes[notes:]  # the next pass makes them again
    for column, values in found.items():
        seen = dict[str, str]()
        for value in sorted(values):
            if (twin := seen.setdefault(normalize("NFKC", value).casefold().rstrip("."), value)) != value:
                pair = f"{twin!a:.80} and {value!a:.80} in column {column_name(table, column)}"
                table.notes.append(Caution(f"{table.path.name}: {pair} look alike, but are two categories."))
                break
    return {column: tuple(sorted(values, key=_rank)) for column, values in found.items()}


def one_hot(cells: pa.Array, values: tuple[str, ...]) -> Floats:
    """Of shape (values + 1, cells)."""
    places = pc.index_in(_texts(cells), pa.array(values, pa.large_string())).fill_null(len(values))
    return np.asarray(np.equal.outer(np.arange(len(values) + 1), places.to_numpy()), np.float32)


def _texts(cells: pa.Array) -> pa.LargeStringArray:
    texts = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    if pa.types.is_floating(cells.type):  # pandas turns whole numbers to floats beside an empty cell
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        texts = pc.if_else(
            whole, pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.large_string()), texts
        )
    return pc.if_else(pc.is_null(cells, nan_is_null=True), None, texts)


def _rank(value: str) -> tuple[float, str]:
    """Numbers go by their size, and before any other text."""
    number = value.removeprefix("-").replace(".", "", 1)
    return float(value) if number.isascii() and number.isdigit() else math.inf, value
