"""Graphs with a model trained on them in PyG, indexed, and then changed: what the index is measured on."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from constgnn import Local
from constgnn_models.synthetic import hub_graph
from constgnn_storage.arrays import Doubles, Floats, Ints
from workload import WIDTHS, WORK, read_set

GENERATED = "generated"
BATCH = 1000
_MOST_HELD_BACK = 10**6
"""Ten million more, on ten million nodes, bring on a compaction that does not fit in 23 GB."""


def seconds(action: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def read_graph(name: str, data: Path | None) -> tuple[Ints, Floats, Ints]:
    """Distinct edges of shape (edges, 2) in random order, the features, and the labels."""
    if name == GENERATED:
        edges, features = generate(10**6, WIDTHS[0])
        return edges, features, labels_for(edges, features)
    assert data, "name the folder of real graphs with --data"
    edges, sparse, labels = read_set(data, name)
    return np.random.default_rng(0).permutation(edges.T.astype(np.int64)), sparse.toarray(), labels


def generate(nodes: int, width: int) -> tuple[Ints, Floats]:
    graph = hub_graph(nodes, 10 * nodes, width)
    keys = np.minimum(graph.sources, graph.targets).astype(np.int64) << 32
    keys |= np.maximum(graph.sources, graph.targets)
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    np.random.default_rng(0).shuffle(keys)
    return np.column_stack(np.divmod(keys, 1 << 32)), graph.features


def labels_for(edges: Ints, features: Floats) -> Ints:
    """One of eight. It depends on a node's own features and, as much, on its neighbours'."""
    random, (nodes, width) = np.random.default_rng(0), features.shape
    matrix = scipy.sparse.coo_array((np.ones(len(edges), np.float32), edges.T), (nodes, nodes)).tocsr()
    own, others = (features @ random.standard_normal((width, 8), np.float32) for _ in range(2))
    means = (matrix + matrix.T) @ others / np.maximum((matrix + matrix.T).sum(axis=1), 1)[:, None]
    return (own / own.std() + means / means.std()).argmax(axis=1)


@dataclass
class Case:
    """One home. Its graph `default` gets the index, and `plain` is the same graph without one."""

    name: str
    layers: int
    edges: Ints
    features: Floats
    graphs: tuple[str, ...] = ("plain", "default")
    arrived: int = 0
    """How many of the edges are in the graph."""
    removed: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def weights(self) -> Path:
        return WORK / "trained" / f"{self.name}-{self.layers}.pt"

    @property
    def home(self) -> Path:
        return self.weights.with_suffix("")

    def load(self, store: str | None = None) -> Local:
        """A tenth of the edges is held back."""
        shutil.rmtree(self.home, ignore_errors=True)
        gnn = Local(self.home, store=store, device="cpu")
        self.arrived = max(len(self.edges) * 9 // 10, len(self.edges) - _MOST_HELD_BACK)
        for graph in self.graphs:
            gnn.load(self.edges[: self.arrived], self.features, graph=graph, seed=1)
        gnn.import_state_dict(self.weights, source="pyg", aggregator="mean", activation="relu")
        return gnn

    def arrive(self, gnn: Local, batches: int, size: int) -> dict[str, Doubles]:
        """The next edges go to one graph and then to the other. Returns each batch's seconds."""
        parts = [part for at in range(batches) if len(part := self.edges[self.arrived + at * size :][:size])]
        self.arrived += sum(map(len, parts))
        return {
            graph: np.array([seconds(gnn.change, graph, add_edges=part) for part in parts])
            for graph in self.graphs
        }

    def arrive_all(self, gnn: Local) -> None:
        self.arrive(gnn, (len(self.edges) - self.arrived) // (100 * BATCH) + 1, 100 * BATCH)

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
