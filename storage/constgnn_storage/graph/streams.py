"""Keyed random streams. Word i of a stream is a pure function of its key and i.

Draws are therefore the same in any batch, on any thread and in any store. The generator is SplitMix64
(Steele, Lea and Flood 2014) used as a counter-based function.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from constgnn_storage.arrays import Ints, Words
from constgnn_storage.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)


def hash_ids(ids: Iterable[bytes]) -> Words:
    """The stable hash of UTF-8 node ids. It is part of every stored format.

    It is cryptographic because users may choose ids, and ids with one hash would share their draws.
    """
    out, fresh = bytearray(), blake2b(digest_size=8).copy  # a copy is quicker to make than a new one
    for node in ids:
        (hashed := fresh()).update(node)
        out += hashed.digest()
    return np.frombuffer(out, np.uint64)


@kernel
def mix(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def word(key: np.uint64, position: int | np.uint64) -> np.uint64:
    """Word `position` of the stream `key`. A word also serves as the key of a further stream."""
    return mix(key + (np.uint64(position) + np.uint64(1)) * _GOLDEN)


@kernel
def below(random: np.uint64, bound: int) -> int:
    """An exactly uniform integer in [0, bound), for 0 < bound < 2^32, by Lemire's rejection method."""
    size = np.uint64(bound)
    product = (random >> _HALF) * size
    if (product & _LOW_HALF) < size:
        rejected = (np.uint64(1) << _HALF) % size
        while (product & _LOW_HALF) < rejected:
            random = word(random, 0)
            product = (random >> _HALF) * size
    return np.int64(product >> _HALF)  # type: ignore[return-value]


@kernel
def each_below(words: Words, bounds: Ints) -> Ints:
    out = np.empty(len(words), np.int64)
    for i in range(len(words)):
        out[i] = below(words[i], bounds[i])
    return out


@kernel
def substreams(seeds: Words, owners: Ints, label: int) -> Words:
    """For each of `owners`, the key of its seed's stream number `label`."""
    out = np.empty(len(owners), np.uint64)
    for i in range(len(owners)):
        out[i] = word(mix(seeds[owners[i]]), label)
    return out
