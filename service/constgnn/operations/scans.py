"""The embeddings of a whole type, side by side in memory, for scoring a source against all of them.

They come from an index's rows. Where the store tells which rows have changed, only those are read again.
"""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.ranking import Scanned
from constgnn_models.answers.scores import Vectors
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.graph.oracles import RowHistory

_AT_ONCE = 1024
_tables: WeakKeyDictionary[RowHistory, dict[int, "Table"]] = WeakKeyDictionary()
"""By type. They go with their index."""


class Table:
    """Hold `lock` from `follow` until the last use of `scanned`, since it changes in place."""

    def __init__(self, estimator: Estimator, number: int) -> None:
        info = estimator.graph.info
        self.lock, self._number, self._version = threading.Lock(), number, info.version
        self._size, room = 0, info.types[number].nodes if info.types else info.nodes
        shapes: list[tuple[Any, type]] = [
            (room, np.int64),
            ((room, estimator.network.widths[-1]), np.float32),
        ]
        self._columns = [np.empty(*each) for each in shapes + [(room, np.float64)] * 3]
        self._places = np.full(info.nodes, -1, np.int32)
        """Of each vertex in the columns, which are those of `Scanned`."""

    @staticmethod
    def remembered(estimator: Estimator, number: int) -> "Table | None":
        history = row_history(estimator)
        return _tables.get(history, {}).get(number) if history else None

    def remember(self, estimator: Estimator) -> None:
        if history := row_history(estimator):
            _tables.setdefault(history, {})[self._number] = self

    @property
    def scanned(self) -> Scanned:
        vertices, rows, lengths, radii, bounds = (column[: self._size] for column in self._columns)
        return Scanned(vertices, Vectors(rows, lengths, radii), bounds)

    def follow(self, estimator: Estimator) -> None:
        """Make it true of the estimator's version, which may also be an earlier one."""
        info, history = estimator.graph.info, row_history(estimator)
        if history and info.version != self._version:
            self._version = min(self._version, info.version)  # so that a failure half way is mended next time
            changed = history.changed_after(self._version)
            self._places = _with_room(self._places, info.nodes, -1)
            self._drop(changed[(changed >= info.nodes) & (changed < len(self._places))])
            changed = changed[changed < info.nodes]
            for start in range(0, len(changed), _AT_ONCE):
                self.read(estimator, changed[start : start + _AT_ONCE])
            self._version = info.version

    def read(self, estimator: Estimator, vertices: Ints) -> Bools:
        """Take in these rows. Returns which of them are of the table's type."""
        own, found = estimator.rows_of_type(self._number, vertices)
        self._drop(vertices[~own])
        new = vertices[own & (self._places[vertices] < 0)]
        self._places[new], self._size = self._size + np.arange(len(new)), self._size + len(new)
        self._columns = [_with_room(column, self._size, 0) for column in self._columns]
        looks, places = Scanned.of(vertices[own], found), self._places[vertices[own]]
        for column, values in zip(self._columns, (looks.vertices, *looks.vectors, looks.bounds), strict=True):
            column[places] = values
        return own

    def _drop(self, vertices: Ints) -> None:
        """The last entries fill the gaps."""
        if len(gaps := (places := self._places[vertices])[places >= 0]):
            self._places[vertices], self._size = -1, self._size - len(gaps)
            last = np.setdiff1d(self._size + np.arange(len(gaps)), gaps)
            gaps = gaps[gaps < self._size]
            for column in self._columns:
                column[gaps] = column[last]
            self._places[self._columns[0][gaps]] = gaps


def row_history(estimator: Estimator) -> RowHistory | None:
    return estimator.graph.row_history(estimator.index.columns[-1]) if estimator.index else None


def _with_room(column: NDArray[Any], size: int, blank: int) -> NDArray[Any]:
    if size <= len(column):
        return column
    more = np.full((size + size // 8 - len(column), *column.shape[1:]), blank, column.dtype)
    return np.concatenate([column, more])
