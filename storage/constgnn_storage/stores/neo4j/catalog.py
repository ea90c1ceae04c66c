"""The `ConstgnnGraph` node of each graph: its record, and the lock that admits one writer.

Neo4j gives readers no snapshot, so a commit can be seen half applied. A writer therefore puts up a notice, a
node named `graph/number`, for the moment that its commit takes, and every read ends by looking for one.
A batch's footprint is on its notice, and afterwards on one of a ring of nodes named `graph/~place`.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.receipts import REMEMBERED_BATCHES, Receipt
from constgnn_storage.stores.neo4j.connection import Connection, Run
from constgnn_storage.stores.neo4j.layout import Layout
from constgnn_storage.stores.neo4j.record import Record, decode, decode_layout, encode_layout, new_number
from constgnn_storage.writes.footprint import FOOTPRINTS_KEPT

SCHEMA = {
    ("CONSTRAINT", "constgnn_graphs"): "(g:ConstgnnGraph) REQUIRE g.name IS UNIQUE",
    ("INDEX", "constgnn_batches"): "(b:ConstgnnBatch) ON (b.id)",
    ("INDEX", "constgnn_places"): "(b:ConstgnnBatch) ON (b.place)",
}
"""What all graphs share. It goes with the last of them."""
NODE = "(g:ConstgnnGraph {name: $name})"
_NOTICES = "MATCH (c:ConstgnnGraph) WHERE $name + '/' <= c.name <= $name + '/~'"
_KEPT = f"(c:ConstgnnGraph {{{{name: $name + '/~' + toString({{}} % {FOOTPRINTS_KEPT})}}}})"
FOOTPRINTS = (
    f"{_NOTICES} AND c.until > timestamp() WITH collect([c.footprint]) AS notices MATCH {NODE} "
    "WITH notices, g.stamp AS stamp RETURN notices, stamp, COLLECT { "
    f"UNWIND range($since + 1, stamp[0])[..{FOOTPRINTS_KEPT}] AS version MATCH {_KEPT.format('version')} "
    "WHERE c.after[0] = version RETURN [c.before, c.after, c.footprint] }"
)
"""Those of the commits under way, the graph's stamp, and those of the versions after `since`."""
STAMPS = (
    "COLLECT { UNWIND [[$name + '/', $name + '/~'], [$name, $name]] AS span MATCH (c:ConstgnnGraph) "
    "WHERE span[0] <= c.name <= span[1] AND coalesce(c.until > timestamp(), true) RETURN c.stamp }"
)
"""[version, numbering] of the graph, after a negative number and the numbering for each commit under way.

Two subqueries would plan slower.
"""
_NOTICE_MILLISECONDS = 10_000
"""The notice of a writer that died lapses after this long."""


