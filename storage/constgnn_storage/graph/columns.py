"""Columns: the rows of numbers that nodes and edges carry. A store does not know their meaning."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Ints

FEATURES, SUMS = "features", "sums"
"""Every graph has these two: each node's features, and on hubs the sum of their neighbours' features."""
DTYPES = ("<f4", "<f8", "<i8", "|u1")


@dataclass(frozen=True)
class Column:
    """A row that was never written is blank: every bit is set, so it reads as NaN or -1."""

    name: str
    dtype: str
    width: int

    def __post_init__(self) -> None:
        # The name becomes part of a file's, also where letter case does not count.
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", self.name) or self.dtype not in DTYPES:
            raise ValueError(f"{self} needs a short name in a-z, 0-9 and _, and a dtype among {DTYPES}")

    @cached_property
    def blank(self) -> bytes:
        return b"\xff" * (self.width * np.dtype(self.dtype).itemsize)

    def pack(self, values: NDArray[Any]) -> list[bytes]:
        return [row.tobytes() for row in np.asarray(values, self.dtype).reshape(len(values), self.width)]

    def unpack(self, rows: Iterable[bytes | None]) -> NDArray[Any]:
        """Shape (rows, width). None stands for a blank row."""
        packed = [self.blank if row is None else row for row in rows]
        return np.frombuffer(bytearray().join(packed), self.dtype).reshape(len(packed), self.width)


class EdgeColumns(tuple[Column, ...]):
    """An edge's rows in these columns, end to end, are its *record*. Stores see only the record's bytes.

    An edge and its reverse have the same record. A graph's edge columns are fixed when it is installed.
    """

    @cached_property
    def record(self) -> Column:
        return Column("record", "|u1", self._fields.itemsize)

    def blank(self, edges: int) -> Bytes:
        return np.full((edges, self.record.width), 0xFF, np.uint8)

    def rows(self, column: str, records: Bytes) -> NDArray[Any]:
        """Shape (edges, width). It is a view, so writing to it changes the records."""
        return records.view(self._fields)[column][:, 0]

    @cached_property
    def _fields(self) -> np.dtype[np.void]:
        return np.dtype([(column.name, column.dtype, (column.width,)) for column in self])


class Rows(NamedTuple):
    """A change to one column: `vertices[i]` gets the row `values[i]`, and those `cleared` lose theirs."""

    vertices: Ints
    values: NDArray[Any]
    cleared: Ints = np.empty(0, np.int64)
