"""Edges that have ids, features or times. Each is an *event*, and a *pair* of nodes may hold many.

A pair is one entry of the neighbour lists, whose record has its number and its count of copies. Its events
fill the slots from 0, in a table of *entries* that a store keeps unread: "Events" in
docs/reference/graph-format.md.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.columns import Column
from constgnn_storage.graph.fields import Fields
from constgnn_storage.graph.types import RelationKey

PAIR_COLUMN = Column("pair", "<i8", 1)
ENTRIES = pa.schema([("key", pa.large_string()), ("value", pa.large_binary())])
ReadEvents = Callable[[Ints, Ints], list[bytes]]
"""From the numbers of pairs, and a slot of each, to the packed events there."""
_HEAD, _TIME = struct.Struct("<dfiHH"), struct.Struct("<d")
_NO_TIME = _TIME.pack(math.nan)


@dataclass(frozen=True)
class Events:
    """What a graph's description says of them."""

    widths: tuple[int, ...]
    """How many features the edges of each relation have."""
    timed: tuple[bool, ...]
    """Whether they have times. Those that have none never expire."""
    count: int = 0
    pairs: int = 0
    """The number that the next pair gets. None is used twice."""
    window: float | None = None
    clock: float | None = None
    drop_idle: bool = False
    maybe_weights: bool = False
    """Whether the one feature came from an `edge_attr`, which some modules are given as weights."""
    fields: tuple[Fields, ...] = ()
    """Those of each relation, if any has names."""

    @property
    def width(self) -> int:
        return max(self.widths)

    @property
    def cutoff(self) -> float:
        """An edge is in the graph while its time is later than this."""
        return -math.inf if self.clock is None or self.window is None else self.clock - self.window


class Event(NamedTuple):
    time: float
    """NaN if it has none."""
    weight: float
    relation: int
    features: bytes
    """In float32, and padded to the widest relation's."""
    id: str
    """Empty if it has none."""
    source: str
    target: str

    def packed(self) -> bytes:
        name, source = self.id.encode(), self.source.encode()
        head = _HEAD.pack(self.time, self.weight, self.relation, len(name), len(source))
        return b"".join((head, self.features, name, source, self.target.encode()))


def unpacked(values: Iterable[bytes], width: int) -> list[Event]:
    out, text = [], _HEAD.size + 4 * width
    for value in values:
        time, weight, relation, name, source = _HEAD.unpack_from(value)
        end = (start := text + name) + source
        ends = value[start:end].decode(), value[end:].decode()
        out.append(Event(time, weight, relation, value[_HEAD.size : text], value[text:start].decode(), *ends))
    return out


def numbers_in(values: Sequence[bytes], width: int) -> tuple[Floats, Floats]:
    """The weights and the features of packed events."""
    size = _HEAD.size + 4 * width
    heads = np.frombuffer(b"".join([value[:size] for value in values]), "<f4").reshape(-1, size // 4)
    return heads[:, 2], heads[:, _HEAD.size // 4 :]


def slot_keys(pairs: Ints, slots: Ints) -> list[str]:
    return [f"{pair}.{slot}" for pair, slot in zip(pairs.tolist(), slots.tolist(), strict=True)]


def every_slot(copies: Ints) -> tuple[Ints, Ints]:
    """For each event of pairs with so many: which pair it is of, and its slot."""
    which = np.arange(len(copies)).repeat(copies)
    return which, np.arange(len(which)) - (copies.cumsum() - copies)[which]


def id_key(name: str) -> str:
    return f"#{name}"


def pointer(key: str) -> bytes:
    """The entry under an id, which leads to its event."""
    return _NO_TIME + key.encode()


def pointed(value: bytes) -> str:
    return value[_TIME.size :].decode()


def time_of(value: bytes) -> float:
    """Every entry starts with a time, by which its store can find it, or with NaN."""
    return float(_TIME.unpack_from(value)[0])


def entry_batch(keys: list[str], values: list[bytes], width: int) -> pa.RecordBatch:
    """The entries of these events, and those of their ids."""
    text = _HEAD.size + 4 * width
    names = (value[text : text + _HEAD.unpack_from(value)[3]].decode() for value in values)
    named = {id_key(name): pointer(key) for name, key in zip(names, keys, strict=True) if name}
    return pa.record_batch([[*keys, *named], [*values, *named.values()]], ENTRIES)


def in_blocks(entries: pa.Table | None, size: int) -> Iterator[dict[str, bytes]]:
    for batch in entries.to_batches(size) if entries else ():
        yield dict(zip(batch["key"].to_pylist(), batch["value"].to_pylist(), strict=True))


@dataclass(frozen=True)
class EventRows:
    """A row for each edge that a reader has listed."""

    features: Floats
    times: Doubles
    """NaN where there is none."""
    ids: pa.LargeStringArray
    """Empty where there is none."""
    timed: bool
    shapes: Mapping[RelationKey, tuple[int, bool]] = field(default_factory=dict)
    """The number of features of each relation, and whether it has times, where relations differ."""
    window: float | str | None = None
    clock: float | None = None
    maybe_weights: bool = False
    fields: Mapping[RelationKey | None, Fields] = field(default_factory=dict)
    """Those under None are of every relation."""

    @staticmethod
    def of(
        count: int,
        features: Floats | None = None,
        times: Doubles | None = None,
        ids: pa.LargeStringArray | None = None,
    ) -> "EventRows":
        return EventRows(
            np.empty((count, 0), np.float32) if features is None else features,
            np.full(count, np.nan) if times is None else times,
            pa.repeat(pa.scalar("", pa.large_string()), count) if ids is None else ids,
            times is not None,
        )

    @staticmethod
    def joined(parts: Sequence["EventRows"]) -> "EventRows":
        width = max(part.features.shape[1] for part in parts)
        padded = [np.pad(part.features, ((0, 0), (0, width - part.features.shape[1]))) for part in parts]
        times, ids = np.concatenate([part.times for part in parts]), [part.ids for part in parts]
        unclear = any(part.maybe_weights for part in parts)
        timed = any(part.timed for part in parts)
        return EventRows(np.vstack(padded), times, pa.concat_arrays(ids), timed, maybe_weights=unclear)

    def take(self, rows: Ints) -> "EventRows":
        return replace(self, features=self.features[rows], times=self.times[rows], ids=self.ids.take(rows))
