"""A feature table, streamed into a memory-mapped float32 matrix."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Floats
from constgnn_storage.data import Progress
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.readers.headers import id_column
from constgnn_storage.readers.ids import Numbering, read_ids
from constgnn_storage.readers.table import Batch, Table, column_name, excerpt, first

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def read_features(table: Table, scratch: Path, progress: Progress) -> tuple[Numbering, Floats]:
    key = id_column(table)
    if table.width < key + 2:
        raise InvalidRequest(f"{table.path}: expected an id column and at least one column of numbers.")
    if key:
        table.notes.append(f"{table.path.name}: ignored column 1, which numbers the rows.")
    elif table.names and not table.names[0]:
        table.notes.append(f"{table.path.name}: took the unnamed first column as the ids.")
    nodes, values = Numbering(), _Values(table, key + 1)
    try:
        with tempfile.NamedTemporaryFile(dir=scratch, suffix=".features", delete=False) as file:
            for batch, done, total in table.batches():
                ids = read_ids(batch, key, "id")
                expected = np.arange(len(nodes), len(nodes) + len(ids))
                if (row := first(nodes.add(ids) != expected)) is not None:
                    raise batch.error(row, f"the id {ids[row].as_py()!r} is repeated. Keep one row per node.")
                file.write(values.read(batch).data)
                progress("Reading features", done, total)
    except OSError as error:
        raise Unavailable(f"Cannot write the features to {scratch}: {error.strerror}.") from error
    if not nodes:
        raise InvalidRequest(f"{table.path}: the file has column names but no rows.")
    values.check_decimal_marks()
    if (last := ids[-1].as_py()).casefold() in ("total", "sum", "mean", "average"):
        table.notes.append(f"{table.path.name}: the last row, {last!r}, is loaded as a node like any other.")
    return nodes, np.memmap(file.name, np.float32, "r", shape=(len(nodes), values.width))


class _Values:
    """Reads the columns from `start` on as numbers, and keeps what must agree across batches."""

    def __init__(self, table: Table, start: int) -> None:
        self._table, self._start = table, start
        self.width = 0
        self._has_points = self._has_decimal_commas = False
        self._doubt: InvalidRequest | None = None

    def read(self, batch: Batch) -> Floats:
        cells = batch.columns[self._start :]
        if len(cells) == 1 and isinstance(cells[0].type, _LISTS):
            return self._read_lists(batch, cells[0])
        self.width = len(cells)
        columns = [self._numbers(batch, self._start + i, column, 1) for i, column in enumerate(cells)]
        return np.ascontiguousarray(np.stack(columns).T)

    def check_decimal_marks(self) -> None:
        """A comma is a decimal mark if some value proves it (0,5) and no value uses a point."""
        if self._doubt and (self._has_points or not self._has_decimal_commas):
            raise self._doubt
        if self._doubt:
            self._table.notes.append(f"{self._table.path.name}: read commas in numbers as decimal marks.")

    def _read_lists(self, batch: Batch, lists: pa.Array) -> Floats:
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.width = self.width or int(lengths[0])
        if (row := first(lengths == 0)) is not None:
            raise batch.error(row, "the list of features is empty.")
        if (row := first(lengths != self.width)) is not None:
            raise batch.error(row, f"{lengths[row]} features where row 1 has {self.width}.")
        return self._numbers(batch, self._start, lists.flatten(), self.width).reshape(-1, self.width)

    def _numbers(self, batch: Batch, column: int, cells: pa.Array, per_row: int) -> Floats:
        def error(cell: int, cause: str) -> InvalidRequest:
            value = cells[cell].as_py()
            what = "is empty" if value in (None, "") else f"holds {excerpt(str(value))}, which {cause}"
            return batch.error(cell // per_row, f"column {column_name(self._table, column)} {what}.")

        numbers = cells
        if cells.type in (pa.string(), pa.large_string()):
            # Searching the bytes is far cheaper than asking cell by cell.
            text = bytes(cells.buffers()[2] or b"")
            self._has_points |= b"." in text
            if b"," in text and (cell := first(pc.match_substring(cells, ","))) is not None:
                self._doubt = self._doubt or error(
                    cell, "may have a decimal comma or a thousands separator. Write all numbers as 1234.5"
                )
                self._has_decimal_commas = self._has_decimal_commas or _proves_decimal_commas(cells)
                numbers = pc.replace_substring(numbers, ",", ".")
            if "\N{MINUS SIGN}".encode() in text:
                numbers = pc.replace_substring(numbers, "\N{MINUS SIGN}", "-")
        if (doubles := _as_doubles(numbers)) is None:
            cause = "is not a number. Write plain numbers such as -1234.5, or remove the column"
            raise error(_first_non_number(numbers), cause)
        with np.errstate(over="ignore", invalid="ignore"):
            floats: Floats = doubles.to_numpy(zero_copy_only=False).astype(np.float32)
        if (cell := first(~np.isfinite(floats))) is not None:
            raise error(cell, "is not a finite float32")
        return floats


def _proves_decimal_commas(cells: pa.Array) -> bool:
    with_commas = cells.filter(pc.match_substring(cells, ","))
    return not pc.all(pc.match_substring_regex(with_commas, r"^[^0-9]?[1-9]\d{0,2},\d{3}$")).as_py()


def _as_doubles(cells: pa.Array) -> pa.DoubleArray | None:
    try:
        return cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _first_non_number(cells: pa.Array) -> int:
    """By bisection, since a failed cast does not say where it failed."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _as_doubles(cells[low:middle]) is None else (middle, high)
    return low
