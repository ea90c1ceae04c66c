"""GraphSAGE as a torch module. Its parameters are in standard units, and it computes on raw features."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from constgnn_models.model.model import Model
from constgnn_models.model.stack import Chain, Stack, Stage
from constgnn_models.model.steps.activations import Identity
from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.means import Mean
from constgnn_models.training.blocks import Block
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.scaling import Scaling
from constgnn_storage.arrays import Floats

_SAFE_SIDE = 1 - 1e-5


class Trainable(nn.Module):
    """With classes, a linear head follows. Without, the last layer has no activation, so that the product of
    two embeddings can be negative.
    """

    roots: nn.ParameterList
    neighbors: nn.ParameterList
    heads: nn.ParameterList
    biases: nn.ParameterList

    def __init__(self, recipe: Recipe, classes: tuple[str, ...]) -> None:
        super().__init__()
        self._recipe, self._classes, self._activation = recipe, classes, ACTIVATIONS[recipe.activation]
        self._activations = [self._activation] * (recipe.layers - 1)
        self._activations.append(self._activation if classes else Identity())
        self.head_bias = nn.Parameter(torch.zeros(len(classes)))

    def export(self) -> Model:
        raise NotImplementedError

    def logits(self, embeddings: Tensor) -> Tensor:
        return torch.addmm(self.head_bias, embeddings, self.heads[0].T)

    def matrices(self) -> list[Tensor]:
        return [*self.roots, *self.neighbors, *self.heads]

    @torch.no_grad()
    def bound_norms(self) -> None:
        """Assumption 1 of Sato et al.: move each matrix to the nearest one within `max_norm`."""
        most, matrices = self._recipe.max_norm, self.matrices()
        if most is None:
            most, matrices = 2 / self._activation.slope, [*self.roots, *self.neighbors]
        for matrix in matrices if most < math.inf else ():
            _clip_singular_values(matrix, most * _SAFE_SIDE)

    def _head(self) -> Linear | None:
        return Linear(as_array(self.heads[0]), as_array(self.head_bias)) if self._classes else None

    def _drop(self, hidden: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is None or not self._recipe.dropout:
            return hidden
        kept = 1 - self._recipe.dropout
        return hidden * (torch.rand(hidden.shape, generator=generator, device=hidden.device) < kept) / kept

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.head_bias.device)


class SageModule(Trainable):
    centre: Tensor
    unit: Tensor
    damping: Tensor

    def __init__(
        self, recipe: Recipe, scaling: Scaling, classes: tuple[str, ...], random: np.random.Generator
    ) -> None:
        super().__init__(recipe, classes)
        self._mean = cast(Mean, AGGREGATORS[recipe.aggregator])
        for name in ("centre", "unit", "damping"):
            self.register_buffer(name, torch.tensor(getattr(scaling, name), dtype=torch.float32))
        inputs = [len(scaling.unit)] + [recipe.hidden] * (recipe.layers - 1)
        self.neighbors = nn.ParameterList(new_matrix(recipe.hidden, width, random) for width in inputs)
        rooted = [] if self._mean.includes_self else inputs
        self.roots = nn.ParameterList(new_matrix(recipe.hidden, width, random) for width in rooted)
        self.heads = nn.ParameterList([new_matrix(len(classes), recipe.hidden, random)] if classes else [])
        self.biases = nn.ParameterList(torch.zeros(size) for size in [recipe.hidden] * recipe.layers)
        self.bound_norms()

    def forward(self, block: Block, dropout: torch.Generator | None = None) -> Tensor:
        """The embeddings of the block's roots."""
        own, mean = self._tensor(block.features).chunk(2, dim=1)
        for index, (root, neighbor, bias) in enumerate(self._layers()):
            linear = Linear(neighbor if root is None else torch.hstack([root, neighbor]), bias)
            share = 1 / (1 + self._tensor(block.degrees[index]))[:, None]
            inputs = (mean.lerp(own, share),) if root is None else (own, mean)
            hidden = Chain(linear, (self._activations[index],)).forward(*inputs)
            if self._activations[index] is self._activation:
                hidden = self._drop(hidden, dropout)
            if index < len(block.hops):
                rows, neighbors, offsets = map(self._tensor, block.hops[index])
                own = hidden.index_select(0, rows)
                mean = nn.functional.embedding_bag(neighbors, hidden, offsets, include_last_offset=True)
        return hidden

    @torch.no_grad()
    def export(self) -> Model:
        layers = []
        for (root, neighbor, bias), activation in zip(self._layers(), self._activations, strict=True):
            own = torch.zeros_like(neighbor) if root is None else root
            layers.append(
                Stage.of(
                    self._recipe.aggregator,
                    as_array(own),
                    as_array(neighbor),
                    as_array(bias),
                    activation.name,
                )
            )
        return Stack(tuple(layers)).model(head=self._head(), classes=self._classes)

    def _layers(self) -> Iterator[tuple[Tensor | None, Tensor, Tensor]]:
        """The weights as they are served. Scaling is folded in here, so training sees the same function."""
        for index, (neighbor, bias) in enumerate(zip(self.neighbors, self.biases, strict=True)):
            root = self.roots[index] if self.roots else None
            if index == 0:
                if root is not None:
                    neighbor = neighbor - torch.outer(neighbor @ self.damping, self.damping)
                    root = root / self.unit
                    bias = bias - root @ self.centre
                neighbor = neighbor / self.unit
                bias = bias - neighbor @ self.centre
            yield root, neighbor, bias


def new_matrix(outputs: int, inputs: int, random: np.random.Generator) -> nn.Parameter:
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


def as_array(tensor: Tensor) -> Floats:
    return np.array(tensor.detach().cpu().numpy())
