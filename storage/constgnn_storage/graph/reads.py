"""Which slots of which neighbour lists to read: the one definition of a draw that all stores share."""

from typing import NamedTuple

import numpy as np

from constgnn_storage.arrays import Bools, Ints, Words
from constgnn_storage.graph.streams import below, word
from constgnn_storage.jit import kernel

WHOLE = 2**62
"""A limit that no list reaches."""


class Reads(NamedTuple):
    """A list no longer than its limit is read whole, in slot order.

    From a longer one, draws `skip` to `limit - 1` are taken, uniformly with replacement, from the stream
    that the entry's `streams` key and the hash of the vertex's id select together.
    """

    vertices: Ints
    degrees: Ints
    limits: Ints
    streams: Words
    skip: int = 0

    @staticmethod
    def whole(vertices: Ints, degrees: Ints) -> "Reads":
        """Read every list in full. Nothing is drawn, so any words will do as the streams."""
        return Reads(vertices, degrees, degrees, degrees.view(np.uint64))

    def part(self, which: slice | Ints | Bools) -> "Reads":
        return Reads(
            self.vertices[which], self.degrees[which], self.limits[which], self.streams[which], self.skip
        )


@kernel
def slot_count(degree: int, limit: int, skip: int) -> int:
    return degree if degree <= limit else limit - skip


@kernel
def slot_at(key: np.uint64, degree: int, limit: int, skip: int, position: int) -> int:
    return position if degree <= limit else below(word(key, skip + position), degree)


@kernel
def list_offsets(degrees: Ints, limits: Ints, skip: int) -> Ints:
    """Where each list starts, and the last one ends, when their reads are laid end to end."""
    offsets = np.zeros(len(degrees) + 1, np.int64)
    for i in range(len(degrees)):
        offsets[i + 1] = offsets[i] + slot_count(degrees[i], limits[i], skip)
    return offsets


@kernel
def slots(hashes: Words, degrees: Ints, limits: Ints, streams: Words, skip: int, offsets: Ints) -> Ints:
    out = np.empty(offsets[-1], np.int64)
    for i in range(len(degrees)):
        key = word(streams[i], hashes[i])
        for position in range(offsets[i + 1] - offsets[i]):
            out[offsets[i] + position] = slot_at(key, degrees[i], limits[i], skip, position)
    return out
