"""A Parquet file, or a folder of parts, as a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.files import reading
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.table import Chunk, Row, listing

BATCH_CELLS = 1 << 20
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_UNREADABLE = {
    "_temporary": "the job that writes it has not finished",
    "_delta_log": "its parts include deleted rows. Export the Delta table as plain Parquet",
    ".hoodie": "its parts include deleted rows. Export the Hudi table as plain Parquet",
}


class ParquetTable:
    separator = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.top = 1
        self.sample: list[Row] = []
        self.comments: list[str] = []
        self.notes: list[str] = []
        self.index: int | None = None
        self._ranges: dict[Path, range] = {}
        self._parts = _parts(path) if path.is_dir() else {path: {}}
        self._rows, cells = 0, 1
        for number, (part, keys) in enumerate(self._parts.items()):
            with _open(part) as file:
                stored: list[str] = file.schema_arrow.names
                index = _pandas_index(part, file)
                counted = self._read_range(part, file, index)
                if not number:
                    self._read_names(index, stored + [key for key in keys if key not in stored], counted)
                stored += counted
                if {*stored, *keys} != set(self.names) or len(set(stored)) < len(stored):
                    raise InvalidRequest(
                        f"{part}: has the columns {listing([*stored, *keys])}. Expected each of "
                        f"{listing(dict.fromkeys(self.names))} once."
                    )
                # A list column counts by its length. The column metadata has that too, but asking for it
                # aborts the process when the file is corrupt.
                if not self._rows and (top := next(file.iter_batches(1), None)):
                    cells = sum(_cells(column[0]) for column in top.columns)
                self._rows += file.metadata.num_rows
        self._batch_rows = max(1, BATCH_CELLS // max(1, cells))
        self.width = len(self.names)
        check_graph_size(path, 0, self._rows)
        if (summary := path / "_metadata").is_file():
            with reading(summary):
                if (declared := pq.read_metadata(summary).num_rows) > self._rows:
                    raise InvalidRequest(
                        f"{path}: has {self._rows:,} rows where its _metadata declares {declared:,}, so a "
                        "part is missing."
                    )
        if path.is_dir():
            self.notes.append(f"{path.name}: read {len(self._parts):,} Parquet part(s).")

    def batches(self) -> Iterator[tuple[Chunk, int, int]]:
        before = 0
        for part, keys in self._parts.items():
            done = 0
            with _open(part) as file:
                for rows in file.iter_batches(self._batch_rows):
                    rows.validate(full=True)
                    held = {
                        key: pa.repeat(pa.scalar(value, pa.string()), len(rows))
                        for key, value in keys.items()
                    }
                    held |= zip(rows.schema.names, map(_plain, rows.columns), strict=True)
                    if numbers := self._ranges.get(part, range(0))[done : done + len(rows)]:
                        held[self.names[-1]] = pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
                    places = np.arange(done + 1, done + 1 + len(rows))
                    done += len(rows)
                    if len(rows):
                        yield (
                            Chunk(part, [held[name] for name in self.names], "row", places),
                            before + done,
                            self._rows,
                        )
                if done != (expected := file.metadata.num_rows):
                    raise InvalidRequest(f"{part}: the file is corrupt (it has {done} of {expected} rows).")
            before += done

    def _read_range(self, part: Path, file: pq.ParquetFile, index: list[Any]) -> Row:
        """The name of an index such as 0, 1, 2, ..., of which pandas stores only the ends, if it has one."""
        match index:
            case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if step:
                if name in file.schema_arrow.names:
                    return []
                self._ranges[part] = range(start, stop, step)
                if len(self._ranges[part]) != file.metadata.num_rows:
                    raise InvalidRequest(
                        f"{part}: its pandas index {name!r} does not fit its rows. Save it again."
                    )
                return [name]
        return []

    def _read_names(self, index: list[Any], names: Row, counted: Row) -> None:
        # pandas stores its index last but shows it first.
        self.names: Row = sorted(names, key=lambda name: name not in index)
        if self.names != names:
            self.notes.append(
                f"{self.path.name}: the pandas index {self.names[0]!r} counts as the first column."
            )
        if counted:
            self.index = len(self.names)
            self.names += counted


def _pandas_index(part: Path, file: pq.ParquetFile) -> list[Any]:
    try:
        return list((file.schema_arrow.pandas_metadata or {}).get("index_columns", []))
    except ValueError as error:
        raise InvalidRequest(f"{part}: the file's pandas metadata is corrupt ({error}).") from error


def _parts(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Each part, with the columns that Hive partitioning moved into its folders' names."""
    for mark, problem in _UNREADABLE.items():
        if (folder / mark).exists():
            raise InvalidRequest(f"{folder}: holds {mark}, so {problem}.")
    parts = {}
    for part in sorted(folder.rglob("*")):
        steps = part.relative_to(folder).parts
        if not part.is_dir() and not any(step.startswith((".", "_")) and "=" not in step for step in steps):
            with reading(part), part.open("rb") as file:
                if file.read(4) != b"PAR1":
                    raise InvalidRequest(
                        f"{part}: not Parquet. A folder must hold Parquet parts only, or a TUDataset."
                    )
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            parts[part] = {key: None if value == _HIVE_NULL else value for key, value in pairs}
    if not parts:
        raise InvalidRequest(f"{folder}: the folder holds no Parquet parts and no TUDataset.")
    return parts


@contextmanager
def _open(part: Path) -> Iterator[pq.ParquetFile]:
    # Without these options a whole row group, which may be the whole file, is held in memory.
    with reading(part), pq.ParquetFile(part, buffer_size=1 << 16, pre_buffer=False) as file:
        yield file


def _cells(value: pa.Scalar) -> int:
    return len(value) if isinstance(value, pa.ListScalar) and value.is_valid else 1


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
