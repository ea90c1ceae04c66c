"""A wired model on a graph, cut into levels: level l holds the values that see l hops.

A level works on the rows of many nodes, and hands those of each type to its `Row`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.sources import Inputs, Learned
from constgnn_models.steps.step import Bounded
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_models.wiring.degrees import with_summed_degrees
from constgnn_models.wiring.rows import Links, Row, header
from constgnn_models.wiring.stages import as_wired
from constgnn_storage.arrays import Bools, Bytes, Floats, Ints
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.types import type_of

Own = Bytes | Inputs
"""Of the nodes of some rows: their rows one level down, or at level 0 their inputs."""


class Level:
    def __init__(self, model: Wired, info: GraphInfo | None, below: "Level | None", precise: bool) -> None:
        self.number: int = below.number + 1 if below else 0
        self._types, self._width = info.types if info else (), model.widths[-1]
        self._number = np.float64 if precise else np.float32
        self._relations = {each.key: number for number, each in enumerate(info.relations if info else ())}
        names = [each.name for each in self._types] or sorted(set(model.node_types[model.features == 0 :]))
        self.rows: dict[str, Row] = {
            name: Row(model, self.number, name, below.rows if below else {}, precise) for name in names
        }
        self._kinds = kinds = list(self.rows.values())
        self.size = max(kind.type.itemsize for kind in kinds)
        """Of a row, in bytes."""
        for kind in kinds:
            kind.pad(self.size)
        head = header(bool(self._types))
        self._header = np.dtype([*head, ("rest", "u1", (self.size - 8 * len(head),))])
        self.width = max(self.size // 4, 0 if below or not info else info.width)
        """About how many numbers it takes to work on one node."""
        self.drifts, self.sends_by_degree = (
            any(getattr(kind, name) for kind in kinds) for name in ("drifts", "sends_by_degree")
        )
        self._needs_ids = bool(self._types) or any(isinstance(step, Learned) for step, _ in model.wires)

    def blank(self, count: int) -> Bytes:
        """The rows of nodes with no neighbours, which have published nothing."""
        return np.zeros((count, self.size), np.uint8)

    def fields(self, rows: Bytes) -> NDArray[Any]:
        """A view of what the rows of all types start with."""
        return rows.reshape(-1).view(self._header)

    def inputs(self, features: Floats, read_ids: Callable[[], list[str]]) -> Inputs:
        return Inputs(features, read_ids() if self._needs_ids else ())

    def retype(self, rows: Bytes, own: Own) -> None:
        """Give the rows their nodes' types. Nodes are renumbered, so a row of another type is emptied."""
        if self._types:
            if isinstance(own, Inputs):
                types = np.array([type_of(node, self._types) for node in own.ids], np.int64)
            else:
                types = own.view(np.int64)[:, 3]
            records = self.fields(rows)
            records["rest"][records["type"] != types], records["type"] = 0, types

    def gather(self, rows: Bytes, own: Bytes, table: Bytes, *terms: tuple[Links, float]) -> None:
        """Add to the states, or with sign -1 take away, messages in `table`. Additions must come first.

        `own` and `table` are rows of the level below: those of the same nodes, and those of their neighbours.
        """
        for kind in self._kinds:
            kind.gather(rows, own, table, terms, self._relations)

    def start(self, rows: Bytes, own: Bytes, table: Bytes, links: Links) -> None:
        """Fill rows whose states are empty, from their nodes' whole lists."""
        self.retype(rows, own)
        self.count(rows, links)
        self.gather(rows, own, table, (links, 1.0))

    def count(self, rows: Bytes, links: Links) -> None:
        """Set the degrees and loops from the nodes' whole lists."""
        records = self.fields(rows)
        records["degree"] = np.bincount(links.targets, minlength=len(rows))
        if not self._types:
            records["looped"] = np.bincount(links.targets[links.loops], minlength=len(rows))

    def settle(self, rows: Bytes, own: Own, drift: float, *, messages_only: bool = False) -> None:
        """Work out the values from the states, keep them, and publish every message."""
        for kind, _, mine, given in self._by_type(rows, own):
            values = kind.evaluate(mine, given, messages_only=messages_only)
            if not messages_only:
                kind.keep(mine, values)
            kind.publish(mine, values, drift)

    def refresh(self, rows: Bytes, own: Own, drift: float) -> Bools:
        """The same, but only the nodes that have drifted publish. Returns which they are."""
        drifted = np.zeros(len(rows), bool)
        for kind, which, mine, given in self._by_type(rows, own):
            kind.keep(mine, values := kind.evaluate(mine, given))
            drifted[which] = kind.drifted(mine, values, drift)
            kind.publish(mine, values, drift, drifted[which])
        return drifted

    def worn(self, rows: Bytes) -> Bools:
        """The nodes whose states must be made afresh from their lists."""
        return self._marks(Row.worn, rows)

    def asks_anew(self, rows: Bytes, own: Bytes, own_before: Bytes) -> Bools:
        """So must those of nodes whose queries, in their rows one level down, have changed."""
        return self._marks(lambda kind, _, *both: kind.asks_anew(*both), rows, own, own_before)

    def faults(self, stored: Bytes, fresh: Bytes, own: Own) -> Bools:
        """The `stored` rows that do not follow from the states in `fresh`."""
        return self._marks(lambda kind, true, held, given: kind.faults(held, true, given), fresh, stored, own)

    def emptied(self, rows: Bytes) -> Bytes:
        """A copy, whose states hold no message."""
        for kind, _, mine in self._by_type(rows := rows.copy()):
            kind.empty(mine)
        return rows

    def embeddings(self, rows: Bytes) -> Bounded:
        """Of the last level. A node of a type that has none gets NaN, and a bound of infinity."""
        if not self._types:
            (only,) = self._kinds[0].read(rows).values()
            return only
        out = Bounded(
            np.full((len(rows), self._width), np.nan, self._number), np.full((2, len(rows)), np.inf)
        )
        for kind, which, mine in self._by_type(rows, write=False):
            for values, errors in kind.read(mine).values():
                out.rows[which], out.errors[:, which] = values, errors
        return out

    def _marks(self, judge: Callable[..., Bools], rows: Bytes, *others: Own) -> Bools:
        out = np.zeros(len(rows), bool)
        for kind, which, *parts in self._by_type(rows, *others, write=False):
            out[which] = judge(kind, *parts)
        return out

    def _by_type(self, rows: Bytes, *others: Own, write: bool = True) -> Iterator[Any]:
        """Each type's `Row`, where its nodes are, and their part of each argument. Changes reach `rows`."""
        if not self._types:
            yield self._kinds[0], slice(None), rows, *others
            return
        types = self.fields(rows)["type"]
        for number in np.unique(types[(types >= 0) & (types < len(self._kinds))]).tolist():
            mine = rows[which := np.flatnonzero(types == number)]
            yield self._kinds[number], which, mine, *(take(each, which) for each in others)
            if write:
                rows[which] = mine


def take(own: Own, which: slice | Ints) -> Own:
    return own.take(which) if isinstance(own, Inputs) else own[which]


def levels_of(model: Embedder, info: GraphInfo | None, *, precise: bool = False) -> list[Level]:
    """`precise` rows hold float64. Without `info` they serve only to tell the rows' sizes."""
    wired, levels = with_summed_degrees(as_wired(model), not (info.simple if info else True)), list[Level]()
    for _ in range(max(wired.depths) + 1):
        levels.append(Level(wired, info, levels[-1] if levels else None, precise))
    return levels
