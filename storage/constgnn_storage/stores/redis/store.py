"""Finding, opening, loading, changing and dropping the graphs of one server or cluster."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.names import check_name
from constgnn_storage.stores.indexing import Builder
from constgnn_storage.stores.redis import journal
from constgnn_storage.stores.redis.changes import BatchCommands
from constgnn_storage.stores.redis.generation import LIVE, sweep, write_generation
from constgnn_storage.stores.redis.handle import RedisGraph, row_calls
from constgnn_storage.stores.redis.keys import HOME, GraphKeys, names_key
from constgnn_storage.stores.redis.lease import Lease, Leases
from constgnn_storage.stores.redis.link import ROLE, Call, Command, Link
from constgnn_storage.stores.redis.manifest import Manifest
from constgnn_storage.stores.redis.receipts import draft_receipts, keep_receipts, read_receipts
from constgnn_storage.stores.redis.staging import stage, sweep_columns
from constgnn_storage.stores.redis.url import parse_url
from constgnn_storage.stores.redis.values import check_degrees
from constgnn_storage.stores.store import Planner, Store, graph_exists, unknown_graph
from constgnn_storage.writes import Effects


class RedisStore(Store):
    """It connects when first used, and again whenever it has to."""

    def __init__(self, url: str) -> None:
        self._link = Link(parse_url(url))
        self._leases = Leases(self._link)
        self._opened: dict[str, tuple[GraphKeys, Manifest]] = {}

    def names(self) -> list[str]:
        return sorted(name.decode() for name in self._link.ask_primary(HOME, "SMEMBERS", names_key()))

    def open(self, name: str) -> StoredGraph:
        keys = GraphKeys(check_name(name, "graph"))
        self._opened[name] = keys, (manifest := self._newest(keys, patient=True))
        return RedisGraph(self._link, manifest)

    def open_for(self, name: str, column: str, ids: Sequence[str]) -> StoredGraph:
        """The rows are sought in the generation that was opened last.

        Each stamp is read before its rows. So rows under the manifest's own stamp are at least that new.
        """
        if not (opened := self._opened.get(name)):
            return self.open(name)
        keys, last = opened
        calls, groups = row_calls(last.parts, column, ids)
        head: Call = HOME, ("MGET", keys.manifest, keys.ball, keys.pending)
        *replies, found, _ = self._link.run([*calls, head, (HOME, ROLE)])
        if (manifest := journal.settle(self._link, keys, found, patient=True)) is None:
            raise unknown_graph(name, self.names())
        self._opened[name], graph = (keys, manifest), RedisGraph(self._link, manifest)
        if manifest.parts == last.parts and set(replies[::2]) == {manifest.stamp}:
            graph.hold_rows(column, ids, groups, replies[1::2])
        return graph

    def install(self, snapshot: Snapshot, *, replace: bool, progress: Progress = no_progress) -> GraphInfo:
        link, name, partitions = self._link, snapshot.info.name, self._link.address.partitions
        check_degrees(np.diff(snapshot.incoming.offsets))
        with self._leases.hold(name) as lease:
            keys = lease.keys
            existing, last_version = link.ask(HOME, "MGET", keys.manifest, keys.version)
            if existing is not None and not replace:
                raise graph_exists(name)
            link.admit_write(partitions)
            sweep(lease, progress)
            version = max(snapshot.info.version, int(last_version or 0) + 1)
            info = dataclasses.replace(snapshot.info, version=version)
            manifest = Manifest(info, link.ask(HOME, "INCR", keys.loads), partitions)
            lease.write([("HSET", keys.generations, manifest.generation, partitions)])
            try:
                write_generation(link, manifest, snapshot, progress)
                remember = draft_receipts(lease, snapshot.receipts, version)
                replicas = link.admit_write(partitions)  # a long load may have met a failover
            except BaseException:
                with suppress(Unavailable):  # then the next load or drop does it
                    sweep(lease)
                raise
            switch: list[Command] = [
                ("UNLINK", keys.pending, keys.journal),
                *remember,
                ("HSET", keys.generations, LIVE, manifest.generation),
                ("SADD", names_key(), name),
                manifest.publication(),
            ]
            lease.write(switch, even_if_full=True)
            with suppress(Unavailable):
                sweep(lease, progress)
        link.await_replicas(replicas)
        return info

    def commit(self, name: str, plan: Planner, receipts: Sequence[Receipt] = ()) -> GraphInfo:
        with self._leases.hold(name) as lease:
            old = self._newest(lease.keys, patient=False)
            effects = plan(graph := RedisGraph(self._link, old))
            if not (effects or receipts):  # it only read
                lease.write([])
                return old.info
            replicas = self._link.admit_write(old.partitions)
            if effects and effects.removed_ids:  # a load or a build that was cut short may hold them too
                sweep(lease)
                sweep_columns(lease, old)
            version = (effects or old).info.version
            remember = keep_receipts(self._link, lease.keys, receipts, version) if receipts else []
            if effects:
                _commit(lease, old, graph, effects, remember)
            else:
                lease.write(remember)
        self._link.await_replicas(replicas)
        return (effects or old).info

    def receipts(self, name: str, batch_ids: Sequence[str] | None = None) -> list[Receipt]:
        return read_receipts(self._link, GraphKeys(name), batch_ids)

    def _add_index(self, name: str, build: Builder, progress: Progress) -> GraphInfo:
        with self._leases.hold(name) as lease:
            old = self._swept(lease)
            self._link.admit_write(old.partitions)
            built = build(graph := RedisGraph(self._link, old))
            try:
                stage(self._link, old, graph, built, progress)
                replicas = self._link.admit_write(old.partitions)
                info = _commit(lease, old, graph, Effects.after(built.added_to(old.info)), [])
            finally:
                with suppress(Unavailable):  # then the next build does it
                    self._swept(lease)
        self._link.await_replicas(replicas)
        return info

    def drop_indexes(self, name: str, unwanted: Callable[[Index], bool]) -> list[Index]:
        dropped = super().drop_indexes(name, unwanted)
        with self._leases.hold(name) as lease:
            self._swept(lease)
        return dropped

    def drop(self, name: str) -> None:
        with self._leases.hold(name) as lease:
            keys = lease.keys
            existed = self._link.ask(HOME, "EXISTS", keys.manifest)
            listed = self._link.ask(HOME, "HGETALL", keys.generations)
            counts = [int(count) for key, count in zip(listed[::2], listed[1::2], strict=True) if key != LIVE]
            replicas = self._link.admit_write(max(counts, default=1))
            forget: list[Command] = [
                (
                    "UNLINK",
                    keys.manifest,
                    keys.ball,
                    keys.pending,
                    keys.journal,
                    keys.batches,
                    keys.receipts,
                    keys.footprints,
                ),
                ("HDEL", keys.generations, LIVE),
                ("SREM", names_key(), name),
            ]
            lease.write(forget, even_if_full=True)
            sweep(lease)
        self._link.await_replicas(replicas)
        if not existed:
            raise unknown_graph(name, self.names())

    def close(self) -> None:
        self._link.close()

    def _newest(self, keys: GraphKeys, *, patient: bool) -> Manifest:
        if (manifest := journal.settled(self._link, keys, patient=patient)) is None:
            raise unknown_graph(keys.name, self.names())
        return manifest

    def _swept(self, lease: Lease) -> Manifest:
        """The newest version, rid of what unfinished builds left."""
        manifest = self._newest(lease.keys, patient=False)
        sweep_columns(lease, manifest)
        return manifest


def _commit(
    lease: Lease, old: Manifest, graph: RedisGraph, effects: Effects, home: list[Command]
) -> GraphInfo:
    new = dataclasses.replace(old, info=effects.info)
    batch = BatchCommands(effects, new, graph)
    journal.commit(lease, old, new, batch.writes(), [*home, *batch.vacancies(), *batch.footprint(lease.keys)])
    return new.info
