"""Columns of a table as float32 numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.fields import Field, Fields
from constgnn_storage.readers.categories import marked, one_hot, values_of
from constgnn_storage.readers.columns import field
from constgnn_storage.readers.fill import ADVICE
from constgnn_storage.readers.precision import rounding_warning
from constgnn_storage.readers.table import Caution, Chunk, Table, column_name, excerpt, first

NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_SETTLE = "Pass --decimal comma, or --decimal point if commas part the items of a list"
WEIGHT_ADVICE = "Give each edge one number as its weight"
_MOST_WARNINGS = 20
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = (pa.string(), pa.large_string())


class Numbers:
    """Reads the chosen columns side by side, and keeps what must agree across batches."""

    def __init__(
        self,
        table: Table,
        columns: list[int],
        gaps: bool,
        decimal: str | None,
        advice: str = "",
        categorical: Sequence[str] = (),
    ) -> None:
        self._values = values_of(
            table, [column for column in marked(table, categorical) if column in columns]
        )
        self._table, self._columns, self._gaps = table, columns, gaps
        self._decimal, self._advice = decimal, advice
        self._arrays = {column for column, name in enumerate(table.names) if field(name).array}
        self._lengths: dict[int, int] = {}
        self._has_points = self._has_decimal_commas = False
        self._doubt: InvalidRequest | None = None
        self._rounded: set[int] = set()

    def read(self, batch: Chunk) -> Floats:
        parts = []
        for column in self._columns:
            if column in self._values:
                parts.append(one_hot(batch.columns[column], self._values[column]))
                continue
            cells = self._unpacked(column, batch.columns[column])
            if isinstance(cells.type, _LISTS):
                parts.append(self._vectors(batch, column, cells).T)
            else:
                parts.append(self._numbers(batch, column, cells, None)[None])
        return np.ascontiguousarray(np.concatenate(parts).T)

    def fields(self) -> Fields:
        """Once all is read. Without a header, only a categorical column makes it worth numbering them."""
        names = [field(name).name for name in self._table.names]
        if not (len(set(names)) == len(names) > 0 and all(names[column] for column in self._columns)):
            names = [str(at + 1) for at in range(self._table.width)] if self._values else []
        widths = self._lengths | {column: len(values) + 1 for column, values in self._values.items()}
        return tuple(
            Field(names[at], widths.get(at, 1), self._values.get(at)) for at in self._columns if names
        )

    def check_decimal_marks(self) -> None:
        """Left open, a comma is a decimal mark if some value proves it (0,5) and none has a point."""
        if self._doubt and (self._has_points or not self._has_decimal_commas):
            raise self._doubt
        if self._doubt:
            note = f"{self._table.path.name}: read commas in numbers as decimal marks. {_SETTLE}."
            self._table.notes.append(note if self._table.separator == ";" else Caution(note))

    def _unpacked(self, column: int, cells: pa.Array) -> pa.Array:
        """neo4j-admin and Neptune write a vector as `1;2`, and pandas as `[1, 2]`, and DGL as `1, 2`."""
        marks = {None: (b"[", b", "), "point": (b"[", b","), "comma": (b"[",)}[self._decimal]
        text = _bytes(cells) if cells.type in _TEXT else b""
        listed = column in self._arrays or column in self._lengths or any(mark in text for mark in marks)
        if cells.type not in _TEXT or not listed:
            return cells
        separator = r"\s*;\s*" if column in self._arrays else r",\s+|\s+|,"
        cells = pc.utf8_trim(cells, "[] ")
        return pc.split_pattern_regex(pc.if_else(pc.equal(cells, ""), None, cells), separator)

    def _vectors(self, batch: Chunk, column: int, lists: pa.Array) -> Floats:
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        present, name = np.flatnonzero(lengths), column_name(self._table, column)
        width = self._lengths.setdefault(column, int(lengths[present[0]]) if len(present) else 0)
        if (row := first(lengths == 0)) is not None and not (self._gaps and width):
            advice = "Put a row that has one first" if self._gaps else f"Give it values, or {ADVICE}"
            raise batch.error(row, f"the list in column {name} is empty. {advice}.")
        if (row := first((lengths != width) & (lengths != 0))) is not None:
            raise batch.error(row, f"{lengths[row]} features in column {name}; rows above have {width}.")
        vectors = np.full((len(lists), width), np.nan, np.float32)
        vectors[present] = self._numbers(batch, column, lists.flatten(), (present, width)).reshape(-1, width)
        return vectors

    def _numbers(
        self, batch: Chunk, column: int, cells: pa.Array, vectors: tuple[np.ndarray, int] | None
    ) -> Floats:
        """`vectors` is the rows that the cells come from, and how many from each."""

        def row_of(cell: int) -> int:
            return int(vectors[0][cell // vectors[1]]) if vectors else cell

        def error(cell: int, cause: str, advice: str = "") -> InvalidRequest:
            value = cells[cell].as_py()
            what = "is empty" if value in (None, "") else f"holds {excerpt(str(value))}, which {cause}"
            if str(value).lower() in NO_VALUE:
                advice = f"Give it a value, or {ADVICE}"
            return batch.error(
                row_of(cell),
                f"column {name} {what}. {advice if 'categorical' in advice else self._advice or advice}.",
            )

        numbers, name = cells, column_name(self._table, column)
        if cells.type in _TEXT:
            text = _bytes(cells)
            self._has_points |= b"." in text
            if self._decimal == "comma" and (cell := _first_with(cells, text, ".")) is not None:
                raise error(cell, "has a point, though the decimal mark is a comma", "Write it as 1234,5")
            if (cell := _first_with(cells, text, ",")) is not None:
                if not self._decimal:
                    cause = f"may have a decimal comma or a thousands separator. {_SETTLE}"
                    self._doubt = self._doubt or error(cell, cause, "Write no thousands separators")
                    self._has_decimal_commas = self._has_decimal_commas or _proves_decimal_commas(cells)
                numbers = pc.replace_substring(numbers, ",", ".")
            if "\N{MINUS SIGN}".encode() in text:
                numbers = pc.replace_substring(numbers, "\N{MINUS SIGN}", "-")
        if (doubles := as_doubles(numbers)) is None and cells.type in _TEXT:
            doubles = as_doubles(numbers := _without_words(numbers))
        if doubles is None:
            advice = (
                self._advice
                or "Write plain numbers such as -1234.5, or name the columns to use with --feature-columns"
            )
            advice += ". If its values are categories, name it in --categorical" * (
                self._advice != WEIGHT_ADVICE
            )
            raise error(
                _first_non_number(numbers),
                "is not a number",
                f"{advice}. {_SETTLE}" if self._doubt else advice,
            )
        given = doubles.to_numpy(zero_copy_only=False)
        with np.errstate(over="ignore", invalid="ignore"):
            floats: Floats = given.astype(np.float32)
        if (cell := first(np.isinf(floats) if self._gaps else ~np.isfinite(floats))) is not None:
            raise error(cell, "is not a finite float32", "Rescale the column")
        if column not in self._rounded and len(self._rounded) < _MOST_WARNINGS:
            where = f"{self._table.path.name}, column {name}, {batch.unit}"
            if warning := rounding_warning(given, lambda cell: f"{where} {batch.places[row_of(cell)]}"):
                self._rounded.add(column)
                self._table.notes += warning
        return floats


def _bytes(cells: pa.Array) -> bytes:
    """Searching these is far cheaper than asking cell by cell."""
    return bytes(cells.buffers()[2] or b"")


def _first_with(cells: pa.Array, text: bytes, mark: str) -> int | None:
    return first(pc.match_substring(cells, mark).fill_null(False)) if mark.encode() in text else None


def _without_words(cells: pa.Array) -> pa.Array:
    """True is 1, false is 0, and the usual words for no value are null."""
    words = pc.utf8_lower(cells)
    cells = pc.if_else(pc.is_in(words, pa.array(NO_VALUE)), None, cells)
    return pc.if_else(pc.equal(words, "true"), "1", pc.if_else(pc.equal(words, "false"), "0", cells))


def _proves_decimal_commas(cells: pa.Array) -> bool:
    with_commas = cells.filter(pc.match_substring(cells, ","))
    return not pc.all(pc.match_substring_regex(with_commas, r"^[^0-9]?[1-9]\d{0,2},\d{3}$")).as_py()


def as_doubles(cells: pa.Array) -> pa.DoubleArray | None:
    try:
        return cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _first_non_number(cells: pa.Array) -> int:
    """By bisection, since a failed cast does not say where it failed."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if as_doubles(cells[low:middle]) is None else (middle, high)
    return low
