"""A generation's keys: written in bulk where no reader looks, and deleted once none should."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.events import in_blocks, time_of
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.lists import Lists
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.snapshot import Snapshot, ranges
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.stores.redis import scripts, values
from constgnn_storage.stores.redis.keys import HOME, Partition, partitions_of
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Call, Command, Link
from constgnn_storage.stores.redis.manifest import Manifest
from constgnn_storage.stores.redis.steps import in_commands, in_steps, stamped

LIVE = b"live"
"""The field of `generations` that names the published one. The others give each one's partition count."""
_VERTICES_AT_ONCE = 4096
_ROWS_A_COMMAND = 128


def write_generation(link: Link, manifest: Manifest, snapshot: Snapshot, progress: Progress) -> None:
    loader, parts, nodes = _Loader(link, manifest), manifest.parts, snapshot.info.nodes
    if (lists := snapshot.info.relation_count) > 1:  # deleting the generation needs it
        loader.write([[("SET", part.relation_count, lists)] for part in parts])
    outgoing = snapshot.outgoing() if snapshot.info.directed else None
    step = min(_VERTICES_AT_ONCE, block_rows(snapshot.info.width, 16 << 20))
    for vertices in ranges(nodes, "Writing nodes and edges", progress, step):
        first = int(vertices[0])
        ids = snapshot.ids[first : first + len(vertices)].cast("large_binary").to_pylist()
        homes = values.id_homes(ids, len(parts))
        commands = []
        for part in parts:
            own = vertices[vertices % len(parts) == part.number]
            names = _names(part, vertices, ids, homes, len(parts))
            commands.append([*names, *_vertices(part, own, ids, first, snapshot, outgoing)])
        for name, rows in snapshot.extras.items():
            entries = list(zip(ids, snapshot.info.columns[name].pack(rows[vertices]), strict=True))
            for number, command in column_writes(parts, name, entries):
                commands[number].append(command)
        loader.write(commands)
    summed, degrees = snapshot.summed(), np.diff(snapshot.incoming.offsets)
    for sums in snapshot.sums(progress):
        vertices, summed = summed[: len(sums)], summed[len(sums) :]
        loader.write([_sums(part, vertices, degrees, sums, len(parts)) for part in parts])
    for block in in_blocks(snapshot.entries, _VERTICES_AT_ONCE):
        commands = [[] for _ in parts]
        for number, command in entry_writes(parts, block):
            commands[number].append(command)
        loader.write(commands)
    for index, weights in snapshot.weights.items():
        loader.write([weights_writes(parts, index, weights), *[()] * (len(parts) - 1)])
    loader.finish()


def column_writes(
    parts: Sequence[Partition], column: str, entries: Sequence[tuple[bytes, bytes | None]]
) -> Iterator[Call]:
    """Give each id its packed row in an extra column, or with None delete it."""
    homes = values.id_homes([node for node, _ in entries], len(parts)).tolist()
    kept: dict[int, list[bytes]] = {home: [] for home in homes}
    for home, (node, row) in zip(homes, entries, strict=True):
        if row is None:
            yield home, ("HDEL", parts[home].column(column), node)
        else:
            kept[home] += node, row
    for home, words in kept.items():
        yield home, ("SADD", parts[home].columns, column)
        for start in range(0, len(words), 2 * _ROWS_A_COMMAND):
            yield home, ("HSET", parts[home].column(column), *words[start : start + 2 * _ROWS_A_COMMAND])


def entry_writes(parts: Sequence[Partition], entries: Mapping[str, bytes | None]) -> Iterator[Call]:
    """Each entry lives where its key's hash does, and one that has a time is also in a sorted set there."""
    keys = [key.encode() for key in entries]
    words = defaultdict[tuple[int, str, bytes], list[bytes]](list)
    for home, key, value in zip(
        values.id_homes(keys, len(parts)).tolist(), keys, entries.values(), strict=True
    ):
        if value is None:
            words[home, "HDEL", parts[home].entries].append(key)
        else:
            words[home, "HSET", parts[home].entries] += key, value
        if value and not math.isnan(time := time_of(value)):
            words[home, "ZADD", parts[home].times] += repr(time).encode(), key
        elif not key.startswith(b"#"):
            words[home, "ZREM", parts[home].times].append(key)
    for (home, verb, name), own in words.items():
        for start in range(0, len(own), 2 * _ROWS_A_COMMAND):
            yield home, (verb, name, *own[start : start + 2 * _ROWS_A_COMMAND])


def weights_writes(parts: Sequence[Partition], index: Index, weights: bytes) -> Iterator[Command]:
    """They lie in the index's first column, under the empty id, and so are deleted along with it."""
    yield "SADD", parts[HOME].columns, index.columns[0]
    yield "HSET", parts[HOME].column(index.columns[0]), b"", weights


def sweep(lease: Lease, progress: Progress = no_progress) -> None:
    """Delete the generations that are outdated, or whose load was cut short."""
    link, keys = lease.link, lease.keys
    reply = link.ask(HOME, "HGETALL", keys.generations)
    # Still the only writer, so none of those is being loaded.
    lease.write([("UNLINK", *keys.drafts)], even_if_full=True)
    listed = dict(zip(reply[::2], reply[1::2], strict=True))
    listed.pop(listed.pop(LIVE, None), None)
    for generation, count in listed.items():
        parts = partitions_of(keys.name, int(generation), int(count))
        # Without its stamps, a generation turns away readers and late writers.
        link.run([(part.number, ("DEL", part.stamp)) for part in parts])
        total, done = sum(link.run([(part.number, ("HLEN", part.id_of)) for part in parts])), 0
        for deleted in chain.from_iterable(_delete(link, part) for part in parts):
            done += deleted
            progress("Deleting old keys", min(done, total), total)
        link.ask(HOME, "HDEL", keys.generations, generation)


