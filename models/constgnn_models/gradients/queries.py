"""The meter, for one answer that is given up as soon as it cannot pay."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from constgnn_storage.arrays import Bools, Floats, Ints
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.graph.streams import substreams
from constgnn_storage.sampling.meter import Meter, Queries

_Result = TypeVar("_Result")


class OutOfQueries(Exception):
    """The call that would pass the cap was not made."""


class Queried:
    def __init__(self, graph: Graph, cap: int, seed: int) -> None:
        self.keeps_means = graph.info.mean_threshold is not None
        self._meter, self._seeds = Meter(graph, 1, cap), np.array([seed], np.uint64)

    @property
    def spent(self) -> Queries:
        return Queries(*self._meter.counts[0].tolist())

    def reads(self, level: int, vertices: Ints, degrees: Ints, limit: int, skip: int = 0) -> Reads:
        streams = substreams(self._seeds, np.zeros_like(vertices), level)
        return Reads(vertices, degrees, np.full(len(vertices), min(limit, WHOLE)), streams, skip)

    def degree(self, vertices: Ints) -> Ints:
        return self._paid(self._meter.degree(np.zeros_like(vertices), vertices))

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        return self._paid(self._meter.draw(np.zeros_like(reads.vertices), reads))

    def gather(self, reads: Reads) -> Callable[[slice], Floats]:
        """Pay for one reading of these entries. The result fetches a block of them."""
        return self._paid(self._meter.gather(np.zeros_like(reads.vertices), reads))

    def features(self, vertices: Ints) -> Callable[[slice], Floats]:
        """The same for features alone."""
        return self._paid(self._meter.features(np.zeros_like(vertices), vertices))

    def looped(self, vertices: Ints) -> Bools:
        return self._paid(self._meter.adjacency(np.zeros_like(vertices), vertices, vertices))

    def _paid(self, result: _Result) -> _Result:
        if self._meter.refused:
            raise OutOfQueries
        return result
