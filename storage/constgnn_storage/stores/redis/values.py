"""How values are packed, and which partition holds them."""

import struct
from collections.abc import Iterator

import numpy as np

from constgnn_storage.arrays import Doubles, Ints, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.streams import hash_ids

HEADER = struct.Struct("<IQ")
"""A list starts with its degree and the hash of its vertex's id. Four bytes a slot follow."""
HEAD_SLOTS = 32
HEAD = np.dtype([("degree", "<u4"), ("hash", "<u8"), ("slots", "<i4", HEAD_SLOTS)])
"""What one read of a degree brings along. Most lists end within it, and then need no read of their own."""
MAX_DEGREE = (2**29 - HEADER.size) // 4


def check_degrees(degrees: Ints) -> None:
    if degrees.max(initial=0) > MAX_DEGREE:
        raise InvalidRequest(
            f"a node in Redis has at most {MAX_DEGREE:,} neighbours, since a string ends at 512 MB"
        )


def packed_slots(neighbors: Ints | Ints32) -> bytes:
    return neighbors.astype("<u4").tobytes()


def packed_sum(degree: int, total: Doubles) -> bytes:
    """A sum carries its own count, so that a mean is one read."""
    return struct.pack("<d", degree) + total.astype("<f8", copy=False).tobytes()


def run_starts(vertices: Ints, slots: Ints) -> Ints:
    """Where each stretch of consecutive slots of one vertex begins."""
    breaks = (vertices[1:] != vertices[:-1]) | (slots[1:] != slots[:-1] + 1)
    return np.flatnonzero(np.concatenate([[len(vertices) > 0], breaks]))


def shares(numbers: Ints, partitions: int, most: int) -> Iterator[tuple[int, Ints]]:
    """Partitions and the places, at most `most` at a time, of the numbers that belong to them."""
    if partitions == 1:
        order, counts = np.arange(len(numbers)), [len(numbers)]
    else:
        homes = numbers % partitions
        order, counts = homes.argsort(kind="stable"), np.bincount(homes).tolist()
    first = 0
    for partition, count in enumerate(counts):
        for start in range(first, first + count, most):
            yield partition, order[start : min(start + most, first + count)]
        first += count


def id_homes(ids: list[bytes], partitions: int) -> Ints:
    if partitions == 1:
        return np.zeros(len(ids), np.int64)
    return (hash_ids(ids) % np.uint64(partitions)).astype(np.int64)
