"""Which nodes an export covers, and in what batches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import no_progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.snapshot import ranges


class Shard(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InvalidRequest(f"--shard takes I/N with I from 1 to N, such as 1/4 to 4/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Selection:
    """Row i is `named[i]`, or without names the graph's vertex i. A shard is one stretch of the rows."""

    graph: Graph
    named: Sequence[str] | None
    shard: Shard

    @property
    def total(self) -> int:
        """The rows of all shards together."""
        return self.graph.info.nodes if self.named is None else len(self.named)

    @property
    def rows(self) -> range:
        number, shards = self.shard
        return range((number - 1) * self.total // shards, number * self.total // shards)

    def batches(self, size: int) -> list[range]:
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    def ids(self, batch: range) -> list[str]:
        if self.named is None:
            return self.graph.ids(np.arange(batch.start, batch.stop))
        return list(self.named[batch.start : batch.stop])


def nodes_of_types(graph: Graph, types: Sequence[str]) -> list[str] | None:
    """None stands for all nodes."""
    if len(types) == len(graph.info.types):
        return None
    prefixes, blocks = tuple(f"{name}:" for name in types), ranges(graph.info.nodes, "", no_progress)
    return [node for block in blocks for node in graph.ids(block) if node.startswith(prefixes)]
