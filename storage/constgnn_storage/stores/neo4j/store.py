"""The graphs of one Neo4j database."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from constgnn_storage.errors import Interrupted, InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.names import check_name
from constgnn_storage.stores.indexing import Builder, patience
from constgnn_storage.stores.neo4j import attach, scan
from constgnn_storage.stores.neo4j.catalog import Catalog, Entry
from constgnn_storage.stores.neo4j.changes import Writer
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.stores.neo4j.handle import Neo4jGraph
from constgnn_storage.stores.neo4j.install import install
from constgnn_storage.stores.neo4j.record import Record, decode, new_number
from constgnn_storage.stores.neo4j.source import Source
from constgnn_storage.stores.neo4j.staging import stage
from constgnn_storage.stores.neo4j.vectors import VectorProperty
from constgnn_storage.stores.store import Planner, Store, unknown_graph
from constgnn_storage.writes import Effects
from constgnn_storage.writes.footprint import footprint

_PAUSES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
"""Seconds that `open` waits, in turn, for a commit to end."""
_TRUSTED_SECONDS = 5.0
"""Restoring Neo4j takes longer than this, and may give a stamp that was seen before to another state."""


class Neo4jStore(Store):
    def __init__(self, url: str) -> None:
        self._connection = Connection(url)
        self._catalog = Catalog(self._connection)
        self._opened: dict[str, tuple[Record, float]] = {}

    def names(self) -> list[str]:
        return sorted(name for name, text in self._catalog.records().items() if decode(name, text).ready)

    def open(self, name: str) -> StoredGraph:
        return self._open(name, Neo4jGraph.require_indexes)

    def open_for(self, name: str, column: str, ids: Sequence[str]) -> StoredGraph:
        return self._open(name, lambda graph: graph.hold_rows(column, ids))

    def _open(self, name: str, is_newest: Callable[[Neo4jGraph], bool]) -> StoredGraph:
        """One query while the graph is as it was last time, since `is_newest` also reads its stamp."""
        indexed, now = None, time.monotonic()
        last, seen = self._opened.get(name, (None, 0.0))
        if last and now < seen + _TRUSTED_SECONDS:
            graph = Neo4jGraph(self._connection.run, last)
            with suppress(Interrupted):
                if is_newest(graph):
                    self._opened[name] = last, now
                    return graph
                indexed = last.layout if is_newest is Neo4jGraph.require_indexes else None
            self._opened.pop(name, None)
        for pause in _PAUSES:
            found, settled = self._catalog.read(check_name(name, "graph"))
            record = self._ready(name, found)
            graph = Neo4jGraph(self._connection.run, record, settled=settled)
            try:
                if record.layout != indexed:
                    graph.require_indexes()
            except Interrupted:
                settled = False
            if settled:
                self._opened[name] = record, time.monotonic()
                break
            time.sleep(pause)
        return graph

    def install(self, snapshot: Snapshot, *, replace: bool, progress: Progress = no_progress) -> GraphInfo:
        check_name(snapshot.info.name, "graph")
        return install(self._catalog, snapshot, replace, progress)

    def commit(self, name: str, plan: Planner, receipts: Sequence[Receipt] = ()) -> GraphInfo:
        known, _ = self._catalog.read(check_name(name, "graph"))
        with self._catalog.locked(name, more_seconds=patience(known.info) if known else 0) as entry:
            record = self._ready(name, entry.record)
            # All reads precede all writes, so they can run outside the transaction, where plans are cached.
            graph = Neo4jGraph(self._connection.run, record, locked=True)
            graph.require_indexes()
            effects = plan(graph)
            if receipts:
                entry.keep(receipts, (effects or record).info.version)
            if not effects:
                return record.info
            Writer(entry.run, record.layout, graph, effects).apply()
            numbering = new_number() if effects.removed_ids else record.numbering
            entry.record = replace(record, info=effects.info, numbering=numbering)
            entry.footprint = footprint(record.info, effects)
        return effects.info

    def receipts(self, name: str, batch_ids: Sequence[str] | None = None) -> list[Receipt]:
        return self._catalog.receipts(name, batch_ids)

    def _add_index(self, name: str, build: Builder, progress: Progress) -> GraphInfo:
        with self._tidying(name) as (entry, record):
            built = build(Neo4jGraph(self._connection.run, record, locked=True))
            stage(self._connection, record.layout, record.info, built, progress)
            entry.record = replace(record, info=(info := Effects.after(built.added_to(record.info)).info))
        if len(info.indexes) == len(record.info.indexes):
            self._tidy(name)  # it replaced one
        return info

    def drop_indexes(self, name: str, unwanted: Callable[[Index], bool]) -> list[Index]:
        dropped = super().drop_indexes(name, unwanted)
        self._tidy(name)
        return dropped

    def has_other_writers(self, name: str) -> bool:
        return self.attached(name) is not None

    def drop(self, name: str) -> None:
        """An attached graph loses only what was added to it."""
        with self._catalog.locked(check_name(name, "graph"), None, self._connection.scan_timeout) as entry:
            if not (entry.record or entry.leftovers):
                raise unknown_graph(name, self.names())
            entry.claim(None)
            entry.retire()
        self._catalog.sweep(name, entry.leftovers)

    def close(self) -> None:
        self._connection.close()

    def audit(self, name: str, progress: Progress = no_progress) -> list[str]:
        """Hold an attached graph to the user's nodes and relationships, of which oracles see only part."""
        record = self._ready(name, self._catalog.read(check_name(name, "graph"))[0])
        if not record.layout.attached:
            return []
        findings = attach.audit(self._connection, record, progress)
        if findings and self.open(name).info.version != record.info.version:
            raise Interrupted(f"graph {name!r} changed while it was being checked: check it again")
        return [f"{finding}: run `constgnn neo4j attach --graph {name}`" for finding in findings]

    def vector_property(self, name: str, target: str) -> VectorProperty:
        record = self._ready(name, self._catalog.read(check_name(name, "graph"))[0])
        return VectorProperty(self._connection, record.layout, target)

    def attached(self, name: str) -> tuple[Source, int | None] | None:
        """The source and the mean threshold that a graph was attached with."""
        record, _ = self._catalog.read(check_name(name, "graph"))
        return (
            (record.layout.source, record.info.mean_threshold) if record and record.layout.attached else None
        )

    def additions(self, name: str, source: Source, *, mean_threshold: int | None = None) -> list[str]:
        """What `attach` would add, a line each. It only reads."""
        if not self.attached(name):
            scan.require_names(self._connection, source)
        return attach.additions(check_name(name, "graph"), source, mean_threshold is not None)

    def attach(
        self,
        name: str,
        source: Source,
        *,
        mean_threshold: int | None = None,
        seed: int | None = None,
        progress: Progress = no_progress,
    ) -> attach.AttachReport:
        """Serve a graph where it is. Called again, it resumes, and takes in others' writes."""
        return attach.attach(self._catalog, check_name(name, "graph"), source, mean_threshold, seed, progress)

    def detach(self, name: str) -> None:
        """Remove all that `attach` added, even if it was interrupted. The name's versions then start anew."""
        with self._catalog.locked(check_name(name, "graph"), None, self._connection.scan_timeout) as entry:
            if entry.record and not entry.record.layout.attached:
                raise InvalidRequest(f"graph {name!r} was loaded, not attached: `constgnn drop` deletes it")
            if not (entry.record or entry.leftovers or entry.version):
                raise unknown_graph(name, self.names())
            entry.claim(None)
            entry.retire()
            entry.version = 0
        self._catalog.sweep(name, entry.leftovers)

    @contextmanager
    def _tidying(self, name: str) -> Iterator[tuple[Entry, Record]]:
        """The graph's lock, for long work, once the rows that no index owns are gone."""
        with self._catalog.locked(check_name(name, "graph"), None, self._connection.scan_timeout) as entry:
            record = self._ready(name, entry.record)
            record.layout.remove_indexes(self._connection, kept=record.info.indexes)
            yield entry, record

    def _tidy(self, name: str) -> None:
        with self._tidying(name):
            pass

    def _ready(self, name: str, record: Record | None) -> Record:
        if record is None:
            raise unknown_graph(name, self.names())
        if not record.ready:
            raise Unavailable(
                f"graph {name!r} is being attached. If that was cut short, run `constgnn neo4j attach` again"
            )
        return record
