"""GraphSAGE with types: h'(u) = activation(root h(u) + bias + sum over relations of neighbor mean_w h(w)).

Each layer has a root and a bias for each type, and a neighbour matrix for each relation.
"""

from collections.abc import Mapping
from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.model import Model
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.means import Mean
from constgnn_models.model.steps.sources import Features, One, stored
from constgnn_models.training.module import Trainable, as_array, new_matrix
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.scaling import Scaling
from constgnn_models.training.typed_blocks import Task, TypedBlock
from constgnn_storage.arrays import Floats


class TypedModule(Trainable):
    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        scalings: Mapping[str, Scaling],
        classes: tuple[str, ...],
        random: np.random.Generator,
    ) -> None:
        """A type without features has no scaling, and starts from the number 1."""
        super().__init__(recipe, classes)
        self._task, self._scalings, layers = task, scalings, range(recipe.layers)

        def matrix(layer: int, reads: str) -> nn.Parameter:
            return new_matrix(
                recipe.hidden, recipe.hidden if layer else task.types[reads].features or 1, random
            )

        self._of_type = {key: at for at, key in enumerate(product(layers, task.types))}
        self.roots = nn.ParameterList(matrix(*key) for key in self._of_type)
        self.biases = nn.ParameterList(torch.zeros(recipe.hidden) for _ in self._of_type)
        self.neighbors = nn.ParameterList(
            matrix(layer, each.source) for layer in layers for each in task.relations
        )
        self.heads = nn.ParameterList([new_matrix(len(classes), recipe.hidden, random)] if classes else [])
        self.bound_norms()

    def forward(self, block: TypedBlock, dropout: torch.Generator | None = None) -> Tensor:
        below = {name: self._tensor(self._standard(name, rows)) for name, rows in block.features.items()}
        for layer, (hop, activation) in enumerate(zip(block.hops, self._activations, strict=True)):
            sums = {}
            for name, own in hop.own.items():
                at = self._of_type[layer, name]
                sums[name] = self.biases[at].addmm(below[name][self._tensor(own)], self.roots[at].T)
            for number, drawn in hop.drawn.items():
                source, _, target = self._task.relations[number].key
                rows, offsets, shares = (self._tensor(np.asarray(part)) for part in drawn)
                mean = nn.functional.embedding_bag(
                    rows,
                    below[source],
                    offsets,
                    mode="sum",
                    per_sample_weights=shares,
                    include_last_offset=True,
                )
                sums[target] = sums[target].addmm(mean, self._neighbor(layer, number).T)
            drop = dropout if activation is self._activation else None
            below = {name: self._drop(activation.forward(total), drop) for name, total in sums.items()}
        return torch.cat([*below.values()])[self._tensor(block.order)]

    def export(self) -> Model:
        types, typed = self._task.types, "" not in self._task.types
        builder = Builder(width := 0 if typed else types[""].features)

        @cache
        def inputs(layer: int, name: str) -> Form:
            """What a layer is given, or past the last the embedding."""
            if not layer:
                if not (scaling := self._scalings.get(name)):
                    return builder.through(One(stored(name)))
                raw = builder.through(Features.of(name, types[name].features)) if typed else Form.of(0, width)
                return raw.scaled(1 / scaling.unit, -scaling.centre / scaling.unit)
            at = self._of_type[layer := layer - 1, name]
            total = inputs(layer, name).times(
                as_array(self.roots[at]), as_array(self.biases[at]).astype(float)
            )
            for number, relation in enumerate(self._task.relations):
                if relation.target == name:
                    sent = inputs(layer, relation.source).times(as_array(self._neighbor(layer, number)))
                    total += sent.aggregated(Mean, Edges(relation.key))
            return builder.through(self._activations[layer], total)

        outputs = tuple(builder.value(inputs(self._recipe.layers, name)) for name in self._task.outputs)
        return Model(
            width, tuple(builder.steps), self._head(), self._classes, outputs=outputs if typed else ()
        )

    def _neighbor(self, layer: int, relation: int) -> Tensor:
        matrix: Tensor = self.neighbors[layer * len(self._task.relations) + relation]
        return matrix

    def _standard(self, name: str, rows: Floats) -> Floats:
        if scaling := self._scalings.get(name):
            return ((rows - scaling.centre) / scaling.unit).astype(np.float32)
        return np.ones((len(rows), 1), np.float32)
