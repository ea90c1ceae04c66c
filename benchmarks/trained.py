"""Graphs with a model trained on them in PyG, indexed, and then changed: what the index is measured on."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from constgnn import Local
from constgnn_storage.arrays import Floats, Ints
from workload import WORK

_BATCH = 100_000
_MOST_HELD_BACK = 10**6
"""Ten million more, on ten million nodes, bring on a compaction that does not fit in 23 GB."""


def seconds(action: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


@dataclass
class Case:
    """One home. Its graph `default` gets the index, and `plain` is the same graph without one."""

    weights: Path
    """Of a GraphSAGE."""
    edges: Ints
    features: Floats
    graphs: tuple[str, ...] = ("plain", "default")
    arrived: int = 0
    """How many of the edges are in the graph."""
    removed: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def home(self) -> Path:
        return WORK / "changed"

    def load(self, outputs: Callable[[Ints], Floats] | None = None) -> Local:
        """A tenth of the edges is held back. PyG's `outputs` on the others verify the model."""
        shutil.rmtree(self.home, ignore_errors=True)
        gnn = Local(self.home, device="cpu")
        self.arrived = max(len(self.edges) * 9 // 10, len(self.edges) - _MOST_HELD_BACK)
        for graph in self.graphs:
            gnn.load(self.edges[: self.arrived], self.features, graph=graph, seed=1)
        expected = outputs(self.edges[: self.arrived]) if outputs else None
        gnn.import_state_dict(
            self.weights, source="pyg", aggregator="mean", activation="relu", expected=expected
        )
        return gnn

    def arrive_all(self, gnn: Local) -> None:
        for start in range(self.arrived, len(self.edges), _BATCH):
            for graph in self.graphs:
                gnn.change(graph, add_edges=self.edges[start : start + _BATCH])
        self.arrived = len(self.edges)

    def churn(self, gnn: Local) -> None:
        """Remove 1% of the edges and 0.1% of the nodes, and give 0.1% of the nodes another's features."""
        random, nodes, kept = np.random.default_rng(1), len(self.features), len(self.edges) * 99 // 100
        self.removed, rewritten, donors = np.split(random.choice(nodes, nodes // 1000 * 3, replace=False), 3)
        self.features = self.features.copy()
        self.features[rewritten] = self.features[donors]
        for graph in self.graphs:
            gnn.change(graph, remove_edges=self.edges[kept:])
            gnn.change(graph, upsert_nodes=dict(zip(rewritten, self.features[rewritten], strict=True)))
            gnn.change(graph, remove_nodes=self.removed)
        self.edges = self.edges[:kept][~np.isin(self.edges[:kept], self.removed).any(axis=1)]

    @property
    def nodes(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.features)), self.removed)
