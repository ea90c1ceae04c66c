"""What is learnt: the labels of nodes, or which nodes are neighbours."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from constgnn_models.training.blocks import Sampler
from constgnn_models.training.labels import hold_out, majority_score, number_classes
from constgnn_models.training.module import SageModule
from constgnn_models.training.recipe import Recipe
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.errors import UnknownNode
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.streams import substreams

MOST_HELD_OUT = 2000
_HELD_EDGES, _NEGATIVES, _TRIES = 512, 64, 4


class Examples(NamedTuple):
    roots: Ints
    """The vertices whose embeddings the loss needs."""
    targets: Ints
    """One for each example. There may be none."""


class Objective(Protocol):
    classes: tuple[str, ...]
    baseline: float | None
    """The validation score of a model that has learnt nothing."""
    parts: int
    """Validation comes in this many pieces, none larger than a step."""

    def batch(self, graph: Graph, sampler: Sampler, random: np.random.Generator) -> Examples: ...

    def held_out(self, graph: Graph, sampler: Sampler, part: int) -> Examples: ...

    def judge(self, module: SageModule, embeddings: Tensor, targets: Ints) -> tuple[Tensor, Tensor]:
        """The mean loss and the mean score."""
        ...


class Labels:
    """Cross-entropy, scored by accuracy. Nodes are kept by id, since a write may renumber the vertices."""

    def __init__(
        self, graph: Graph, labels: Mapping[str, str], recipe: Recipe, random: np.random.Generator
    ) -> None:
        self.nodes = sorted(labels)
        if len(unknown := np.flatnonzero(graph.find(self.nodes) < 0)):
            more = f": {len(unknown):,} of the {len(labels):,} labelled nodes are unknown"
            raise UnknownNode.of(graph.info.name, self.nodes[unknown[0]], more)
        self.classes, self._targets = number_classes([labels[node] for node in self.nodes])
        share = min(recipe.validation, MOST_HELD_OUT / len(labels))
        self.fit, self.held = hold_out(np.arange(len(labels)), self._targets, share, random)
        self.baseline = majority_score(self._targets, self.fit, self.held) if len(self.held) else None
        self.parts, self._size = -(-len(self.held) // recipe.batch), recipe.batch

    def batch(self, graph: Graph, sampler: Sampler, random: np.random.Generator) -> Examples:
        return self._examples(graph, self.fit[random.integers(len(self.fit), size=self._size)])

    def held_out(self, graph: Graph, sampler: Sampler, part: int) -> Examples:
        return self._examples(graph, self.held[part :: self.parts])

    def judge(self, module: SageModule, embeddings: Tensor, targets: Ints) -> tuple[Tensor, Tensor]:
        logits, wanted = module.logits(embeddings), torch.from_numpy(targets).to(embeddings.device)
        return cross_entropy(logits, wanted), (logits.argmax(dim=1) == wanted).float().mean()

    def _examples(self, graph: Graph, which: Ints) -> Examples:
        vertices = graph.find([self.nodes[index] for index in which.tolist()])
        return Examples(vertices[vertices >= 0], self._targets[which][vertices >= 0])


class Links:
    """Hamilton et al., equation 1: -log sigmoid(z(u) . z(v)) - E log sigmoid(-z(u) . z(n)).

    u is a uniform vertex with neighbours, v one of them, and n a uniform vertex. The score is how often v
    beats n, which is the area under the ROC curve. A hash says which edges are held out, so no list does.
    """

    classes: tuple[str, ...] = ()
    baseline: float | None = 0.5

    def __init__(self, recipe: Recipe, random: np.random.Generator) -> None:
        self._size, self._share, self._salt = recipe.batch, recipe.validation, int(random.integers(2**62))
        self.parts = -(-_HELD_EDGES // recipe.batch) if recipe.validation else 0

    def batch(self, graph: Graph, sampler: Sampler, random: np.random.Generator) -> Examples:
        return self._examples(graph, sampler, held=False)

    def held_out(self, graph: Graph, sampler: Sampler, part: int) -> Examples:
        return self._examples(graph, sampler, held=True)

    def judge(self, module: SageModule, embeddings: Tensor, targets: Ints) -> tuple[Tensor, Tensor]:
        anchors, neighbors, negatives = embeddings.tensor_split([len(targets), 2 * len(targets)])
        near, far = (anchors * neighbors).sum(dim=1, keepdim=True), anchors @ negatives.T
        return softplus(-near).mean() + softplus(far).mean(), ((near - far).sign().mean() + 1) / 2

    def _examples(self, graph: Graph, sampler: Sampler, held: bool) -> Examples:
        share = max(self._share if held else 1 - self._share, 0.01)
        anchors, neighbors = sampler.edges(round(_TRIES * self._size / share))
        chosen = np.flatnonzero(self._is_held(graph, anchors, neighbors) == held)[: self._size]
        roots = np.concatenate([anchors[chosen], neighbors[chosen], sampler.negatives(_NEGATIVES, neighbors)])
        return Examples(roots, neighbors[chosen])

    def _is_held(self, graph: Graph, anchors: Ints, neighbors: Ints) -> Bools:
        """The same for both directions of an edge."""
        edges = graph.id_hashes(anchors) + graph.id_hashes(neighbors)
        return substreams(edges, np.arange(len(edges)), self._salt) < self._share * 2.0**64
