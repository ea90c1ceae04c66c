"""Which nodes an export covers, and in what batches."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from constgnn_models.answers.estimator import Estimator
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.graph.data import no_progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.snapshot import ranges
from constgnn_storage.stores.store import Store


class Shard(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InvalidRequest(f"--shard takes I/N with I from 1 to N, such as 1/4 to 4/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def stretch(self, total: int) -> range:
        return range((self.number - 1) * total // self.of, self.number * total // self.of)


@dataclass(frozen=True)
class Selection:
    """Row i is `named[i]`, or without names the graph's vertex i. A shard is one stretch of the rows."""

    graph: Graph
    named: Sequence[str] | None
    shard: Shard
    every: bool
    """Whether the names came from the graph, and not from the user."""
    stretch: range | None = None
    """The shard's rows, where they are not an even share."""

    @property
    def total(self) -> int:
        """The rows of all shards together."""
        return self.graph.info.nodes if self.named is None else len(self.named)

    @property
    def rows(self) -> range:
        return self.shard.stretch(self.total) if self.stretch is None else self.stretch

    def batches(self, size: int) -> list[range]:
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    def ids(self, batch: range) -> list[str]:
        if self.named is None:
            return self.graph.ids(np.arange(batch.start, batch.stop))
        return list(self.named[batch.start : batch.stop])


def chosen_types(estimator: Estimator, wanted: Sequence[str]) -> list[str]:
    """Those wanted, or else those that the model embeds. Empty where that is every node."""
    info, network = estimator.graph.info, estimator.network
    known, embedded = (
        [each.name for each in info.types],
        network.embedded,
    )
    for name in wanted:
        if name not in known:
            there = f"its types are {', '.join(known)}" if known else "it has no types"
            raise InvalidRequest(f"graph {info.name!r} has no type {name[:80]!r}: {there}")
        if name not in embedded:
            raise InvalidRequest(f"the model has no output for type {name!r}, only for {', '.join(embedded)}")
    chosen = sorted(set(wanted or embedded))
    return chosen if len(chosen) < len(known) else []


def embedded_nodes(store: Store, graph: Graph, types: Sequence[str]) -> list[str]:
    """The ids of these `chosen_types`, in order. If a removal gets in the way, they are a later version's."""
    prefixes = tuple(f"{name}:" for name in types) or ""

    def read(handle: Graph) -> list[str]:
        blocks = ranges(handle.info.nodes, "", no_progress)
        return [node for block in blocks for node in handle.ids(block) if node.startswith(prefixes)]

    with suppress(Interrupted):
        nodes = read(graph)
        if graph.consistent():
            return nodes
    return store.read_whole(graph.info.name, read)
