"""The ids, features and times in a table of edges, and which of its rows a load keeps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.graph.types import LARGEST_WEIGHT
from constgnn_storage.readers.categories import marked
from constgnn_storage.readers.columns import Columns, find_column
from constgnn_storage.readers.ids import read_ids
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.numbers import Numbers, as_doubles
from constgnn_storage.readers.table import Caution, Chunk, Table, excerpt, first
from constgnn_storage.times import seconds_of, window_of

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class EventColumns:
    """Reads them batch by batch."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._id, self._time = (
            [find_column(table, each)] if each else [] for each in (columns.edge_id, columns.time)
        )
        self._features = [find_column(table, choice) for choice in columns.edge_features or ()]
        self._features += [each for each in marked(table, columns.categorical) if each not in self._features]
        self.used = [*self._id, *self._time, *self._features]
        advice = "Give each edge a plain number there, such as -1234.5"
        self._numbers = Numbers(table, self._features, False, columns.decimal, advice, columns.categorical)
        self._commas = columns.decimal == "comma" or (columns.decimal is None and table.separator == ";")
        self._parts, self._kinds = list[EventRows](), set[bool]()

    def read(self, batch: Chunk) -> None:
        if not self.used:
            return
        features = checked_edge_features(self._numbers.read(batch), batch.place) if self._features else None
        times = ids = None
        if self._time:
            cells = batch.columns[self._time[0]]
            if self._commas and cells.type in (pa.string(), pa.large_string()):
                cells = pc.replace_substring(cells, ",", ".")
            times = read_times(cells, batch.place, self._kinds)
        if self._id:
            ids = read_ids(batch, self._id[0], "edge's id")
        self._parts.append(EventRows.of(len(batch.places), features, times, ids))

    def rows(self) -> EventRows | None:
        self._numbers.check_decimal_marks()
        return (
            replace(EventRows.joined(self._parts), fields={None: self._numbers.fields()})
            if self._parts
            else None
        )


def checked_edge_features(features: NDArray[Any], place: Callable[[int], str]) -> Floats:
    check_width("the edges' features", features.shape[1])
    if (row := first(~(np.abs(features) <= LARGEST_WEIGHT).all(axis=1))) is not None:
        raise InvalidRequest(
            f"{place(row)}: an edge's features must be numbers within {LARGEST_WEIGHT:g} of zero."
        )
    return features.astype(np.float32)


def read_times(cells: pa.Array, place: Callable[[int], str], kinds: set[bool]) -> Doubles:
    """`kinds` notes, across batches, whether text has held numbers or dates. It may not hold both."""

    def error(row: int, cause: str) -> InvalidRequest:
        value = cells[row].as_py()
        return InvalidRequest(f"{place(row)}: the time {'is empty' if value in (None, '') else cause}.")

    def shown(row: int) -> str:
        return excerpt(str(cells[row].as_py()))

    numbers, scale = cells.cast(pa.timestamp("s")) if pa.types.is_date(cells.type) else cells, 1.0
    if pa.types.is_timestamp(numbers.type):
        numbers, scale = numbers.cast(pa.int64()), _PER_SECOND[numbers.type.unit]
    elif cells.type in (pa.string(), pa.large_string()):
        numeric = np.asarray(pc.match_substring_regex(cells, _NUMBER).fill_null(False))
        kinds.add(bool(numeric[0]) if not kinds else next(iter(kinds)))
        dates = np.empty(len(cells))
        for row, text in zip(
            np.flatnonzero(~numeric).tolist(), cells.filter(~numeric).to_pylist(), strict=True
        ):
            try:
                dates[row] = seconds_of(text or "")
            except ValueError as cause:
                raise error(row, f"{shown(row)} {cause}") from None
        if (odd := first(numeric != (True in kinds))) is not None:
            raise error(odd, f"{shown(odd)} is unlike those above it: use only dates, or only numbers")
        numbers = pc.utf8_trim_whitespace(cells) if True in kinds else pa.array(dates)
    if (doubles := as_doubles(numbers)) is None:
        raise error(0, f"is a {cells.type}: store dates, timestamps or numbers")
    times: Doubles = doubles.to_numpy(zero_copy_only=False) / scale
    if (bad := first(~np.isfinite(times))) is not None:
        raise error(bad, f"{shown(bad)} is not finite")
    return times


def settled_events(data: GraphData, window: float | str | None) -> GraphData:
    """As writing the rows one by one would leave them: the last of each id, if it lies in the window."""
    window = data.events.window if window is None and data.events else window
    if window is not None and not (data.events and data.events.timed):
        raise InvalidRequest("a window needs the edges' times: pass --time-column")
    if not (events := data.events):
        return data
    coded, notes = events.ids.dictionary_encode(), list(data.notes)
    places, last = np.arange(len(coded)), np.zeros(len(coded.dictionary), np.int64)
    np.maximum.at(last, codes := coded.indices.to_numpy(), places)
    latest = np.where(pc.equal(events.ids, ""), places, last[codes])
    relations = np.zeros(len(places), np.int32) if data.edge_relations is None else data.edge_relations
    if (row := first(relations != relations[latest])) is not None:
        raise InvalidRequest(
            f"the edge id {excerpt(events.ids[row].as_py())} is in two relations, and one edge would replace "
            "the other: give each relation's ids a prefix of their own"
        )
    if (row := first(~(kept := latest == places))) is not None:
        example = excerpt(events.ids[row].as_py())
        notes.append(
            Caution(f"{(~kept).sum():,} rows were replaced by a later one of their id, such as {example}.")
        )
    times = np.append(events.times, np.nan if events.clock is None else events.clock)
    clock = None if np.isnan(times).all() else float(np.nanmax(times))
    window = None if window is None else window_of(window, clock)
    if window is not None and clock is not None and (old := kept & (events.times <= clock - window)).any():
        kept &= ~old
        left = f"{old.sum():,} edges are older than the window, and were left out."
        notes.append(left if 100 * kept.sum() > old.sum() else Caution(f"{left} Check the latest time."))
    data = replace(data, events=replace(events, window=window, clock=clock), notes=tuple(notes), counted=True)
    return data if kept.all() else data.with_edges(np.flatnonzero(kept))


def marks(weights: Floats | None, events: EventRows | None) -> NDArray[Any] | None:
    """What tells apart two edges between one pair, as rows of int32."""
    parts: Sequence[Any] = [] if weights is None else [weights[:, None] + 0]
    if events:
        ids = hash_ids(map(str.encode, events.ids.to_pylist()))
        parts = [*parts, events.features + 0, events.times[:, None] + 0, ids[:, None]]
    return np.hstack([np.ascontiguousarray(each).view(np.int32) for each in parts]) if parts else None
