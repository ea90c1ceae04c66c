"""The sampled neighbourhood of a batch (Hamilton et al., Algorithm 2), read through the oracles."""

from typing import Any, NamedTuple

import numpy as np

from constgnn_storage.arrays import Floats, Ints, Words
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.induced import lone
from constgnn_storage.sampling.meter import Meter


class Hop(NamedTuple):
    """Where a layer finds its inputs among the outputs of the layer below."""

    own: Ints
    neighbors: Ints
    offsets: Ints


class Block(NamedTuple):
    features: Floats
    """Rows [x(u) | mean_w x(w)] for the first layer."""
    degrees: list[Ints]
    """For each layer, the true degrees of its vertices."""
    hops: list[Hop]
    """For layers 2 to L. The last layer has one row for each root, in order."""


class Sampler:
    """The draws of one step. All are charged to the meter's first answer."""

    def __init__(self, meter: Meter, random: np.random.Generator) -> None:
        self._meter, self._random = meter, random

    def vertices(self, count: int) -> Ints:
        return self._meter.vertex(lone(count), self._words(count))

    def features(self, vertices: Ints) -> Floats:
        return self._meter.feature(lone(len(vertices)), vertices)

    def edges(self, tries: int) -> tuple[Ints, Ints]:
        """Uniform vertices, less the isolated ones, and a uniform neighbour of each."""
        reads = self._reads(self.vertices(tries), 1)
        return reads.vertices[reads.degrees > 0], self._meter.draw(lone(tries), reads)[1]

    def negatives(self, count: int, neighbors: Ints) -> Ints:
        """Vertices to tell the `neighbors` that `edges` drew from."""
        return self.vertices(count)

    def block(self, roots: Ints, layers: int, fanout: int) -> Any:
        """A `Block`."""
        meter, vertices, degrees, hops = self._meter, roots, [], []
        for _ in range(layers - 1):
            reads = self._reads(vertices, fanout)
            offsets, neighbors = meter.draw(lone(len(vertices)), reads)
            vertices, rows = np.unique(np.concatenate([vertices, neighbors]), return_inverse=True)
            hops.append(Hop(rows[: len(reads.vertices)], rows[len(reads.vertices) :], offsets))
            degrees.append(reads.degrees)
        # With neighbour means the first layer is exact, as it is when served.
        reads = self._reads(vertices, max(fanout, meter.info.mean_threshold or 0))
        fetch = meter.gather(lone(len(vertices)), reads)
        features = np.empty((len(vertices), 2 * meter.info.width), np.float32)
        step = block_rows(features.shape[1], meter.block_bytes)
        for start in range(0, len(vertices), step):
            features[start : start + step] = fetch(slice(start, start + step))
        return Block(features, [reads.degrees, *degrees[::-1]], hops[::-1])

    def _reads(self, vertices: Ints, limit: int) -> Reads:
        count = len(vertices)
        degrees = self._meter.degree(lone(count), vertices)
        return Reads(vertices, degrees, np.full(count, limit, np.int64), self._words(count))

    def _words(self, count: int) -> Words:
        return self._random.integers(2**64, size=count, dtype=np.uint64)
