"""A small graph with every kind of node, shaped like the user's."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from constgnn_models.importers.calls import Space
from constgnn_models.model.steps.aggregation import Edges
from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.types import NodeType, Relation, RelationKey

_ISOLATED, _ONLY_SENDS, _ONLY_LOOP, _HUB = 0, 1, 2, -1
FEWEST = _PAIRS = 41
"""A probe has no fewer nodes of a type, edges of a relation, or pairs."""
_UNTYPED = Edges().relation


class Probe:
    """No two of its types have as many nodes, or relations the same edges, so a tensor tells which it is."""

    def __init__(
        self,
        widths: Mapping[str, int],
        relations: tuple[RelationKey, ...],
        nodes: int = 64,
        *,
        positive: bool = False,
        both_ways: bool = False,
        edge_widths: Mapping[RelationKey, int] = MappingProxyType({}),
    ) -> None:
        """`widths` are those of each type's features. A graph without types has one, named "".

        `positive` features suit a logarithm or a lookup. Edges go `both_ways` for a module that flips them.
        """
        self.positive, self.both_ways, self.edge_widths = positive, both_ways, edge_widths
        draw = partial(np.random.default_rng(1).uniform, 0.05, 1.95) if positive else None
        random = np.random.default_rng(0)
        self.widths, self.relations, self.typed = widths, relations, "" not in widths
        self.counts = {name: nodes + at for at, name in enumerate(widths)}
        self.features = {
            name: torch.tensor((draw or random.normal)(size=(self.counts[name], width)), dtype=torch.float32)
            for name, width in widths.items()
        }
        self.edges = {
            key: torch.tensor(_edges(self.counts[key[0]], self.counts[key[2]], random, both_ways))
            for key in relations or [_UNTYPED] * (not self.typed)
        }
        self.weights = {
            key: torch.tensor(random.uniform(0.2, 2, edges.shape[1]), dtype=torch.float32)
            for key, edges in self.edges.items()
        }
        for key, (sources, targets) in self.edges.items() if both_ways else ():
            self.weights[key] = 0.2 + (sources * targets * 7 % 19 + (sources + targets) % 5) / 13
        self.pairs = torch.tensor(random.integers(nodes, size=(2, _PAIRS)))
        """Those that a link decoder scores."""
        sizes = {key: self.size(key) for key in self.edges} | {None: _PAIRS}
        self.attributes: dict[RelationKey | None, torch.Tensor] = {}
        """The features of each relation's edges, where it has any, and of the pairs."""
        for space, count in sizes.items():
            if width := edge_widths.get(space, 0) if space else max(edge_widths.values(), default=0):
                rows = torch.tensor((draw or random.normal)(size=(count, width)), dtype=torch.float32)
                pairs = np.unique(np.sort(self.ends(space), axis=0), axis=1, return_inverse=True)[1].ravel()
                self.attributes[space] = rows[pairs] if both_ways and space else rows

    def but(self, **changes: Any) -> "Probe":
        own: dict[str, Any] = {
            name: getattr(self, name) for name in ("relations", "positive", "both_ways", "edge_widths")
        }
        return Probe(self.widths, **own | changes)

    def size(self, space: Space) -> int:
        return len(self.ends(space)[0])

    def ends(self, space: Space) -> Ints:
        """The source and the target of each edge or pair. A node is both ends of itself."""
        if isinstance(space, str):
            return np.tile(np.arange(self.counts[space]), (2, 1))
        return (self.edges[space] if space else self.pairs).numpy()

    @cached_property
    def matrices(self) -> dict[RelationKey, torch.Tensor]:
        """Each relation's `adj_t`, as `ToSparseTensor` makes it."""
        return {key: self._matrix(key, torch.ones_like(weights)) for key, weights in self.weights.items()}

    @cached_property
    def weighted_matrices(self) -> dict[RelationKey, torch.Tensor]:
        return {key: self._matrix(key, weights) for key, weights in self.weights.items()}

    def _matrix(self, key: RelationKey, values: torch.Tensor) -> torch.Tensor:
        dense = torch.zeros(self.counts[key[2]], self.counts[key[0]])
        dense[self.edges[key][1], self.edges[key][0]] = values
        with warnings.catch_warnings(action="ignore"):  # torch calls this layout a beta
            return dense.to_sparse_csr()

    def ids(self, node_type: str) -> list[str]:
        return [full_id(node_type, str(at)) for at in range(self.counts[node_type])]

    def graph(self, weighted: bool = True) -> GraphData:
        """Each relation has its reverse, for a module that flips it."""
        count = len(self.relations)
        relations = [Relation(*key, count + at) for at, key in enumerate(self.relations)]
        relations += [Relation(t, f"reverse {at}", s, at) for at, (s, _, t) in enumerate(self.relations)]
        firsts = dict(zip(self.counts, np.cumsum([0, *self.counts.values()]), strict=False))
        ends = [
            edges.numpy() + np.array([[firsts[s]], [firsts[t]]]) for (s, _, t), edges in self.edges.items()
        ]
        sources, targets = np.hstack([np.empty((2, 0), int), *ends]).astype(np.int32)
        width, sizes = max(self.widths.values()), [each.shape[1] for each in ends]
        held = {key: self.attributes.get(key, torch.empty(self.size(key), 0)).numpy() for key in self.edges}
        shapes = {key: (rows.shape[1], False) for key, rows in held.items()}
        events = [EventRows.of(len(rows), rows) for rows in held.values()] if self.attributes else None
        data = GraphData(
            pa.array([node for name in self.counts for node in self.ids(name)], pa.large_string()),
            sources,
            targets,
            np.vstack([np.pad(x.numpy(), ((0, 0), (0, width - x.shape[1]))) for x in self.features.values()]),
            directed=not self.both_ways,
            weights=torch.cat([torch.empty(0), *self.weights.values()]).numpy() if weighted else None,
            types=tuple(NodeType(*each) for each in self.widths.items()) if self.typed else (),
            relations=tuple(relations),
            edge_relations=np.arange(len(ends), dtype=np.int32).repeat(sizes) if self.typed else None,
            counted=bool(events),
            events=replace(EventRows.joined(events), shapes=shapes) if events else None,
        )
        return data.with_edges(np.flatnonzero(sources <= targets)) if events and self.both_ways else data


def full_id(node_type: str, own: str) -> str:
    return f"{node_type}:{own}" if node_type else own


def same(first: Any, second: torch.Tensor) -> bool:
    if not isinstance(first, torch.Tensor) or first.shape != second.shape:
        return False
    return bool((first.to_dense() == second.to_dense()).all())


def _edges(sources: int, targets: int, random: np.random.Generator, both_ways: bool) -> Ints:
    """Mostly one way, degrees from 0 up, and self-loops on some nodes. The last node has edges."""
    linked = random.random((sources, targets)) < np.linspace(0, 0.4, targets) ** 2
    linked[:, _HUB] = True
    linked[looped := np.arange(4, min(sources, targets), 5), looped] = True
    linked[[_ISOLATED, _ONLY_LOOP]] = linked[:, [_ISOLATED, _ONLY_SENDS, _ONLY_LOOP]] = False
    linked[_ONLY_LOOP, _ONLY_LOOP] = True
    return np.array(np.nonzero(linked | linked.T if both_ways else linked))
