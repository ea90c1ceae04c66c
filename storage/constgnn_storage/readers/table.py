"""What text and Parquet tables have in common: named columns, read in batches that know their place."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest

Row = list[str]


class Caution(str):
    """A note that the load report shows as a warning, since the graph may not be what its owner meant."""


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table, as columns."""

    path: Path
    columns: list[pa.Array]
    unit: str
    """"line" or "row": what `places` counts, from 1."""
    places: Ints

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.places[row]}"

    def error(self, row: int, message: str) -> InvalidRequest:
        return InvalidRequest(f"{self.place(row)}: {message}")


class Table(Protocol):
    path: Path
    width: int
    names: Row
    """The header; empty if there is none."""
    top: int
    """The line that a text table starts at."""
    sample: list[Row]
    """The first rows of data, where the table is text."""
    comments: list[str]
    """The comment lines above the data, where some formats declare things."""
    separator: str
    """Empty unless the table is text."""
    index: int | None
    """The column of a pandas index that the file keeps only as a range."""
    notes: list[str]
    """For the load report. Complete once the batches are read."""

    def batches(self) -> Iterator[tuple[Chunk, int, int]]:
        """Each batch, none of them empty, with the work done so far and its total."""


class HeaderRule(Protocol):
    """How one kind of table (edges, features, labels) tells its header from its data."""

    def recognises(self, row: Row) -> bool:
        """Whether the row holds the usual column names."""

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        """Decides for the first row, given some that follow. Raises `UnclearHeader` rather than guess."""


class UnclearHeader(Exception):
    """The first row may be column names or data."""

    def __init__(
        self, advice: str = "Pass --header if it names the columns, or --no-header if it is data."
    ) -> None:
        super().__init__(advice)


def column_name(table: Table, column: int) -> str:
    name = table.names[column] if table.names else ""
    return repr(name) if name else str(column + 1)


def first(mask: ArrayLike) -> int | None:
    """The position of the first true value."""
    found = np.flatnonzero(np.asarray(mask))
    return int(found[0]) if len(found) else None


def listing(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:20]) + (f" and {len(every) - 20:,} more" if every[20:] else "")


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
