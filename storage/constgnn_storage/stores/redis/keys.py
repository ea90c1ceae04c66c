"""Where everything is kept. docs/reference/redis.md describes the values."""

from functools import cache, lru_cache
from itertools import count

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

HOME = 0
"""The partition that also holds every graph's manifest and lease."""


@cache
def tag(partition: int) -> bytes:
    """The first number whose hash slot lies in the partition's own 1,024th of the slots.

    Shares are taken in bit-reversed order, so that any number of partitions spreads evenly over a cluster.
    """
    share = int(f"{partition:010b}"[::-1], 2)
    candidates = (b"%d" % number for number in count())
    return next(text for text in candidates if key_slot(text) * 1024 // REDIS_CLUSTER_HASH_SLOTS == share)


def names_key() -> bytes:
    return b"constgnn:{%s}:graphs" % tag(HOME)


def replicated_key(partition: int) -> bytes:
    return b"constgnn:{%s}:replicated" % tag(partition)


class GraphKeys:
    """What a graph keeps across generations."""

    def __init__(self, name: str) -> None:
        prefix = b"constgnn:{%s}:%s:" % (tag(HOME), name.encode())
        self.name = name
        self.manifest = prefix + b"manifest"
        self.ball = prefix + b"ball"
        self.version = prefix + b"version"
        self.lease = prefix + b"lease"
        self.next_writer = prefix + b"next-writer"
        self.pending = prefix + b"pending"
        self.journal = prefix + b"journal"
        """Only formats 1 and 2 have one here."""
        self.batches = prefix + b"batches"
        self.receipts = prefix + b"receipts"
        self.drafts = prefix + b"draft:batches", prefix + b"draft:receipts"
        self.footprints = prefix + b"footprints"
        self.generations = prefix + b"generations"
        self.loads = prefix + b"loads"


class Partition:
    """The keys of one partition of one generation. A vertex's keys are a prefix and its number."""

    def __init__(self, name: str, generation: int, number: int) -> None:
        prefix = b"constgnn:{%s}:%s:%d:" % (tag(number), name.encode(), generation)
        self.number = number
        self.stamp = prefix + b"stamp"
        self.journal = prefix + b"journal"
        self.vacated = prefix + b"vacated"
        self.vertex_of = prefix + b"vertices"
        self.id_of = prefix + b"ids"
        self.lists = prefix + b"n"
        self.slots = prefix + b"s"
        self.targets = prefix + b"o"
        self.features = prefix + b"f"
        self.sums = prefix + b"m"
        self.values = prefix + b"w"
        self.entries = prefix + b"entries"
        self.times = prefix + b"times"
        self.columns = prefix + b"columns"
        self.relation_count = prefix + b"spread"

    def column(self, name: str) -> bytes:
        """An extra column's rows, by node id: an answer can then read one without knowing its vertex."""
        return b"%s:%s" % (self.columns, name.encode())

    def keys_of(self, vertex: int, relation_count: int) -> list[bytes]:
        """All of a vertex's lists lie in its own partition."""
        lists = range(vertex * relation_count, (vertex + 1) * relation_count)
        keys = [
            b"%s%d" % (each, at)
            for each in (self.lists, self.slots, self.targets, self.values)
            for at in lists
        ]
        return [*keys, b"%s%d" % (self.features, vertex), b"%s%d" % (self.sums, vertex)]


@lru_cache(maxsize=256)
def partitions_of(name: str, generation: int, partitions: int) -> tuple[Partition, ...]:
    """Vertex v lives in partition v modulo their number, and an id's entry where its hash does."""
    return tuple(Partition(name, generation, number) for number in range(partitions))