@dataclass
class Entry:
    """A graph's node, locked for one transaction."""

    name: str
    run: Run
    record: Record | None
    """Assign to it to change the graph."""
    version: int
    """The last version under this name, which outlives a graph that is dropped. 0 if there was none."""
    builder: int | None
    """The token of the one `load` or `attach` that may go on writing."""
    leftovers: list[Layout]
    """Layouts that hold data but serve no reader: drafts, and graphs that were replaced."""
    footprint: bytes | None = None
    """Of the change to `record`. Without one, it spoils every read that it overtakes."""

    def claim(self, draft: Layout | None) -> int:
        """Become the graph's one builder. An earlier one stops at its next batch."""
        if draft and draft not in self.leftovers:
            self.leftovers.append(draft)
        self.builder = new_number()
        return self.builder

    def retire(self) -> None:
        """Make the graph a leftover, and forget its batch ids and footprints."""
        if self.record:
            columns = tuple(column.name for column in self.record.info.extra_columns)
            self.leftovers.append(replace(self.record.layout, columns=columns))
            self.record = None
        self.run("MATCH (b:ConstgnnBatch) WHERE b.id STARTS WITH $name + '/' DELETE b", name=self.name)
        self.run("MATCH (c:ConstgnnGraph) WHERE c.name STARTS WITH $name + '/~' DELETE c", name=self.name)

    def keep(self, receipts: Sequence[Receipt], version: int, *, first: bool = False) -> None:
        """Remember batches, each in place of the oldest. A graph's `first` have no place to look for."""
        self.run(
            f"MATCH {NODE} WITH g, coalesce(g.batches, 0) AS before SET g.batches = before + size($rows) "
            "WITH before UNWIND range(1, size($rows)) AS at WITH before + at AS number, $rows[at - 1] AS row "
            f"{'CREATE' if first else 'MERGE'} (b:ConstgnnBatch {{place: $name + '/' + number % $kept}}) "
            "SET b.id = $name + '/' + row[0], b.digest = row[1], b.version = $version",
            name=self.name,
            rows=[[each.batch_id, each.digest] for each in receipts],
            version=version,
            kept=REMEMBERED_BATCHES,
        )


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def records(self) -> dict[str, str]:
        self.connection.require_version()
        query = "MATCH (g:ConstgnnGraph) WHERE g.name > '' AND g.record IS NOT NULL RETURN g.name, g.record"
        return dict(map(tuple, self.connection.run(query)))

    def read(self, name: str) -> tuple[Record | None, bool]:
        """The record, and whether it was read clear of any commit."""
        self.connection.require_version()
        query = f"MATCH {NODE} WITH g.record AS record RETURN record, {STAMPS}"
        rows = self.connection.run(query, name=name)
        if not rows or rows[0][0] is None:
            return None, True
        record = decode(name, rows[0][0])
        return record, rows[0][1] == [stamp(record)]

    def receipts(self, name: str, batch_ids: Sequence[str] | None) -> list[Receipt]:
        """All, oldest first, or those with these ids. Their places are a ring that `g.batches` ends."""
        match = "STARTS WITH $name + '/'" if batch_ids is None else "IN $ids"
        rows = self.connection.run(
            f"MATCH {NODE} MATCH (b:ConstgnnBatch) WHERE b.id {match} "
            "RETURN b.id, coalesce(b.digest, ''), coalesce(b.version, 0) "
            "ORDER BY (g.batches - toInteger(split(b.place, '/')[1])) % $kept DESC",
            name=name,
            ids=[f"{name}/{batch_id}" for batch_id in batch_ids or ()],
            kept=REMEMBERED_BATCHES,
        )
        return [Receipt(text.partition("/")[2], *rest) for text, *rest in rows]

    def create(self, name: str) -> None:
        self.connection.require_version()
        for (kind, title), definition in SCHEMA.items():
            self.connection.run(f"CREATE {kind} {title} IF NOT EXISTS FOR {definition}")
        self.connection.run(f"MERGE {NODE}", name=name)

    @contextmanager
    def locked(self, name: str, builder: int | None = None, more_seconds: float = 0) -> Iterator[Entry]:
        """One transaction, under the graph's lock. With `builder`, only while that token is current."""
        notice, lock = None, f"MATCH {NODE} SET g.lock = true RETURN properties(g)"
        with self.connection.transaction(lock, {"name": name}, more_seconds) as (rows, run):
            stored = rows[0][0] if rows else {}
            if builder not in (None, stored.get("builder")):
                raise Unavailable(f"another command took over graph {name!r} while this one was writing it")
            old = decode(name, stored["record"]) if "record" in stored else None
            leftovers = [decode_layout(name, each) for each in json.loads(stored.get("leftovers", "[]"))]
            entry = Entry(name, run, old, stored.get("version", 0), stored.get("builder"), leftovers)
            yield entry
            new = entry.record
            values = {
                "record": new and new.encode(),
                "stamp": new and stamp(new),
                "version": new.info.version if new else entry.version,
                "builder": entry.builder,
                "leftovers": json.dumps(list(map(encode_layout, entry.leftovers))),
            }
            if changed := {key: value for key, value in values.items() if value != stored.get(key)}:
                run(f"MATCH {NODE} SET g += $changed", name=name, changed=changed)
            if old and new and new is not old:
                if entry.footprint:
                    kept = {"before": stamp(old), "after": stamp(new), "footprint": entry.footprint}
                    run(f"MERGE {_KEPT.format('$kept.after[0]')} SET c += $kept", name=name, kept=kept)
                notice = self._announce(entry, new.numbering if new.numbering == old.numbering else -1)
        if notice:
            with suppress(Unavailable):  # the write has landed, and the notice lapses by itself
                self.connection.run(f"MATCH {NODE} DELETE g", name=notice)

    def sweep(self, name: str, layouts: list[Layout]) -> None:
        """Remove these leftovers, and the graph's node too if nothing else is left of it."""
        for layout in layouts:
            layout.remove(self.connection)
        with self.locked(name) as entry:
            entry.leftovers = [layout for layout in entry.leftovers if layout not in layouts]
            if entry.version or entry.leftovers:
                return
            entry.run("MATCH (c:ConstgnnGraph) WHERE c.name STARTS WITH $name + '/' DELETE c", name=name)
            entry.run(f"MATCH {NODE} DELETE g", name=name)
        if not self.connection.run("RETURN COUNT { (:ConstgnnGraph) }")[0][0]:
            for kind, title in SCHEMA:
                self.connection.run(f"DROP {kind} {title} IF EXISTS")

    def _announce(self, entry: Entry, numbering: int) -> str:
        notice = f"{entry.name}/{(number := new_number())}"
        self.connection.run(
            f"CALL () {{ {_NOTICES} AND c.until < timestamp() DELETE c }} "
            "MERGE (c:ConstgnnGraph {name: $notice}) "
            "SET c.stamp = $stamp, c.until = timestamp() + $lasts, c.footprint = $footprint",
            name=entry.name,
            notice=notice,
            stamp=[-1 - number, numbering],
            footprint=entry.footprint,
            lasts=_NOTICE_MILLISECONDS,
        )
        return notice


def stamp(record: Record) -> list[int]:
    return [record.info.version, record.numbering]
