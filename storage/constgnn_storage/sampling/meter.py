"""The query counter: the one wrapper through which estimators reach a graph."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.arrays import Bools, Bytes, Floats, Ints, Words
from constgnn_storage.graph.oracles import ORACLES, Graph
from constgnn_storage.graph.reads import WHOLE, Reads, slot_count
from constgnn_storage.jit import kernel

_DEGREE, _NEIGHBOR, _FEATURE, _NEIGHBOR_MEAN, _VERTEX, _ADJACENCY, INDEX = range(len(ORACLES))
_Result = TypeVar("_Result")
_Item = TypeVar("_Item", bound=np.generic)


class _Clock(threading.local):
    seconds = 0.0


store_clock = _Clock()
"""The time that this thread has spent inside the oracles."""


def _timed(oracle: Callable[..., _Result], *arguments: Any) -> _Result:
    start = perf_counter()
    result = oracle(*arguments)
    store_clock.seconds += perf_counter() - start
    return result


def look_up(graph: Graph, column: str, ids: Sequence[str]) -> tuple[Bytes, Ints]:
    """One row of an index for each id, and each one's counts. No cap is too low for one query."""
    counts = np.zeros((len(ids), len(ORACLES)), np.int64)
    counts[:, INDEX] = 1
    return _timed(graph.lookup, column, ids), counts


class Queries(NamedTuple):
    """What one answer cost, in the order of `ORACLES`."""

    degree: int = 0
    neighbor: int = 0
    feature: int = 0
    neighbor_mean: int = 0
    vertex: int = 0
    adjacency: int = 0
    index: int = 0  # type: ignore[assignment]

    @property
    def total(self) -> int:
        return sum(self)


