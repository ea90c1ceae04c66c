"""A model on a graph, cut into levels. A level hands the rows of each type to that type's `Row`."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from constgnn_models.index.allowances import Allowance
from constgnn_models.index.last_mean import LastMean
from constgnn_models.index.layout import HEADER, Links, Numbers, Records, Row
from constgnn_models.model.model import Model
from constgnn_models.model.steps.sources import Inputs
from constgnn_models.model.steps.step import Bounded
from constgnn_storage.arrays import Bools, Bytes, Floats, Ints
from constgnn_storage.errors import Interrupted
from constgnn_storage.graph.oracles import GraphInfo, block_rows
from constgnn_storage.graph.types import type_of

_GIVEN = np.dtype(HEADER).itemsize
_START, _ERRORS = struct.Struct("<4q"), struct.Struct("<2d")
_BLOCK_BYTES = 1 << 20


class Level:
    def __init__(self, model: Model, info: GraphInfo | None, below: "Level | None", numbers: Numbers) -> None:
        self.number: int = below.number + 1 if below else 0
        self._types, self._width = info.types if info else (), model.widths[-1]
        self._relations = {each.key: number for number, each in enumerate(info.relations if info else ())}
        names = [each.name for each in self._types] or sorted(set(model.node_types[model.features == 0 :]))
        self.rows: dict[str, Row] = {
            name: Row(model, self.number, name, below.rows if below else {}, numbers) for name in names
        }
        self._kinds = kinds = list(self.rows.values())
        self.is_last = self.number == len(model.layers) - 1
        self.keeps_embeddings = self.is_last and numbers != Numbers.SHARED_BOUND
        """With no bound to work out, an embedding follows from its row faster than it can be stored."""
        self.handed_size = _whole_words(max(kind.handed_type.itemsize for kind in kinds))
        for kind in kinds:
            kind.handed_type = _padded(kind.handed_type, self.handed_size)
            kind.lay_out(self.keeps_embeddings)
        self.size = _whole_words(max(kind.type.itemsize for kind in kinds))
        """Of a row, in bytes."""
        starts = (kind.first_sent for kind in kinds if kind.first_sent is not None)
        self.sent = slice(min(starts, default=self.size - 8), None)
        """The end of a row, which has all that the next level gathers."""
        for kind in kinds:
            kind.type = _padded(kind.type, self.size)
        self._header = _padded(np.dtype(HEADER + [("type", "<i8")] * bool(self._types)), self.size)
        self.block = block_rows(max(self.size // 4, 0 if below or not info else info.width), _BLOCK_BYTES)
        """How many rows to work on at once."""
        self.drifts = any(kind.drifts for kind in kinds)
        self.has_programs = any(step.program for kind in kinds for step in kind.gathered.values())
        self.reads_events = bool(info and info.events) and any(
            step.reads_each_edge for kind in kinds for step in kind.gathered.values()
        )
        self.sends_by_degree = any(kind.sends_by_degree for kind in kinds)
        self._needs_ids = bool(self._types or model.tables)
        self._last_mean = LastMean(kinds[0]) if self.is_last and not self.keeps_embeddings else None
        self._kept = {
            number: (kind.place("handed", f"errors {value}"), kind.place("handed", f"vector {value}"))
            for number, kind in enumerate(kinds if self.keeps_embeddings else ())
            for value in kind.handed
        }
        """For each type that has an embedding, the places of its errors and of its vector."""
        self._held_as = np.dtype(np.float64 if numbers == Numbers.DOUBLE else np.float32)

    def blank(self, count: int) -> Bytes:
        """The rows of nodes with no neighbours, which have published nothing."""
        return np.zeros((count, self.size), np.uint8)

    def fields(self, rows: Bytes) -> Records:
        """A view of what the rows of all types start with."""
        return np.frombuffer(rows, self._header)

    def present(self, rows: Bytes, graph: str) -> Bytes:
        """Stored rows that must all be there."""
        if (self.fields(rows)["degree"] < 0).any():
            raise missing_rows(graph)
        return rows

    def inputs(self, features: Floats, read_ids: Callable[[], list[str]]) -> tuple[Inputs, Bytes]:
        """What level 0 takes of some nodes, and what it must `receive` of them, which is their types."""
        inputs = Inputs(features, read_ids() if self._needs_ids else ())
        types = np.array([type_of(node, self._types) for node in inputs.ids] if self._types else [], np.int64)
        return inputs, types.view(np.uint8).reshape(len(features), 8 * bool(self._types))

    def receive(self, rows: Bytes, places: Ints | slice, handed: Bytes) -> Ints:
        """Nodes are renumbered, so a row that was of another type is emptied. Returns the places of those."""
        retyped = np.empty(0, np.int64)
        if self._types:
            changed = self.fields(rows)["type"][places] != handed.view(np.int64)[:, 0]
            rows[retyped := np.arange(len(rows))[places][changed], _GIVEN:] = 0
        rows[places, _GIVEN : _GIVEN + handed.shape[1]] = handed
        return retyped

    def given(self, rows: Bytes, below: "Level") -> Bytes:
        return rows[:, _GIVEN : _GIVEN + below.handed_size]

    def count(self, rows: Bytes, degrees: Ints, links: Links) -> None:
        """Set the degrees and loops from the nodes' whole lists."""
        records = self.fields(rows)
        records["degree"] = degrees
        if not self._types:
            records["looped"][links.targets[links.loops]] = 1

    def gather(self, rows: Bytes, table: Bytes, links: Links) -> None:
        """Change the states by messages in `table`: rows of the level below, or what they have `sent`."""
        for kind in self._kinds:
            kind.gather(rows, table, links, self._relations)

    def restart(self, rows: Bytes, table: Bytes, links: Links, allowance: Allowance | None) -> None:
        """Make the states afresh from the nodes' whole lists. Without an `allowance` their queries stay."""
        for kind, _, mine in self.by_type(rows):
            kind.empty(mine)
            if allowance:
                kind.ask(mine, allowance)
        self.gather(rows, table, links)

    def outdated(self, rows: Bytes) -> Bools:
        out = np.zeros(len(rows), bool)
        for kind, which, mine in self.by_type(rows, write=False):
            out[which] = kind.outdated(mine)
        return out

    def settle(
        self,
        rows: Bytes,
        allowance: Allowance,
        inputs: Inputs | None = None,
        *,
        published: Bools | None = None,
        messages_only: bool = False,
    ) -> Bytes:
        """Work out the nodes' values, publish their messages, and return what they hand to the next level.

        With `published`, only those that have drifted publish, and they are marked there.
        """
        out = np.zeros((len(rows), 0 if self.is_last or messages_only else self.handed_size), np.uint8)
        for kind, which, mine in self.by_type(rows) if self.keeps_embeddings or not self.is_last else ():
            with np.errstate(all="ignore"):
                values = kind.evaluate(mine, inputs and inputs.take(which), messages_only=messages_only)
                messages = kind.messages(mine, values, allowance)
            if published is not None:
                published[which] = kind.drifted(mine, messages, allowance)
            kind.publish(mine, messages, slice(None) if published is None else published[which])
            if self.is_last:
                kind.hand(kind.fields(mine)["handed"], values)
            elif out.size:
                kind.hand((handed := out[which]).view(kind.handed_type)[:, 0], values)
                if self._types:
                    handed.view(np.int64)[:, 0] = self.fields(mine)["type"]
                    out[which] = handed
        return out

    def embeddings(self, rows: Bytes) -> Bounded:
        """Of the last level. A node of a type that has none gets NaN, and a bound of infinity."""
        if self._last_mean:
            return Bounded.exact(self._last_mean(rows))
        if not self._types:
            kind = self._kinds[0]
            return kind.read(kind.fields(rows)["handed"], kind.handed)[kind.handed[0]]
        out = Bounded(
            np.full((len(rows), self._width), np.nan, self._held_as), np.full((2, len(rows)), np.inf)
        )
        for kind, which, mine in self.by_type(rows, write=False):
            for values, errors in kind.read(kind.fields(mine)["handed"], kind.handed).values():
                out.rows[which], out.errors[:, which] = values, errors
        return out

    def lone(self, row: Any) -> tuple[Floats, int, int, float, float] | None:
        """One row's embedding, degree, version, bound and rounding. None if it has no embedding."""
        degree, version, _, number = _START.unpack_from(row)
        if degree < 0:
            return None
        if self._last_mean:
            return self._last_mean(row)[0], degree, version, 0.0, 0.0
        if not (places := self._kept.get(number if self._types else 0)):
            return None
        value = np.frombuffer(row, self._held_as, self._width, places[1]).astype(np.float32)
        bound, rounding = _ERRORS.unpack_from(row, places[0])
        return value, degree, version, bound, rounding

    def by_type(self, rows: Bytes, *, write: bool = True) -> Iterator[tuple[Row, Any, Bytes]]:
        """Each type's `Row`, where its nodes are, and their rows. Changes to those reach `rows`."""
        if not self._types:
            yield self._kinds[0], slice(None), rows
            return
        types = self.fields(rows)["type"]
        for number in np.unique(types[(types >= 0) & (types < len(self._kinds))]).tolist():
            mine = rows[which := np.flatnonzero(types == number)]
            yield self._kinds[number], which, mine
            if write:
                rows[which] = mine

    def blocks(self, count: int) -> list[slice]:
        return [slice(start, min(start + self.block, count)) for start in range(0, count, self.block)]


def levels_of(model: Model, info: GraphInfo | None, numbers: Numbers) -> list[Level]:
    """Of a model that is `fitted` to the graph. Without `info` they serve only to tell the rows' sizes."""
    levels: list[Level] = []
    for _ in model.layers:
        levels.append(Level(model, info, levels[-1] if levels else None, numbers))
    return levels


def missing_rows(graph: str) -> Interrupted:
    return Interrupted(
        f"rows are missing from an index of graph {graph!r}. Unless it was being dropped or built again just "
        "now, it is damaged: run `constgnn index`"
    )


def _whole_words(size: int) -> int:
    return size + -size % 8


def _padded(record: np.dtype[Any], size: int) -> np.dtype[Any]:
    """To so many bytes, which the records of all types share."""
    names = record.names or ()
    fields: Any = record.fields
    formats, offsets = [record[name] for name in names], [fields[name][1] for name in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
