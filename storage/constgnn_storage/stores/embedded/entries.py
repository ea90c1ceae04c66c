"""A graph's entries: those of its generation in mapped arrays, and the changes since in memory."""

import math
import threading
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.forks import PerProcess
from constgnn_storage.graph.events import time_of
from constgnn_storage.stores.embedded import id_table

FILES = tuple(
    f"entry_{name}" for name in ("places", "key_offsets", "keys", "offsets", "values", "order", "times")
)
_SORTING = PerProcess(threading.Lock)
_Past = tuple[int, bytes | None, Any]
"""The version that set a value, that value, and the same for the one before, or None."""


def entry_files(entries: pa.Table, write: Callable[[str, NDArray[Any]], NDArray[Any]]) -> None:
    """`write` stores an array of `FILES`, and returns it memory-mapped."""

    def stored(names: Sequence[str], column: pa.ChunkedArray) -> list[NDArray[Any]]:
        offsets, content = end_to_end(column.combine_chunks())
        return [write(names[0], offsets), write(names[1], content)]

    keys = stored(FILES[1:3], entries["key"])
    write(FILES[0], id_table.build(*keys))
    offsets, values = stored(FILES[3:5], entries["value"])
    times = np.column_stack([values[offsets[:-1] + at] for at in range(8)]).view("<f8")[:, 0]
    order = write(FILES[5], times.argsort(kind="stable")[: np.count_nonzero(~np.isnan(times))])
    write(FILES[6], times[order])


def end_to_end(texts: pa.Array) -> tuple[Ints, Bytes]:
    """Where each starts, and their bytes."""
    texts, offsets = texts.cast("large_binary"), np.zeros(len(texts) + 1, np.int64)
    np.cumsum(pc.binary_length(texts), out=offsets[1:])
    joined = pc.binary_join(pa.LargeListArray.from_arrays([0, len(texts)], texts), pa.scalar(b"", texts.type))
    return offsets, np.frombuffer(joined[0].as_buffer(), np.uint8)


class Entries:
    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Those of `FILES`."""
        places, self._key_offsets, self._keys, self._offsets, self._values, self._order, self._times = arrays
        count = len(self._offsets) - 1
        self._table = places, self._key_offsets, self._keys, np.zeros(count, np.uint8), 0, count
        self._changed: dict[str, _Past] = {}
        self._timeline, self._unsorted = list[tuple[float, str]](), list[list[tuple[float, str]]]()
        """Only a process that asks what is due pays for sorting."""

    def apply(self, version: int, changes: Mapping[str, bytes | None]) -> None:
        changed = self._changed
        changed.update({key: (version, value, changed.get(key)) for key, value in changes.items()})
        self._unsorted.append(
            [(time_of(value), key) for key, value in changes.items() if value and key[0] != "#"]
        )

    def read(self, version: int, keys: Sequence[str]) -> list[bytes | None]:
        out, stored = list[bytes | None]([None]) * len(keys), []
        for at, past in enumerate(map(self._changed.get, keys)):
            while past and past[0] > version:
                past = past[2]
            if past:
                out[at] = past[1]
            else:
                stored.append(at)
        if stored:
            rows = np.empty(len(stored), np.int64)
            id_table.find(*self._table, *id_table.joined([keys[at] for at in stored]), rows)
            values = _slices(self._offsets, self._values, rows[rows >= 0])
            for at, value in zip(np.array(stored)[rows >= 0].tolist(), values, strict=True):
                out[at] = value
        return out

    def due(self, version: int, after: float, until: float) -> list[str]:
        rows = self._order[slice(*self._times.searchsorted([after, until], "right"))]
        with _SORTING.value:
            while self._unsorted:
                for item in sorted(each for each in self._unsorted.pop(0) if not math.isnan(each[0])):
                    insort(self._timeline, item, key=itemgetter(0))
            span = slice(*(bisect_right(self._timeline, end, key=itemgetter(0)) for end in (after, until)))
            changed = [key for _, key in self._timeline[span]]
        keys = list({*map(bytes.decode, _slices(self._key_offsets, self._keys, rows)), *changed})
        found = zip(keys, self.read(version, keys), strict=True)
        return [key for key, value in found if value and after < time_of(value) <= until]


def _slices(offsets: Ints, content: Bytes, rows: Ints) -> Iterator[bytes]:
    view, spans = content.data, zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
    return (view[start:end].tobytes() for start, end in spans)
