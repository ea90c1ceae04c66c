"""GraphSAGE in torch: h'(u) = activation(root h(u) + bias + sum over relations of neighbor mean_w h(w)).

Each layer has a root and a bias for each type, and a neighbour matrix for each relation. The parameters are
in standard units.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.model import Model
from constgnn_models.model.steps.activations import Identity
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.sources import One, stored
from constgnn_models.training.blocks import Block, Hop, Task
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.scaling import Scaling
from constgnn_storage.arrays import Floats

_SAFE_SIDE = 1 - 1e-5
_ROOT = -1
"""It stands for the node's own term, where others have the number of a relation."""


class SageModule(nn.Module):
    """With classes, a linear head follows. Without, the last layer has no activation, so that the product of
    two embeddings can be negative.
    """

    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        scalings: Mapping[str, Scaling],
        classes: tuple[str, ...],
        random: np.random.Generator,
    ) -> None:
        """A type without features has no scaling, and starts from the number 1."""
        super().__init__()
        self._recipe, self._task, self._scalings, self._classes = recipe, task, scalings, classes
        self._mean, self._activation = AGGREGATORS[recipe.aggregator], ACTIVATIONS[recipe.activation]
        self._activations = [self._activation] * (recipe.layers - 1)
        self._activations.append(self._activation if classes else Identity())
        means = [(each.source, number, each.target) for number, each in enumerate(task.relations)]
        roots = [] if self._mean.includes_self else [(name, _ROOT, name) for name in task.types]
        self._terms = [*product(range(recipe.layers), means), *product(range(recipe.layers), roots)]
        """For each of the `weights`: its layer, and what it takes from which type to which."""
        self.weights = nn.ParameterList(
            _new_matrix(recipe.hidden, recipe.hidden if layer else task.types[source].features or 1, random)
            for layer, (source, _, _) in self._terms
        )
        self.biases = nn.ParameterList(torch.zeros(recipe.layers, recipe.hidden) for _ in task.types)
        self.heads = nn.ParameterList([_new_matrix(len(classes), recipe.hidden, random)] if classes else [])
        self.head_bias = nn.Parameter(torch.zeros(len(classes)))
        self.bound_norms()

    def forward(self, block: Block, dropout: torch.Generator | None = None) -> Tensor:
        """The embeddings of the block's roots."""
        hidden = {name: self._tensor(self._inputs(name, rows)) for name, rows in block.features.items()}
        means = {number: self._tensor(rows) for number, rows in block.means.items()}
        for layer, (hop, activation) in enumerate(zip(block.hops, self._activations, strict=True)):
            if hop.own:
                hidden, means = self._aggregate(hidden, hop)
            for name, own in hidden.items():
                total, matrices = self._served(layer, name)
                for number, matrix in matrices.items():
                    rows = own if number == _ROOT else means[number]
                    if self._mean.includes_self:
                        rows = rows.lerp(own, 1 / (1 + self._tensor(hop.degrees[number]))[:, None])
                    total = total.addmm(rows, matrix.T)
                total = activation.forward(total)
                hidden[name] = self._drop(total, dropout) if activation is self._activation else total
        return torch.cat([*hidden.values()]).index_select(0, self._tensor(block.order))

    def logits(self, embeddings: Tensor) -> Tensor:
        return torch.addmm(self.head_bias, embeddings, self.heads[0].T)

    def matrices(self) -> list[Tensor]:
        return [*self.weights, *self.heads]

    @torch.no_grad()
    def bound_norms(self) -> None:
        """Assumption 1 of Sato et al.: move each matrix to the nearest one within `max_norm`."""
        most, matrices = self._recipe.max_norm, self.matrices()
        if most is None:
            most, matrices = 2 / self._activation.slope, [*self.weights]
        for matrix in matrices if most < math.inf else ():
            _clip_singular_values(matrix, most * _SAFE_SIDE)

    @torch.no_grad()
    def export(self) -> Model:
        types, typed = self._task.types, "" not in self._task.types
        builder = Builder(width := 0 if typed else types[""].features)

        @cache
        def hidden(layers: int, name: str) -> Form:
            if not layers:
                if not (scaling := self._scalings.get(name)):
                    return builder.through(One(stored(name)))
                features = builder.features(name, types[name].features)
                return features if self._task.raw else features.scaled(1, -scaling.centre)
            bias, matrices = self._served(layer := layers - 1, name)
            total = Form(_array(bias).astype(float))
            for number, matrix in matrices.items():
                if number == _ROOT:
                    total += hidden(layer, name).times(_array(matrix))
                else:
                    relation = self._task.relations[number]
                    sent = hidden(layer, relation.source).times(_array(matrix))
                    total += sent.aggregated(type(self._mean), Edges(relation.key))
            return builder.through(self._activations[layer], total)

        outputs = tuple(builder.value(hidden(self._recipe.layers, name)) for name in self._task.outputs)
        head = Linear(_array(self.heads[0]), _array(self.head_bias)) if self._classes else None
        return Model(width, tuple(builder.steps), head, self._classes, outputs=outputs if typed else ())

    def _inputs(self, name: str, rows: Floats) -> Floats:
        if not (scaling := self._scalings.get(name)):
            return np.ones((len(rows), 1), np.float32)
        return rows if self._task.raw else (rows - scaling.centre).astype(np.float32)

    def _aggregate(self, below: dict[str, Tensor], hop: Hop) -> tuple[dict[str, Tensor], dict[int, Tensor]]:
        """The vectors of a layer's own nodes by type, and their neighbours' means by relation."""
        means = {}
        for number, drawn in hop.drawn.items():
            rows, offsets = self._tensor(drawn.neighbors), self._tensor(drawn.offsets)
            shares = self._tensor(drawn.shares)
            sources = below[self._task.relations[number].source]
            means[number] = nn.functional.embedding_bag(
                rows, sources, offsets, mode="sum", per_sample_weights=shares, include_last_offset=True
            )
        return {name: below[name].index_select(0, self._tensor(own)) for name, own in hop.own.items()}, means

    def _served(self, layer: int, name: str) -> tuple[Tensor, dict[int, Tensor]]:
        """A type's bias and matrices. Scaling is folded in here, so that training sees what is saved."""
        bias, matrices = self.biases[list(self._task.types).index(name)][layer], {}
        for place, (at, (source, number, target)) in enumerate(self._terms):
            if (at, target) != (layer, name):
                continue
            matrix = self.weights[place]
            if not layer and (scaling := self._scalings.get(source)):
                centre, unit, damping = (self._tensor(part.astype(np.float32)) for part in scaling[:3])
                if self._task.raw and number != _ROOT and not self._mean.includes_self:
                    matrix = matrix - torch.outer(matrix @ damping, damping)
                matrix = matrix / unit
                bias = bias - matrix @ centre if self._task.raw else bias
            matrices[number] = matrix
        return bias, matrices

    def _drop(self, hidden: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is None or not self._recipe.dropout:
            return hidden
        kept = 1 - self._recipe.dropout
        return hidden * (torch.rand(hidden.shape, generator=generator, device=hidden.device) < kept) / kept

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.head_bias.device)


def _new_matrix(outputs: int, inputs: int, random: np.random.Generator) -> nn.Parameter:
    """Uniform within 1 / sqrt(inputs), as torch starts them, but without its global generator."""
    values = random.uniform(-1, 1, (outputs, inputs)) / math.sqrt(inputs)
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _clip_singular_values(matrix: Tensor, most: float) -> None:
    """Through the Gram matrix of the shorter side, which costs far less than an SVD of a wide matrix."""
    wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    precise = wide.double()
    squares, vectors = torch.linalg.eigh(precise @ precise.T)
    factors = most / squares.clamp(min=0).sqrt().clamp(min=most)
    wide.copy_((vectors * factors) @ vectors.T @ precise)


def _array(tensor: Tensor) -> Floats:
    return np.array(tensor.detach().cpu().numpy())
