"""The oracles of one graph in Neo4j. Each is one query, of a few index seeks an item."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bools, Bytes, Doubles, Floats, Ints, Words
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.means import own_and_mean
from constgnn_storage.graph.oracles import StoredGraph, block_rows
from constgnn_storage.graph.reads import Reads, list_offsets, slots
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.graph.weights import set_weights, weights_in
from constgnn_storage.stores.neo4j.catalog import STAMPS
from constgnn_storage.stores.neo4j.connection import MissingIndex, Run, escape
from constgnn_storage.stores.neo4j.layout import INDEX_NODE, SPAN, key
from constgnn_storage.stores.neo4j.record import Record
from constgnn_storage.stores.neo4j.source import checked_weights
from constgnn_storage.stores.neo4j.watch import Watch
from constgnn_storage.writes.footprint import TIMELINE, Part, entry_marks

_ITEMS_AT_ONCE = 1 << 16
_NUMBERS_AT_ONCE = 1 << 20
_ROUNDING = 1e-6
_AHEAD = 512
"""For up to this many nodes, reading ids and degrees unasked costs less than the round trip it may save."""


class Neo4jGraph(StoredGraph):
    """`locked`: the caller holds the lock, so no write of ours races. `settled`: no commit was under way.

    A small `find` or `draw` brings along the id and degree (the head) of each node that it reaches, since
    they are asked for next. A node that fails a check has no head, so asking about it raises the error. Each
    `find` starts a request, and forgets earlier heads.
    """

    def __init__(self, run: Run, record: Record, *, locked: bool = False, settled: bool = True) -> None:
        self.info, self._layout = record.info, record.layout
        self._run, self._watch, self._locked = run, Watch(run, record, settled), locked
        self._counted = False
        self._hashes: dict[int, int] = {}
        self._heads: dict[int, tuple[str, Any]] = {}
        self._rows: dict[tuple[str, ...], list[Any]] = {}

    def consistent(self) -> bool:
        return self._watch.consistent

    def require_indexes(self) -> bool:
        """Neo4j plans these seeks, and so misses their indexes, though there is nothing to look for.

        Returns whether this version is still the newest.
        """
        seeks = (f"{self._layout.seek(field, 'item')} RETURN 1 AS x" for field in self._layout.indexed)
        self._ask(f"WHERE item IS NOT NULL CALL (item) {{ {' UNION ALL '.join(seeks)} }}", "x", [None])
        return self._watch.calm

    def find(self, ids: Sequence[str]) -> Ints:
        layout = self._layout
        value = f"[item, n.{layout['vertex']}, {layout.source.real_id('n')}, {self._degree('n')}]"
        rows = self._ask(layout.seek("id", "item"), value, _sendable(ids))
        found: dict[str, int] = {}
        for node, vertex, current, _ in rows:
            if node in found or current != node or vertex is None or vertex >= self.info.nodes:
                raise self._fault(f"the id {node!r} was changed, or copied to another node")
            found[node] = vertex
        heads = rows if len(rows) <= _AHEAD else []
        self._heads = {vertex: (node, degree) for node, vertex, _, degree in heads if degree is not None}
        self._watch.found(vertices := np.array([found.get(node, -1) for node in ids], np.int64))
        return vertices

    def ids(self, vertices: Ints) -> list[str]:
        if heads := self._held(Part.NODE, vertices):
            return [node for node, _ in heads]
        rows, places = self._nodes(vertices, "id")
        return [rows[place][0] for place in places.tolist()]

    def id_hashes(self, vertices: Ints) -> Words:
        return hash_ids(node.encode() for node in self.ids(vertices))

    def degree(self, vertices: Ints) -> Ints:
        owners, relations = np.divmod(vertices, self.info.relation_count)
        if heads := self._held(Part.LIST, owners):
            degrees, places = [degree for _, degree in heads], np.arange(len(heads))
        else:
            rows, places = self._with_degree(owners, "degree")
            degrees = [row[0] for row in rows]
        return np.array(degrees, np.int64).reshape(-1, self.info.relation_count)[places, relations]

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        return self._neighbors(vertices, slots, ahead=False)

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        offsets, vertices, chosen = self._choose(reads)
        return offsets, self._neighbors(vertices, chosen, ahead=len(chosen) <= _AHEAD)

    def gather(self, reads: Reads) -> Floats:
        """The vertices' features and their neighbours' come in one query, each once."""
        width, kept = self.info.width, reads.degrees > self.info.hub_degree
        listed = reads._replace(degrees=np.where(kept, 0, reads.degrees))
        if list_offsets(listed.degrees, listed.limits, listed.skip)[-1] > block_rows(width, self.block_bytes):
            return super().gather(reads)
        offsets, vertices, chosen = self._choose(listed)
        reached = np.concatenate([reads.vertices, self.neighbor(vertices, chosen)])
        distinct, places = np.unique(reached, return_inverse=True)
        out = own_and_mean(self.feature(distinct), places, offsets, 0, len(kept))
        if kept.any():
            out[kept, width:] = self.neighbor_mean(reads.vertices[kept])
        return out

    def feature(self, vertices: Ints) -> Floats:
        layout, width = self._layout, self.info.width
        rows, places = self._nodes(vertices, "features", width)
        if layout.attached:
            try:
                features = layout.source.matrix(rows, layout.lengths, partial(self._name, vertices))
            except InvalidRequest as error:
                raise self._fault(str(error)) from None
        else:
            features = self._unpack(FEATURES, [packed for (packed,) in rows])
        self._hold_to_ball(features, vertices, "feature row", 0)
        return features[places]

    def neighbor_mean(self, vertices: Ints) -> Floats:
        rows, places = self._with_degree(vertices, "mean", self.info.width)
        if any(total is None or not degree for degree, total in rows):
            raise self._fault("a neighbour sum is missing")
        means = self._unpack(SUMS, [row[1] for row in rows]) / np.array([row[0] for row in rows])[:, None]
        self._hold_to_ball(means, vertices, "neighbour mean", _ROUNDING)
        return np.asarray(means[places], np.float32)

    def rows(self, column: str, vertices: Ints) -> NDArray[Any]:
        width = len(self.info.columns[column].blank) // 4
        rows, places = self._seek(Part.of(column), vertices, f"[n.{self._layout.column(column)}]", width)
        return self._unpack(column, [row for (row,) in rows])[places]

    def lookup(self, column: str, ids: Sequence[str]) -> Bytes:
        return self._unpack(column, self._rows.pop((column, *ids), []) or self._by_id(column, ids, False))

    def hold_rows(self, column: str, ids: Sequence[str]) -> bool:
        """Read the rows of a `lookup` that is to come. Returns whether this version is still the newest."""
        if column not in self.info.columns or not _sendable(ids):
            return self.require_indexes()
        self._rows[column, *ids] = self._by_id(column, ids, True)
        return self._watch.calm

    def weights(self, index: Index) -> bytes:
        rows = self._run(f"MATCH {INDEX_NODE} RETURN i.weights", stem=self._layout.stem, build=index.build)
        return bytes(rows[0][0]) if rows else b""

    def vertex(self, words: Words) -> Ints:
        """The slots are dense, so this needs no seek. It is uniform only if no node came or went unseen."""
        if self._layout.attached and len(words):
            (nodes,) = self._ask("", f"COUNT {{ (:{self._layout.label}) }}", [0])
            explained = self._counted and not self._watch.calm  # by batches since the first count
            if nodes != self.info.nodes and not explained:
                raise self._fault(f"it has {nodes:,} nodes, and {self.info.nodes:,} are numbered")
            self._counted = True
        return super().vertex(words)

    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        if self._layout.attached:  # a relationship that has no slot yet would go unseen
            self._with_degree(targets // self.info.relation_count, "degree")
        return super().adjacency(sources, targets)

    def slot(self, vertices: Ints, neighbors: Ints) -> Ints:
        fields = f"[coalesce(r.{self._layout['slot']}, -1), coalesce(r.{self._layout['back']}, -1)]"
        keys = np.array(self._by_edge(vertices, neighbors, fields, [-1, -1]), np.int64).reshape(-1, 2)
        owners, found = np.divmod(keys, SPAN)
        return np.asarray(np.where(owners == vertices[:, None], found, -1).max(axis=1))

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        """The weight of an edge that is one relationship of the user's is read as it is now."""
        layout, name, columns = self._layout, self._layout.source.weight, self.info.edge_columns
        fields, size = (
            f"[r.{layout['value']}, {f'r.{escape(name)}' if name else 'null'}]",
            columns.record.width,
        )
        rows = self._by_edge(vertices, neighbors, fields, [None] * 2, size // 4)
        records = columns.record.unpack(_record(row[0], size) for row in rows)
        if name is None:
            return records
        values = weights_in(columns, records)
        single = np.flatnonzero(values[:, 0] == 1)

        def edge(at: int) -> str:
            return f"at node {self._name(vertices[single[at : at + 1]] // layout.relation_count, 0)!r}"

        try:
            values[single, 1] = checked_weights([rows[at][1] for at in single.tolist()], name, edge)
        except InvalidRequest as error:
            raise self._fault(str(error)) from None
        set_weights(columns, records, values)
        return records

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        width = self.info.events.width if self.info.events else 0
        found = dict(self._ask(self._layout.seek("key", "item"), "[item, n.value]", _sendable(keys), width))
        if not self._watch.calm:
            self._watch.read(Part.ENTRIES, entry_marks(keys))
        return [bytes(found[key]) if key in found else None for key in keys]

    def due(self, after: float, until: float) -> list[str]:
        label = self._layout.entry_label
        match = f"MATCH (n:{label}) USING INDEX SEEK n:{label}(time) WHERE item[0] < n.time <= item[1]"
        keys = self._ask(match, "n.key", [[after, until]])
        self._watch.read(Part.ENTRIES, entry_marks([TIMELINE]))
        return keys

    def targets(self, vertices: Ints) -> tuple[Ints, Ints]:
        """Where a relation has a reverse, that one's lists say it."""
        layout, mirrored = self._layout, self._layout.mirrored(vertices)
        offsets, twins = self.in_lists(mirrored[mirrored >= 0])
        listed = iter(np.split(layout.mirrored(twins), offsets[1:-1]))
        pair = f"r.{layout['pair']}"
        walk = f"MATCH {layout.source.edge('n', '')} WHERE {pair} IS NOT NULL RETURN {pair}"
        rows, places = self._seek(
            Part.TARGETS, vertices[mirrored < 0] // layout.relation_count, f"[COLLECT {{ {walk} }}]"
        )
        walked = (
            [each % SPAN for each in rows[place][0] if each // SPAN == at]
            for place, at in zip(places.tolist(), vertices[mirrored < 0].tolist(), strict=True)
        )
        lists: list[Any] = [next(walked) if mirror < 0 else next(listed) for mirror in mirrored.tolist()]
        return np.cumsum([0, *map(len, lists)]), np.array([u for each in lists for u in each], np.int64)

    def _by_id(self, column: str, ids: Sequence[str], watched: bool) -> list[Any]:
        asked, value = _sendable(ids), f"[item, n.{self._layout.column(column)}]"
        width = self.info.columns[column].width // 4
        found = dict(self._ask(self._layout.seek("id", "item"), value, asked, width, watched=watched))
        return [found.get(node) for node in ids]

    def _by_edge(
        self, vertices: Ints, neighbors: Ints, values: str, absent: list[Any], width: int = 0
    ) -> list[list[Any]]:
        """The `values` of each edge's relationship `r`."""
        layout = self._layout
        pairs, places = np.unique(layout.pairs(neighbors, vertices), return_inverse=True)
        rows = self._ask(layout.seek("pair", "item"), f"[at] + {values}", pairs.tolist(), width)
        self._watch.read(Part.LIST, vertices // layout.relation_count)
        self._watch.read(Part.NODE, neighbors // layout.relation_count)
        found = {row[0]: row[1:] for row in rows}
        return [found.get(place, absent) for place in places.tolist()]

    def _choose(self, reads: Reads) -> tuple[Ints, Ints, Ints]:
        """Offsets, and each draw's vertex and slot. Only a sampled list needs its hash, which is kept."""
        sampled, hashes = reads.degrees > reads.limits, np.zeros(len(reads.vertices), np.uint64)
        hubs = reads.vertices[sampled].tolist()
        if new := list(set(hubs).difference(self._hashes)):
            self._hashes.update(
                zip(new, self.id_hashes(np.array(new) // self.info.relation_count).tolist(), strict=True)
            )
        hashes[sampled] = np.array([self._hashes[hub] for hub in hubs], np.uint64)
        offsets = list_offsets(reads.degrees, reads.limits, reads.skip)
        chosen = slots(hashes, reads.degrees, reads.limits, reads.streams, reads.skip, offsets)
        return offsets, np.repeat(reads.vertices, np.diff(offsets)), chosen

    def _neighbors(self, vertices: Ints, slots: Ints, ahead: bool) -> Ints:
        layout = self._layout
        keys, places = np.unique(key(vertices, slots), return_inverse=True)
        ends = {"slot": "a"} if layout.source.directed else {"slot": "a", "back": "b"}
        seeks = (f"{layout.seek(field, 'item')} RETURN {end} AS n" for field, end in ends.items())
        match, value = f"CALL (item) {{ {' UNION ALL '.join(seeks)} }}", f"at * {SPAN} + n.{layout['vertex']}"
        head = f"[{value}, n:{layout.label}, n.{layout['id']}, {self._degree('n')}]"
        value = f"CASE $ask.what WHEN 'heads' THEN {head} ELSE {value} END"
        packed = self._ask(match, value, keys.tolist(), what="heads" * ahead)
        self._watch.read(Part.LIST, vertices // layout.relation_count)
        if ahead:
            sound = (row for row in packed if row[1] and None not in row)
            heads = {number % SPAN: (node, degree) for number, _, node, degree in sound}
            self._heads = self._heads | heads if len(self._heads) <= _AHEAD else heads
            packed = [row[0] for row in packed if row[0] is not None]
        answered, neighbors = np.divmod(np.sort(np.array(packed, np.int64)), SPAN)
        if not np.array_equal(answered, np.arange(len(keys))) or (neighbors >= self.info.nodes).any():
            raise self._fault("a relationship was deleted, or copied with its slot")
        return np.asarray(neighbors[places] * layout.relation_count + vertices % layout.relation_count)

    def _held(self, part: Part, vertices: Ints) -> list[tuple[str, Any]]:
        """The heads of all these vertices, or of none."""
        self._watch.read(part, vertices)
        heads, numbers = self._heads, vertices.tolist()
        return [heads[vertex] for vertex in numbers] if all(map(heads.__contains__, numbers)) else []

    def _degree(self, node: str) -> str:
        """Cypher for a node's degree in each relation. It is null where the real degree is not as noted."""
        layout = self._layout
        noted, real = f"{node}.{layout['links']}", layout.source.links(node)
        return f"CASE WHEN {noted} = {real} THEN {node}.{layout['degree']} END"

    def _with_degree(self, vertices: Ints, what: str, width: int = 0) -> tuple[list[list[Any]], Ints]:
        """As `_nodes`, for values that start with the degree."""
        rows, places = self._nodes(vertices, what, width)
        for place, row in enumerate(rows):
            if row[0] is None:
                raise self._fault(f"node {self._name(vertices, place)!r} gained or lost relationships")
        return rows, places

    def _nodes(self, vertices: Ints, what: str, width: int = 0) -> tuple[list[list[Any]], Ints]:
        """One query text serves all, since Neo4j plans each text anew after any change to any index."""
        layout, degree = self._layout, self._degree("n")
        values = {
            "features": (Part.FEATURES, layout.source.values("n")),
            "degree": (Part.LIST, f"[{degree}]"),
            "id": (Part.NODE, f"[n.{layout['id']}]"),
            "mean": (Part.MEAN, f"[{degree}, n.{layout['sum']}]"),
        }
        cases = " ".join(f"WHEN '{name}' THEN {value}" for name, (_, value) in values.items())
        return self._seek(values[what][0], vertices, f"CASE $ask.what {cases} END", width, what)

    def _seek(
        self, part: Part, vertices: Ints, values: str, width: int = 0, what: str = ""
    ) -> tuple[list[list[Any]], Ints]:
        """The `values` of each distinct node `n`, in rising order, and where each vertex is among them."""
        distinct, places = np.unique(vertices, return_inverse=True)
        match = self._layout.seek("vertex", "item")
        rows = self._ask(match, f"[at] + {values}", distinct.tolist(), width, what)
        self._watch.read(part, distinct)
        rows.sort(key=lambda row: row[0])
        if [row[0] for row in rows] != list(range(len(distinct))):
            raise self._fault("a node was deleted, lost its label, or was copied with its number")
        return [row[1:] for row in rows], places

    def _ask(
        self, match: str, value: str, items: list[Any], width: int = 0, what: str = "", watched: bool = True
    ) -> list[Any]:
        """`value` of each match of each `item`, which is at place `at` of the list.

        Unless it is `watched`, the query does not look for commits.
        """
        # The items travel in a map, since Neo4j would plan the query anew for each size of a bare list.
        query = (
            "UNWIND range(0, size($ask.items) - 1) AS i WITH $ask.items[i] AS item, $ask.first + i AS at "
            f"{match} WITH collect({value}) AS found RETURN found, {STAMPS if watched else 'null'}"
        )
        found: list[Any] = []
        step = max(1, min(_ITEMS_AT_ONCE, _NUMBERS_AT_ONCE // max(width, 1)))
        for first in range(0, len(items), step):
            ask = {"items": items[first : first + step], "first": first, "what": what}
            try:
                ((part, stamps),) = self._run(query, ask=ask, name=self.info.name)
            except MissingIndex as error:
                self._watch.note(self._run(f"RETURN {STAMPS}", name=self.info.name)[0][0])
                if self._watch.renumbered:
                    raise self._watch.interrupted() from None
                cure = "run `constgnn neo4j attach` again" if self._layout.attached else "load it again"
                raise Unavailable(f"graph {self.info.name!r} cannot be read, since {error}: {cure}") from None
            if watched and not self._locked:
                self._watch.note(stamps)
            found += part
        return found

    def _unpack(self, name: str, rows: list[Any]) -> NDArray[Any]:
        column = self.info.columns[name]
        size, present = len(column.blank), (row for row in rows if row is not None or name == FEATURES)
        if not all(isinstance(row, bytes | bytearray) and len(row) == size for row in present):
            raise self._fault("a stored vector was overwritten")
        return column.unpack(rows)

    def _hold_to_ball(self, rows: Floats | Doubles, vertices: Ints, kind: str, slack: float) -> None:
        """Every bound rests on the ball. A loaded graph's rows leave it only by a write that grew it."""
        if self._watch.consistent and not self._layout.attached:
            return
        ball = self.info.ball
        limit = ball.radius + slack * (ball.radius + float(np.linalg.norm(ball.centre)))
        if len(outside := np.flatnonzero(~(np.linalg.norm(rows - ball.centre, axis=1) <= limit))):
            node = self._name(vertices, outside[0])
            raise self._fault(
                f"the {kind} of node {node!r} lies outside the feature ball, on which every bound depends"
            )

    def _name(self, vertices: Ints, place: int) -> str:
        return self.ids(np.unique(vertices)[place : place + 1])[0]

    def _fault(self, finding: str) -> Unavailable:
        if not self._watch.calm:
            return self._watch.interrupted()
        name = self.info.name
        cure = f"run `constgnn neo4j attach --graph {name}`" if self._layout.attached else "load it again"
        return Unavailable(f"graph {name!r} was changed by another writer ({finding}): {cure}")


def _record(stored: object, size: int) -> bytes | None:
    """An attached graph has a list of float64 in place of their bytes, as loaded graphs once had."""
    if isinstance(stored, list) and all(isinstance(number, int | float) for number in stored):
        stored = np.array(stored, "<f8").tobytes()
    return bytes(stored) if isinstance(stored, bytes | bytearray) and len(stored) == size else None


def _sendable(ids: Sequence[str]) -> list[str]:
    """Each once. A lone surrogate is in no stored id, and Bolt cannot carry one."""
    return [node for node in set(ids) if node.encode(errors="replace").decode() == node]
