"""Leaving out the rows of an edge table that lack an end, as an empty foreign key does."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Bools
from constgnn_storage.readers.ids import BLANKS, read_ids
from constgnn_storage.readers.table import Chunk, Table, column_name

SKIP_ADVICE = "Fill it in, or pass --skip-empty to leave out such edges (in TOML, skip_empty = true)"


class Blanks:
    """Takes those rows out of each batch, and keeps the ends that they do have, which are still nodes."""

    def __init__(self, table: Table, ends: tuple[int, int]) -> None:
        self._table, self._ends = table, ends
        self.skipped = 0
        self._first = ""
        self._alone: list[list[pa.LargeStringArray]] = [[pa.array([], pa.large_string())] for _ in ends]
        # Among numbers "NULL" is no id, but among names "NA" may be one.
        self._numbered = [column for column in ends if self._all_are(column, r"-?\d+(\.0)?")]
        # pandas writes the integers of a column with gaps as floats.
        self._floats = [column for column in ends if self._all_are(column, r"-?\d{1,15}\.0")]

    def removed(self, batch: Chunk) -> Chunk:
        columns = list(batch.columns)
        for column in self._floats:
            columns[column] = pc.replace_substring_regex(columns[column], r"^(-?\d{1,15})\.0$", r"\1")
        batch = replace(batch, columns=columns)
        empty = [self._empty(column, columns[column]) for column in self._ends]
        if not (lacking := empty[0] | empty[1]).any():
            return batch
        self._first = self._first or f"{batch.unit} {batch.places[lacking.argmax()]}"
        self.skipped += int(lacking.sum())
        for end, role in enumerate(("source", "target")):
            if (alone := lacking & ~empty[end]).any():
                self._alone[end].append(read_ids(_rows(batch, alone), self._ends[end], role))
        return _rows(batch, ~lacking)

    def alone(self) -> list[pa.LargeStringArray]:
        """The sources of the skipped rows, and their targets."""
        return [pa.concat_arrays(parts) for parts in self._alone]

    def notes(self) -> list[str]:
        skipped = f"skipped {self.skipped:,} edge(s) with an empty end, the first in {self._first}"
        return [skipped] * bool(self.skipped) + [
            f"read the ids of column {column_name(self._table, column)} without their '.0'"
            for column in self._floats
        ]

    def _all_are(self, column: int, pattern: str) -> bool:
        ids = {row[column] for row in self._table.sample} - {"", *BLANKS}
        return bool(ids) and all(re.fullmatch(pattern, each) for each in ids)

    def _empty(self, column: int, cells: pa.Array) -> Bools:
        empty = pc.is_null(cells, nan_is_null=True)
        if cells.type in (pa.string(), pa.large_string()):
            words = ["", *BLANKS] if column in self._numbered else [""]
            empty = pc.or_(empty, pc.is_in(cells, pa.array(words, cells.type)))
        return np.asarray(empty)


def _rows(batch: Chunk, kept: Bools) -> Chunk:
    return replace(batch, columns=[each.filter(kept) for each in batch.columns], places=batch.places[kept])
