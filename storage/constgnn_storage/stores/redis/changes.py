"""A batch's effects as commands, in an order that never shows a racing reader a slot not yet filled."""

import struct
from collections.abc import Iterator
from itertools import pairwise, product, zip_longest

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.columns import FEATURES, SUMS
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.stores.redis import values
from constgnn_storage.stores.redis.generation import column_writes, entry_writes
from constgnn_storage.stores.redis.keys import HOME, GraphKeys, Partition
from constgnn_storage.stores.redis.link import Call, Command
from constgnn_storage.stores.redis.manifest import Manifest
from constgnn_storage.stores.redis.steps import in_commands
from constgnn_storage.writes import Effects
from constgnn_storage.writes.footprint import FOOTPRINTS_KEPT, footprint
from constgnn_storage.writes.keys import located

_FOOTPRINT_SECONDS = 600


class BatchCommands:
    def __init__(self, effects: Effects, manifest: Manifest, before: StoredGraph) -> None:
        values.check_degrees(effects.degrees[:, 1])
        self._effects, self._parts, self._before = effects, manifest.parts, before
        order = effects.named.argsort()
        self._renamed, self._new_ids = effects.named[order], np.array(effects.ids, object)[order]
        self._relation_count = effects.info.relation_count

    def writes(self) -> list[list[Command]]:
        """Each partition's commands."""
        out: list[list[Command]] = [[] for _ in self._parts]
        stages = self._nodes, self._values, self._slots, self._degrees, self._sums, self._extras, self._tables
        for stage in *stages, self._departures:
            for partition, command in stage():
                out[partition].append(command)
        return out

    def vacancies(self) -> Iterator[Command]:
        """Note the vertex numbers that stop meaning what they did, for reads that began earlier."""
        effects = self._effects
        vertices = [*effects.named[effects.named < effects.old_nodes].tolist(), *self._gone()]
        pairs = [word for vertex in vertices for word in (effects.info.version, vertex)]
        return in_commands(("ZADD", self._parts[HOME].vacated), pairs)

    def footprint(self, keys: GraphKeys) -> Iterator[Command]:
        version = self._effects.info.version
        yield "ZADD", keys.footprints, version, footprint(self._before.info, self._effects)
        yield "ZREMRANGEBYSCORE", keys.footprints, "-inf", version - FOOTPRINTS_KEPT
        yield "EXPIRE", keys.footprints, _FOOTPRINT_SECONDS

    def _gone(self) -> range:
        return range(self._effects.info.nodes, self._effects.old_nodes)

    def _part_of(self, list_number: int) -> Partition:
        return self._parts[list_number // self._relation_count % len(self._parts)]

    def _values(self) -> Iterator[Call]:
        effects = self._effects
        yield from entry_writes(self._parts, effects.entries)
        for (at, neighbor), packed in zip(
            effects.recorded.tolist(), effects.info.edge_columns.record.pack(effects.records), strict=True
        ):
            yield (part := self._part_of(at)).number, ("HSET", b"%s%d" % (part.values, at), neighbor, packed)

    def _nodes(self) -> Iterator[Call]:
        effects, parts = self._effects, self._parts
        ids = [node.encode() for node in effects.ids]
        homes = values.id_homes(ids, len(parts)).tolist()
        for vertex, node, home in zip(effects.named.tolist(), ids, homes, strict=True):
            part = parts[vertex % len(parts)]
            yield part.number, ("HSET", part.id_of, vertex, node)
            yield home, ("HSET", parts[home].vertex_of, node, vertex)
        featured, features, _ = effects.rows[FEATURES]
        for vertex, row in zip(featured.tolist(), features.astype("<f4"), strict=True):
            part = parts[vertex % len(parts)]
            yield part.number, ("SET", b"%s%d" % (part.features, vertex), row.tobytes())

    def _slots(self) -> Iterator[Call]:
        placed = self._effects.placed
        vertices, neighbors, slots = placed[np.lexsort((placed[:, 2], placed[:, 0]))].T
        starts, packed = values.run_starts(vertices, slots), values.packed_slots(neighbors)
        spans = pairwise([*starts.tolist(), len(placed)])
        for vertex, slot, (start, end) in zip(
            vertices[starts].tolist(), slots[starts].tolist(), spans, strict=True
        ):
            part, offset = self._part_of(vertex), values.HEADER.size + 4 * slot
            yield (
                part.number,
                ("SETRANGE", b"%s%d" % (part.lists, vertex), offset, packed[4 * start : 4 * end]),
            )

    def _degrees(self) -> Iterator[Call]:
        effects = self._effects
        hashes = hash_ids(node.encode() for node in effects.ids).repeat(effects.info.relation_count).tolist()
        hash_of = dict(zip(effects.info.lists_of(effects.named).tolist(), hashes, strict=True))
        for vertex, degree in effects.degrees.tolist():
            part = self._part_of(vertex)
            header = (
                values.HEADER.pack(degree, hash_of[vertex])
                if vertex in hash_of
                else struct.pack("<I", degree)
            )
            yield part.number, ("SETRANGE", b"%s%d" % (part.lists, vertex), 0, header)

    def _sums(self) -> Iterator[Call]:
        effects, parts = self._effects, self._parts
        summed, sums, unsummed = effects.rows[SUMS]
        degrees: dict[int, int] = dict(effects.degrees.tolist())
        steady = summed[~np.isin(summed, effects.degrees[:, 0])]
        degrees.update(zip(steady.tolist(), self._before.degree(steady).tolist(), strict=True))
        for vertex, total in zip(summed.tolist(), sums, strict=True):
            part = parts[vertex % len(parts)]
            yield (
                part.number,
                ("SET", b"%s%d" % (part.sums, vertex), values.packed_sum(degrees.pop(vertex), total)),
            )
        for vertex, degree in degrees.items():  # a repair can mend a degree and leave the sum
            if degree > effects.info.hub_degree:
                part = parts[vertex % len(parts)]
                yield part.number, ("SETRANGE", b"%s%d" % (part.sums, vertex), 0, struct.pack("<d", degree))
        for vertex in unsummed.tolist():
            part = parts[vertex % len(parts)]
            yield part.number, ("DEL", b"%s%d" % (part.sums, vertex))

    def _extras(self) -> Iterator[Call]:
        effects, old = self._effects, set(self._before.info.extra_columns)
        for column, part in product(old.difference(effects.info.extra_columns), self._parts):
            yield part.number, ("UNLINK", part.column(column.name))
        for column in effects.info.extra_columns:
            vertices, rows, cleared = effects.rows[column.name]
            ids = self._ids(vertices) + self._ids(cleared) + effects.removed_ids
            entries = list(zip_longest(map(str.encode, ids), column.pack(rows)))
            yield from column_writes(self._parts, column.name, entries)
        for name in (name for index in effects.info.indexes if index.outdated for name in index.columns):
            yield from column_writes(
                self._parts, name, [(node.encode(), None) for node in effects.removed_ids]
            )

    def _ids(self, vertices: Ints) -> list[str]:
        """As they are after the batch."""
        places, renamed = located(vertices, self._renamed)
        ids = np.empty(len(vertices), object)
        ids[renamed], ids[~renamed] = self._new_ids[places[renamed]], self._before.ids(vertices[~renamed])
        return list(ids)

    def _tables(self) -> Iterator[Call]:
        """Neighbour to slot, a directed graph's out-edges, and the records of the edges that are gone."""
        effects = self._effects
        tables = [("HSET", "slots", effects.placed), ("HDEL", "slots", effects.unlinked)]
        if effects.info.directed:
            tables += [
                ("SADD", "targets", effects.placed[:, 1::-1]),
                ("SREM", "targets", effects.unlinked[:, ::-1]),
            ]
        if effects.info.edge_columns:
            tables.append(("HDEL", "values", effects.unlinked))
        for verb, table, rows in tables:
            for vertex, words in _by_vertex(rows).items():
                key = b"%s%d" % (getattr(part := self._part_of(vertex), table), vertex)
                yield from ((part.number, command) for command in in_commands((verb, key), words))

    def _departures(self) -> Iterator[Call]:
        parts, ids = self._parts, [node.encode() for node in self._effects.removed_ids]
        for node, home in zip(ids, values.id_homes(ids, len(parts)).tolist(), strict=True):
            yield home, ("HDEL", parts[home].vertex_of, node)
        for vertex in self._gone():
            part = parts[vertex % len(parts)]
            yield part.number, ("UNLINK", *part.keys_of(vertex, self._effects.info.relation_count))
            yield part.number, ("HDEL", part.id_of, vertex)


def _by_vertex(rows: Ints) -> dict[int, list[int]]:
    """The rest of the rows that start with each vertex, end to end."""
    words: dict[int, list[int]] = {}
    for vertex, *rest in rows.tolist():
        words.setdefault(vertex, []).extend(rest)
    return words
