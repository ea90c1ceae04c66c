"""The sampled network for one answer, run forward where it is reached and then backward.

It holds one hidden vector for each (layer, vertex) reached. Features and edges pass in bounded blocks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from constgnn_models.bounds.approximability import AVERAGING
from constgnn_models.gradients.aggregates import Lists, Maximum, WeightedSum, mean_weights
from constgnn_models.gradients.answers import LayerGradient
from constgnn_models.gradients.queries import Queried
from constgnn_models.gradients.weights import Weights
from constgnn_models.inference import kernels
from constgnn_models.steps.sage import Sage
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads

_BLOCK_BYTES = 4 << 20
"""The same on every store, so that the counts are too."""
_KEPT_BYTES = 128 << 20
"""Of the first layer's inputs. The backward pass reads the rest again, and pays again."""
_NOTHING = np.empty(0, np.int64)


class _Block(NamedTuple):
    level: int
    rows: slice
    inputs: Callable[[], Tensor]
    hand_down: Callable[[Tensor, Tensor], None] | None
    """Takes the inputs and their gradient to the layer below."""


class Tape:
    def __init__(self, model: Sage, store: Queried, slots: tuple[int, ...], axis: Doubles | None) -> None:
        """With an `axis`, the inputs of layer L-1 are measured: see `measures`."""
        self.exact = True
        """Whether every list under the last layer has been read whole."""
        self.values = [np.empty((0, width), np.float32) for width in model.widths]
        """h_l for each l from 1, in the rows that `reach` names."""
        self.measures: Doubles = np.empty((0, 2))
        """For each row of layer L-1: its input's squared length, and its length along the axis."""
        self._model, self._store, self._slots, self._axis = model, store, slots, axis
        self._rooted = model.aggregator in ("mean", "pool")
        self._weights = {level: Weights(layer, self._rooted) for level, layer in enumerate(model.layers, 1)}
        self._known = dict.fromkeys(self._weights, _NOTHING)
        self._blocks: list[_Block] = []
        self._pulls: dict[int, Tensor] = {}
        self._room = _KEPT_BYTES // (16 * model.widths[0])

    def reach(self, level: int, vertices: Ints) -> Ints:
        """The vertices' rows in `values[level]`. Only those not reached before cost queries."""
        owners, offsets = np.zeros_like(vertices), np.zeros(len(vertices) + 1, np.int64)
        rows, known, _, new = kernels.intern(self._known[level], owners, vertices, offsets, _NOTHING)
        self._known[level] = known
        if len(new):
            degrees = self._store.degree(new)
            if self._store.keeps_means and level == 1:
                reads = Reads.whole(new, degrees)
            else:
                reads = self._store.reads(level, new, degrees, self._slots[level - 1])
                self.exact &= bool((degrees <= reads.limits).all())
            self.layer(level, reads)
        return rows

    def layer(self, level: int, reads: Reads) -> None:
        """Append h_level of the vertices in `reads`."""
        if level > 1 or self._model.aggregator not in AVERAGING:
            self.layer_over(level, reads, *self._store.draw(reads))
            return
        fetch, kept = self._store.gather(reads), self._keep(len(reads.vertices))
        self._store.gather(reads.part(slice(kept, None)))
        self._run(1, len(reads.vertices), lambda part: self._joined(fetch(part), reads.degrees[part]), kept)

    def layer_given(self, block: Floats, degrees: Ints) -> None:
        """The first layer, from rows [x(u) | mean_w x(w)] that the caller has read."""
        self._run(1, len(block), lambda part: self._joined(block[part], degrees[part]), 0)

    def layer_over(self, level: int, reads: Reads, offsets: Ints, neighbors: Ints) -> None:
        """`layer`, for lists that have been drawn."""
        count, vertices = len(reads.vertices), np.append(reads.vertices, neighbors)
        width, kept, projected = self._model.widths[level - 1], 0, self._model.layers[level - 1].projection
        if level == 1:
            fetch, kept = self._store.features(vertices), self._keep(count)
            self._store.features(np.append(reads.vertices[kept:], neighbors[offsets[kept] :]))
            self._store.features(neighbors if projected else _NOTHING)
        else:
            rows = self.reach(level - 1, vertices)

            def fetch(run: slice) -> Floats:
                return self.values[level - 1].take(rows[run], axis=0)

        lists = Lists(offsets, lambda run: _tensor(fetch(run)), block_rows(2 * width, _BLOCK_BYTES))
        aggregate = self._aggregate(level, lists, vertices, reads.degrees)

        def inputs(part: slice) -> Tensor:
            total = aggregate.forward(part, own := lists.vectors(part))
            return torch.hstack([own, total]) if self._rooted else total

        def give(run: slice, pull: Tensor) -> None:
            if level > 1:
                self._pulls[level - 1].index_add_(0, torch.from_numpy(rows[run]), pull)

        def hand_down(part: slice, given: Tensor, pull: Tensor) -> None:
            if self._rooted:
                give(part, pull[:, :width])
            aggregate.backward(part, given[:, -width:], pull[:, -width:], give)

        self._run(level, count, inputs, kept, hand_down if level > 1 or projected else None)

    def output(self, block: Floats, degrees: Ints) -> Doubles:
        """What the last layer would make of rows [h(u) | mean_w h(w)]."""
        return self._weights[len(self._weights)].apply(self._joined(block, degrees)).detach().numpy()

    def backward(self, cotangent: Doubles) -> tuple[LayerGradient, ...]:
        """A block was run after all that it reads, so in reverse its gradient is complete when it is met."""
        for level in self._weights:
            self._pulls[level] = torch.zeros(self.values[level].shape, dtype=torch.float64)
        self._pulls[len(self._weights)][0] = torch.from_numpy(cotangent)
        while self._blocks:
            level, rows, fetch, hand_down = self._blocks.pop()
            inputs = fetch().detach().requires_grad_(hand_down is not None)
            torch.autograd.backward(self._weights[level].apply(inputs), self._pulls[level][rows])
            if hand_down and inputs.grad is not None:
                hand_down(inputs.detach(), inputs.grad)
        return tuple(weights.gradient() for weights in self._weights.values())

    def _run(
        self,
        level: int,
        count: int,
        inputs: Callable[[slice], Tensor],
        kept: int,
        hand_down: Callable[[slice, Tensor, Tensor], None] | None = None,
    ) -> None:
        first, widths = len(self.values[level]), self._model.widths
        self.values[level] = values = np.vstack([self.values[level], np.empty((count, widths[level]), "f")])
        step, measures = block_rows(2 * max(widths[level - 1 : level + 1]), _BLOCK_BYTES), [self.measures]
        starts = [*range(0, kept, step), *range(kept, count, step)]
        for part in map(slice, starts, [*starts[1:], count]):
            block, rows = inputs(part), slice(first + part.start, first + part.stop)
            values[rows] = self._weights[level].apply(block).detach().numpy()
            if self._axis is not None and level == len(self._weights) - 1:
                measures.append(np.column_stack([block.square().sum(1), block.numpy() @ self._axis]))
            again = block.detach if part.stop <= kept else partial(inputs, part)
            self._blocks.append(_Block(level, rows, again, hand_down and partial(hand_down, part)))
        if len(measures) > 1:
            self.measures = np.concatenate(measures)

    def _aggregate(self, level: int, lists: Lists, vertices: Ints, degrees: Ints) -> Maximum | WeightedSum:
        if self._model.aggregator == "pool":
            return Maximum(lists, self._weights[level].project)
        if self._model.aggregator == "symmetric":
            return WeightedSum(lists, self._store.symmetric_weights(vertices, lists.offsets))
        return WeightedSum(lists, mean_weights(degrees, lists.offsets, not self._rooted))

    def _joined(self, block: Floats, degrees: Ints) -> Tensor:
        return _tensor(block if self._rooted else kernels.mean_with_self(block, degrees))

    def _keep(self, count: int) -> int:
        kept = min(count, self._room)
        self._room -= kept
        return kept


def _tensor(block: Floats) -> Tensor:
    return torch.from_numpy(block.astype(np.float64))