class Meter:
    """Counts each query against the answer that asks it, named by its place in the batch (its owner).

    A call that would take an answer past `cap` is not made for that answer. The answer is marked in `over`
    and gets zeros and empty lists from then on, so the rest of the batch goes on undisturbed.
    """

    def __init__(
        self, graph: Graph, answers: int, cap: int = WHOLE, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        """`checkpoint` is called before each query. It may raise, to give the work up."""
        self.info, self.block_bytes = graph.info, graph.block_bytes
        self.counts: Ints = np.zeros((answers, len(ORACLES)), np.int64)
        self.over: Bools = np.zeros(answers, np.bool_)
        self.refused = False
        """Whether any answer is over the cap."""
        self._graph, self._checkpoint = graph, checkpoint
        self._cap = min(cap, WHOLE)

    def degree(self, owners: Ints, vertices: Ints) -> Ints:
        return self._ask(_DEGREE, owners, self._graph.degree, vertices)

    def neighbor(self, owners: Ints, vertices: Ints, slots: Ints) -> Ints:
        return self._ask(_NEIGHBOR, owners, self._graph.neighbor, vertices, slots)

    def feature(self, owners: Ints, vertices: Ints) -> Floats:
        return self._ask(_FEATURE, owners, self._graph.feature, vertices)

    def neighbor_mean(self, owners: Ints, vertices: Ints) -> Floats:
        return self._ask(_NEIGHBOR_MEAN, owners, self._graph.neighbor_mean, vertices)

    def vertex(self, owners: Ints, words: Words) -> Ints:
        return self._ask(_VERTEX, owners, self._graph.vertex, words)

    def adjacency(self, owners: Ints, sources: Ints, targets: Ints) -> Bools:
        return self._ask(_ADJACENCY, owners, self._graph.adjacency, sources, targets)

    def index(self, owners: Ints, column: str, vertices: Ints) -> Bytes:
        return self._ask(INDEX, owners, partial(self._graph.index, column), vertices)

    def draw(self, owners: Ints, reads: Reads) -> tuple[Ints, Ints]:
        self._checkpoint()
        self.refused = _charge_draw(
            self.counts, self.over, self._cap, owners, reads.degrees, reads.limits, reads.skip
        )
        if self.refused:
            reads = reads._replace(degrees=np.where(self.over[owners], 0, reads.degrees))
        return _timed(self._graph.draw, reads)

    def gather(self, owners: Ints, reads: Reads) -> Callable[[slice | Ints | None], Floats]:
        """Pay for `Graph.gather` of all the entries. The result fetches a block of them, or all."""
        threshold = self.info.hub_degree
        self.refused = _charge_gather(
            self.counts, self.over, self._cap, owners, reads.degrees, reads.limits, reads.skip, threshold
        )

        def fetch(rows: slice | Ints | None) -> Floats:
            self._checkpoint()
            block = reads if rows is None else reads.part(rows)
            if not self.refused:
                return _timed(self._graph.gather, block)
            paid = ~self.over[owners if rows is None else owners[rows]]
            return _relation_count(_timed(self._graph.gather, block.part(paid)), paid)

        return fetch

    def features(self, owners: Ints, vertices: Ints) -> Callable[[slice], Floats]:
        """Pay for the features of all the vertices. The result fetches a block of them."""
        self.refused = _charge_each(self.counts, self.over, self._cap, owners, _FEATURE)
        return lambda rows: self._paid(owners[rows], self._graph.feature, vertices[rows])

    def charge(self, **amounts: Ints) -> None:
        """Bill each answer for so many queries of these oracles. `paid` then makes them once for all."""
        bill = np.zeros_like(self.counts)
        for oracle, amount in amounts.items():
            bill[:, ORACLES.index(oracle)] = amount
        self.refused = _settle(self.counts, self.over, self._cap, bill)

    def paid(self, oracle: str | Callable[..., Any], *arguments: Any) -> Any:
        """`oracle` names a method of the graph, or is a function that takes the graph first."""
        self._checkpoint()
        if callable(oracle):
            return _timed(oracle, self._graph, *arguments)
        return _timed(getattr(self._graph, oracle), *arguments)

    def _ask(
        self, column: int, owners: Ints, oracle: Callable[..., NDArray[_Item]], *arguments: NDArray[Any]
    ) -> NDArray[_Item]:
        self.refused = _charge_each(self.counts, self.over, self._cap, owners, column)
        return self._paid(owners, oracle, *arguments)

    def _paid(
        self, owners: Ints, oracle: Callable[..., NDArray[_Item]], *arguments: NDArray[Any]
    ) -> NDArray[_Item]:
        self._checkpoint()
        if not self.refused:
            return _timed(oracle, *arguments)
        paid = ~self.over[owners]
        return _relation_count(_timed(oracle, *(argument[paid] for argument in arguments)), paid)


def _relation_count(values: NDArray[_Item], paid: Bools) -> NDArray[_Item]:
    out = np.zeros((len(paid), *values.shape[1:]), values.dtype)
    out[paid] = values
    return out


@kernel
def _settle(counts: Ints, over: Bools, cap: int, bill: Ints) -> bool:
    """Add each answer's bill to its counts if it can pay. Returns whether any answer is over the cap."""
    refused = False
    for owner in range(len(over)):
        total = 0
        for column in range(bill.shape[1]):
            total += counts[owner, column] + bill[owner, column]
        if over[owner] or total > cap:
            over[owner] = refused = True
        else:
            for column in range(bill.shape[1]):
                counts[owner, column] += bill[owner, column]
    return refused


@kernel
def _charge_each(counts: Ints, over: Bools, cap: int, owners: Ints, column: int) -> bool:
    bill = np.zeros_like(counts)
    for owner in owners:
        bill[owner, column] += 1
    return _settle(counts, over, cap, bill)


@kernel
def _charge_draw(
    counts: Ints, over: Bools, cap: int, owners: Ints, degrees: Ints, limits: Ints, skip: int
) -> bool:
    bill = np.zeros_like(counts)
    for i in range(len(owners)):
        bill[owners[i], _NEIGHBOR] += slot_count(degrees[i], limits[i], skip)
    return _settle(counts, over, cap, bill)


@kernel
def _charge_gather(
    counts: Ints, over: Bools, cap: int, owners: Ints, degrees: Ints, limits: Ints, skip: int, threshold: int
) -> bool:
    bill = np.zeros_like(counts)
    for i in range(len(owners)):
        kept = degrees[i] > threshold
        read = 0 if kept else slot_count(degrees[i], limits[i], skip)
        bill[owners[i], _NEIGHBOR_MEAN] += kept
        bill[owners[i], _NEIGHBOR] += read
        bill[owners[i], _FEATURE] += 1 + read
    return _settle(counts, over, cap, bill)
