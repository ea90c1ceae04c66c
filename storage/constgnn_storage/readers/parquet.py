"""Parquet files as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.files import reading
from constgnn_storage.readers.table import Batch

BATCH_CELLS = 1 << 20


class ParquetTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.comments: list[str] = []
        self.notes: list[str] = []
        with self._open() as file:
            names: list[str] = file.schema_arrow.names
            self._rows: int = file.metadata.num_rows
            # A list column counts by its length. The column metadata has that too, but asking for it
            # aborts the process when the file is corrupt.
            top = next(file.iter_batches(1), None)
            cells = sum(_cells(column[0]) for column in top.columns) if top else 1
            try:
                index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            except ValueError as error:
                raise InvalidRequest(f"{path}: the file's pandas metadata is corrupt ({error}).") from error
        # pandas stores its index last but shows it first.
        self._order = sorted(range(len(names)), key=lambda column: names[column] not in index)
        self._batch_rows = max(1, BATCH_CELLS // max(1, cells))
        self.names = [names[column] for column in self._order]
        self.width = len(names)
        if self.names != names:
            self.notes.append(f"{path.name}: the pandas index {self.names[0]!r} counts as the first column.")

    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        done = 0
        with self._open() as file:
            for rows in file.iter_batches(self._batch_rows):
                rows.validate(full=True)
                columns = [_plain(rows.column(column)) for column in self._order]
                places = np.arange(done + 1, done + 1 + len(rows))
                done += len(rows)
                if len(rows):
                    yield Batch(self.path, columns, "row", places), done, self._rows
        if done != self._rows:
            raise InvalidRequest(f"{self.path}: the file is corrupt (it has {done} of {self._rows} rows).")

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        # Without these options a whole row group, which may be the whole file, is held in memory.
        with reading(self.path), pq.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file


def _cells(value: pa.Scalar) -> int:
    return len(value) if isinstance(value, pa.ListScalar) and value.is_valid else 1


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