def _delete(link: Link, part: Partition) -> Iterator[int]:
    """A vertex enters `id_of` before it has any key, so no scan of other people's keys is needed."""
    cursor, lists = None, int(link.ask(part.number, "GET", part.relation_count) or 1)
    while cursor != b"0":
        cursor, entries = link.ask(part.number, "HSCAN", part.id_of, cursor or 0, "COUNT", 1000)
        if entries:
            link.ask(
                part.number,
                "UNLINK",
                *(key for vertex in entries[::2] for key in part.keys_of(int(vertex), lists)),
            )
            yield len(entries) // 2
    columns = (part.column(name.decode()) for name in link.ask(part.number, "SMEMBERS", part.columns))
    link.ask(
        part.number,
        "UNLINK",
        part.id_of,
        part.vertex_of,
        part.vacated,
        part.entries,
        part.times,
        part.journal,
        part.relation_count,
        part.columns,
        *columns,
    )


class _Loader:
    """The stamps count the steps, so a node that loses any in mid-load is found out."""

    def __init__(self, link: Link, manifest: Manifest) -> None:
        self._link, self._manifest, self._bursts = link, manifest, 0
        self._stamp = b"0"
        link.run([(part.number, ("SET", part.stamp, self._stamp, "NX")) for part in manifest.parts])

    def write(self, commands: Sequence[Iterable[Command]]) -> None:
        """Each partition's commands, a step of each at a time so that all nodes work at once."""
        for burst in zip_longest(*map(in_steps, commands), fillvalue=()):
            self._bursts += 1
            self._advance(burst, b"0+%d" % self._bursts)

    def finish(self) -> None:
        self._advance([()] * self._manifest.partitions, self._manifest.stamp)

    def _advance(self, burst: Iterable[Iterable[Command]], stamp: bytes) -> None:
        parts = self._manifest.parts
        calls = [
            (part.number, (*scripts.GUARDED, *stamped(part.stamp, self._stamp, step, stamp)))
            for part, step in zip(parts, burst, strict=True)
        ]
        replies = self._link.run([*calls, *((part.number, ("GET", part.stamp)) for part in parts)])
        if set(replies[len(parts) :]) != {stamp}:
            raise Unavailable(
                f"Redis lost a part of graph {self._manifest.info.name!r} in mid-load: load it again"
            )
        self._stamp = stamp


def _names(
    part: Partition, vertices: Ints, ids: list[bytes], homes: Ints, partitions: int
) -> Iterator[Command]:
    first = int(vertices[0])
    own = vertices[vertices % partitions == part.number].tolist()
    yield from in_commands(("HSET", part.id_of), [word for v in own for word in (v, ids[v - first])])
    listed = vertices[homes == part.number].tolist()
    yield from in_commands(("HSET", part.vertex_of), [word for v in listed for word in (ids[v - first], v)])


def _vertices(
    part: Partition, vertices: Ints, ids: list[bytes], first: int, snapshot: Snapshot, outgoing: Lists | None
) -> Iterator[Command]:
    hashes, count = (
        hash_ids(ids[vertex - first] for vertex in vertices.tolist()).tolist(),
        snapshot.info.relation_count,
    )
    for vertex, id_hash, row in zip(
        vertices.tolist(), hashes, snapshot.features[vertices].astype("<f4"), strict=True
    ):
        yield "SET", b"%s%d" % (part.features, vertex), row.tobytes()
        for at in range(vertex * count, (vertex + 1) * count):
            yield from _list(part, at, id_hash, snapshot, outgoing)


def _list(
    part: Partition, at: int, id_hash: int, snapshot: Snapshot, outgoing: Lists | None
) -> Iterator[Command]:
    offsets, items = snapshot.incoming
    number, neighbors = b"%d" % at, items[span := slice(offsets[at], offsets[at + 1])]
    yield (
        "SET",
        part.lists + number,
        values.HEADER.pack(len(neighbors), id_hash) + values.packed_slots(neighbors),
    )
    pairs: list[Any] = [0] * (2 * len(neighbors))
    pairs[::2], pairs[1::2] = neighbors.tolist(), range(len(neighbors))
    yield from in_commands(("HSET", part.slots + number), pairs)
    if snapshot.records is not None:
        pairs[1::2] = snapshot.info.edge_columns.record.pack(snapshot.records[span])
        yield from in_commands(("HSET", part.values + number), pairs)
    if outgoing is not None:
        targets = outgoing.items[outgoing.offsets[at] : outgoing.offsets[at + 1]]
        yield from in_commands(("SADD", part.targets + number), targets.tolist())


def _sums(
    part: Partition, vertices: Ints, degrees: Ints, sums: Doubles, partitions: int
) -> Iterator[Command]:
    own = vertices % partitions == part.number
    for vertex, total in zip(vertices[own].tolist(), sums[own], strict=True):
        yield "SET", b"%s%d" % (part.sums, vertex), values.packed_sum(int(degrees[vertex]), total)
