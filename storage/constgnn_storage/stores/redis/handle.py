"""The oracles of one graph in Redis. A round trip has one command for each partition that it touches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bytes, Doubles, Floats, Ints, Words
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.means import own_and_mean
from constgnn_storage.graph.oracles import StoredGraph, block_rows
from constgnn_storage.graph.reads import Reads, list_offsets, slots
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import HOME, Partition
from constgnn_storage.stores.redis.link import Call, Command, Link
from constgnn_storage.stores.redis.manifest import Manifest
from constgnn_storage.stores.redis.values import (
    HEAD,
    HEAD_SLOTS,
    HEADER,
    id_homes,
    run_starts,
    shares,
)
from constgnn_storage.stores.redis.watch import Watch
from constgnn_storage.writes.footprint import TIMELINE, Part

_ITEMS_A_COMMAND = 2048
_HEADS_HELD = 1 << 17
_Note = Callable[[bytes | None], None]
_Groups = list[tuple[int, Ints]]
_BLANK = b"\xff"
"""Pads what is not stored: it reads as vertex -1, and as NaN."""


class RedisGraph(StoredGraph):
    def __init__(self, link: Link, manifest: Manifest) -> None:
        self.info = manifest.info
        self._link, self._parts, self._stamp = link, manifest.parts, manifest.stamp
        self._watch, self._relation_count = Watch(link, manifest), manifest.info.relation_count
        self._held: dict[int, bytes] = {}
        self._ids: dict[int, str] = {}
        self._rows: dict[tuple[str, ...], list[Any]] = {}

    def consistent(self) -> bool:
        return self._watch.consistent

    def find(self, ids: Sequence[str]) -> Ints:
        found = self._by_id(ids, lambda part: part.vertex_of)
        vertices = np.array([-1 if vertex is None else int(vertex) for vertex in found], np.int64)
        vertices[vertices >= self.info.nodes] = -1  # added since this version
        self._watch.found(vertices)
        return vertices

    def ids(self, vertices: Ints) -> list[str]:
        """They are kept, since a write reads and stores an index's rows by id."""
        if len(known := self._ids) > _HEADS_HELD:
            known = self._ids = {}
        numbers = vertices.tolist()
        wanted = np.array([vertex for vertex in numbers if vertex not in known], np.int64)
        found = self._then_stamp(wanted, lambda part, at: ("HMGET", part.id_of, *wanted[at].tolist()))
        self._watch.vertices(vertices)
        if None in found:
            raise self._watch.missing()
        known.update(zip(wanted.tolist(), map(bytes.decode, found), strict=True))
        return [known[vertex] for vertex in numbers]

    def id_hashes(self, vertices: Ints) -> Words:
        return self._heads(vertices * self._relation_count)["hash"].astype(np.uint64)

    def degree(self, vertices: Ints) -> Ints:
        return self._heads(vertices)["degree"].astype(np.int64)

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        distinct, entries = np.unique(vertices, return_inverse=True)
        return self._neighbors(distinct, self._heads(distinct), entries, slots)

    def feature(self, vertices: Ints) -> Floats:
        return self._vectors(vertices, vertices[:0])[0]

    def neighbor_mean(self, vertices: Ints) -> Floats:
        return self._means(vertices, self._vectors(vertices[:0], vertices)[1]).astype(np.float32)

    def rows(self, column: str, vertices: Ints) -> NDArray[Any]:
        if column == SUMS:
            sums = self._vectors(vertices[:0], vertices)[1]
            return np.where(sums[:, :1] == self.degree(vertices)[:, None], sums[:, 1:], np.nan)
        found = self._by_id(self.ids(vertices), lambda part: part.column(column))
        self._watch.read(Part.EXTRAS, vertices)
        return self.info.columns[column].unpack(found)

    def lookup(self, column: str, ids: Sequence[str]) -> Bytes:
        found = self._rows.pop((column, *ids), None)
        found = found or self._by_id(ids, lambda part: part.column(column), self._watch.note_if_behind)
        return self.info.columns[column].unpack(found)

    def hold_rows(self, column: str, ids: Sequence[str], groups: _Groups, replies: list[Any]) -> None:
        """Keep the replies to `row_calls` for the `lookup` that is to come."""
        self._rows[column, *ids] = _in_order(groups, replies)

    def weights(self, index: Index) -> bytes:
        return self._link.ask(HOME, "HGET", self._parts[HOME].column(index.columns[0]), b"") or b""

    def slot(self, vertices: Ints, neighbors: Ints) -> Ints:
        return np.array(list(map(int, self._by_edge(vertices, neighbors, lambda part: part.slots))), np.int64)

    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        found = self._by_edge(vertices, neighbors, lambda part: part.values)
        return self.info.edge_columns.record.unpack(None if row == -1 else row for row in found)

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        found = self._by_id(keys, lambda part: part.entries)
        self._watch.entries(keys)
        return found

    def due(self, after: float, until: float) -> list[str]:
        span = f"({after!r}", repr(until)
        found = self._run_then_stamp([(p.number, ("ZRANGEBYSCORE", p.times, *span)) for p in self._parts])
        self._watch.entries([TIMELINE])
        return [key.decode() for keys in found for key in keys]

    def out_degree(self, vertices: Ints) -> Ints:
        return np.array(self._of_targets("SCARD", vertices), np.int64)

    def targets(self, vertices: Ints) -> tuple[Ints, Ints]:
        sets = self._of_targets("SMEMBERS", vertices)
        items = np.array([int(target) for members in sets for target in members], np.int64)
        return np.cumsum([0, *map(len, sets)]), items

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        offsets, heads = list_offsets(reads.degrees, reads.limits, reads.skip), self._heads(reads.vertices)
        hashes = heads["hash"].astype(np.uint64)
        chosen = slots(hashes, reads.degrees, reads.limits, reads.streams, reads.skip, offsets)
        entries = np.arange(len(heads)).repeat(offsets[1:] - offsets[:-1])
        neighbors = self._neighbors(reads.vertices, heads, entries, chosen)
        if neighbors.min(initial=0) < 0:
            raise self._watch.missing()
        return offsets, neighbors

    def gather(self, reads: Reads) -> Floats:
        """Features and sums come in one round trip, each once."""
        kept = reads.degrees > self.info.hub_degree
        listed = reads._replace(degrees=np.where(kept, 0, reads.degrees))
        total = list_offsets(listed.degrees, listed.limits, listed.skip)[-1]
        if total > block_rows(self.info.width, 4 * self.block_bytes):
            return super().gather(reads)
        offsets, neighbors = self.draw(listed)
        distinct, places = np.unique(np.concatenate([reads.vertices, neighbors]), return_inverse=True)
        hubs = reads.vertices[kept]
        rows, sums = self._vectors(distinct, hubs)
        out = own_and_mean(rows, places, offsets, 0, len(kept))
        if len(hubs):
            out[kept, self.info.width :] = self._means(hubs, sums)
        return out

    def _of_targets(self, verb: str, vertices: Ints) -> list[Any]:
        parts, owners = self._parts, vertices // self._relation_count
        homes = [parts[vertex % len(parts)] for vertex in owners.tolist()]
        calls: list[Call] = [
            (part.number, (verb, b"%s%d" % (part.targets, vertex)))
            for part, vertex in zip(homes, vertices.tolist(), strict=True)
        ]
        found = self._run_then_stamp(calls)
        self._watch.read(Part.TARGETS, owners)
        return found

    def _heads(self, vertices: Ints) -> NDArray[np.void]:
        """Kept for the handle's life, so that a degree and the short list behind it are of one moment."""
        if len(held := self._held) > _HEADS_HELD:
            held = self._held = {}  # not cleared, since other threads may be reading it
        numbers = vertices.tolist()
        if wanted := [vertex for vertex in dict.fromkeys(numbers) if vertex not in held]:
            asked = np.array(wanted, np.int64)
            found = self._with_stamp(
                asked // self._relation_count,
                lambda part, at: (
                    *scripts.HEADS,
                    1,
                    part.stamp,
                    part.lists,
                    HEAD.itemsize - 1,
                    *asked[at].tolist(),
                ),
            )
            self._watch.read(Part.LIST, asked // self._relation_count)
            if min(map(len, found)) < HEADER.size:
                raise self._watch.missing()
            held.update(zip(wanted, [head.ljust(HEAD.itemsize, _BLANK) for head in found], strict=True))
        self._watch.vertices(vertices // self._relation_count)
        return np.frombuffer(b"".join([held[vertex] for vertex in numbers]), HEAD)

    def _neighbors(self, vertices: Ints, heads: NDArray[np.void], entries: Ints, slots: Ints) -> Ints:
        out = heads["slots"][entries, np.minimum(slots, HEAD_SLOTS - 1)].astype(np.int64)
        far = slots >= np.minimum(heads["degree"], HEAD_SLOTS)[entries]
        if far.any():
            out[far] = self._read_slots(vertices[entries[far]], slots[far])
        self._watch.vertices(out // self._relation_count)
        return out

    def _read_slots(self, vertices: Ints, slots: Ints) -> Ints:
        starts, parts = run_starts(vertices, slots), self._parts
        runs = np.column_stack([vertices[starts], slots[starts], np.diff(starts, append=len(slots))])
        groups = list(shares(runs[:, 0] // self._relation_count, len(parts), _ITEMS_A_COMMAND))
        calls = [
            (
                n,
                (
                    *scripts.RUNS,
                    1,
                    parts[n].stamp,
                    parts[n].lists,
                    self._stamp,
                    runs[at].astype("<u4").tobytes(),
                ),
            )
            for n, at in groups
        ]
        out = np.empty(len(slots), np.int64)
        for (_, at), (stamp, packed) in zip(groups, self._link.run(calls), strict=True):
            self._watch.note(stamp)
            counts = runs[at, 2]
            if len(packed) != 4 * counts.sum():
                raise self._watch.missing()
            places = (starts[at] + counts - counts.cumsum()).repeat(counts) + np.arange(len(packed) // 4)
            out[places] = np.frombuffer(packed, "<i4")
        self._watch.read(Part.LIST, vertices // self._relation_count)
        return out

    def _vectors(self, featured: Ints, summed: Ints) -> tuple[Floats, Doubles]:
        """Features, and sums after their counts. A sum that is not kept is NaN."""
        vertices, count, width = np.concatenate([featured, summed]), len(featured), self.info.width

        def command(part: Partition, at: Ints) -> Command:
            numbers, split = vertices[at].tolist(), at.searchsorted(count)
            feature_key, sum_key = part.features + b"%d", part.sums + b"%d"
            keys = [feature_key % v for v in numbers[:split]] + [sum_key % v for v in numbers[split:]]
            return "MGET", part.stamp, *keys

        found, size = self._with_stamp(vertices, command), 8 * (width + 1)
        self._watch.read(Part.FEATURES, featured)
        self._watch.read(Part.MEAN, summed)
        packed = bytearray().join(filter(None, found[:count]))
        if len(packed) != 4 * width * count:
            raise self._watch.missing()
        rows = np.frombuffer(packed, "<f4").reshape(count, width)
        self._watch.rows(rows)
        sums = b"".join([value if value and len(value) == size else _BLANK * size for value in found[count:]])
        return rows, np.frombuffer(sums, "<f8").reshape(len(summed), width + 1)

    def _means(self, vertices: Ints, sums: Doubles) -> Doubles:
        means, absent = sums[:, 1:] / sums[:, :1], np.isnan(sums[:, 0])
        if absent.any():
            threshold = self.info.mean_threshold
            if threshold is None or (self.consistent() and self.degree(vertices[absent]).min() <= threshold):
                raise ValueError("no neighbour mean is kept at or below the graph's degree threshold")
            raise self._watch.missing()
        self._watch.rows(means)
        return means

    def _by_edge(self, vertices: Ints, neighbors: Ints, prefix: Callable[[Partition], bytes]) -> list[Any]:
        """Each neighbour's entry in its vertex's table, or -1."""
        pairs, owners = np.column_stack([vertices, neighbors]), vertices // self._relation_count
        found = self._with_stamp(
            owners,
            lambda part, at: (*scripts.SLOTS, 1, part.stamp, prefix(part), *pairs[at].ravel().tolist()),
        )
        self._watch.read(Part.LIST, owners)
        self._watch.vertices(neighbors // self._relation_count)
        return found

    def _by_id(
        self, ids: Sequence[str], hash_key: Callable[[Partition], bytes], note: _Note | None = None
    ) -> list[Any]:
        encoded = [node.encode(errors="surrogatepass") for node in ids]
        return self._then_stamp(
            id_homes(encoded, len(self._parts)),
            lambda part, at: ("HMGET", hash_key(part), *map(encoded.__getitem__, at.tolist())),
            note,
        )

    def _with_stamp(self, numbers: Ints, command: Callable[[Partition, Ints], Command]) -> list[Any]:
        """One value a number, from commands whose replies start with their partition's stamp."""
        groups = list(shares(numbers, len(self._parts), _ITEMS_A_COMMAND))
        replies = self._link.run([(number, command(self._parts[number], at)) for number, at in groups])
        for reply in replies:
            self._watch.note(reply.pop(0))
        return _in_order(groups, replies)

    def _then_stamp(
        self, numbers: Ints, command: Callable[[Partition, Ints], Command], note: _Note | None = None
    ) -> list[Any]:
        """The same from commands that cannot read the stamp themselves."""
        groups = list(shares(numbers, len(self._parts), _ITEMS_A_COMMAND))
        calls = [(number, command(self._parts[number], at)) for number, at in groups]
        return _in_order(groups, self._run_then_stamp(calls, note))

    def _run_then_stamp(self, calls: list[Call], note: _Note | None = None) -> list[Any]:
        stamps = [(number, ("GET", self._parts[number].stamp)) for number in {number for number, _ in calls}]
        replies = self._link.run([*calls, *stamps])
        for stamp in replies[len(calls) :]:
            (note or self._watch.note)(stamp)
        return replies[: len(calls)]


def row_calls(parts: Sequence[Partition], column: str, ids: Sequence[str]) -> tuple[list[Call], _Groups]:
    """A partition's stamp and then some of its rows, in turn, and the places of those rows among the ids."""
    encoded, calls = [node.encode(errors="surrogatepass") for node in ids], list[Call]()
    groups = list(shares(id_homes(encoded, len(parts)), len(parts), _ITEMS_A_COMMAND))
    for number, at in groups:
        rows: Command = "HMGET", parts[number].column(column), *map(encoded.__getitem__, at.tolist())
        calls += (number, ("GET", parts[number].stamp)), (number, rows)
    return calls, groups


def _in_order(groups: _Groups, replies: list[list[Any]]) -> list[Any]:
    if len(replies) <= 1:
        return replies[0] if replies else []
    found = [value for reply in replies for value in reply]
    return [found[place] for place in np.concatenate([at for _, at in groups]).argsort().tolist()]
