"""The sampled network for one answer, run forward where it is reached and then backward.

It holds one hidden vector for each (layer, vertex) reached. Features and edges pass in bounded blocks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from constgnn_models.gradients import aggregates
from constgnn_models.gradients.aggregates import Lists
from constgnn_models.gradients.answers import LayerGradient
from constgnn_models.gradients.queries import Queried
from constgnn_models.model.stack import Stack, Stage
from constgnn_models.sampler import kernels
from constgnn_models.sampler.approximability import averages
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import InvalidRequest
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
    def __init__(self, model: Stack, store: Queried, slots: tuple[int, ...], axis: Doubles | None) -> None:
        """With an `axis`, the inputs of layer L-1 are measured: see `measures`."""
        self.exact = True
        """Whether every list under the last layer has been read whole."""
        self.values = [np.empty((0, width), np.float32) for width in model.widths]
        """h_l for each l from 1, in the rows that `reach` names."""
        self.measures: Doubles = np.empty((0, 2))
        """For each row of layer L-1: its input's squared length, and its length along the axis."""
        self._model, self._store, self._slots, self._axis = model, store, slots, axis
        self._stages = {level: _trainable(stage) for level, stage in enumerate(model.stages, 1)}
        self._known = dict.fromkeys(self._stages, _NOTHING)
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
        if level > 1 or not averages(self._model):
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
        (aggregation, _, message, _), width, kept = self._stages[level], self._model.widths[level - 1], 0
        if level == 1:
            fetch, kept = self._store.features(vertices), self._keep(count)
            self._store.features(np.append(reads.vertices[kept:], neighbors[offsets[kept] :]))
            self._store.features(neighbors if message else _NOTHING)
        else:
            rows = self.reach(level - 1, vertices)

            def fetch(run: slice) -> Floats:
                return self.values[level - 1].take(rows[run], axis=0)

        lists = Lists(vertices, reads.degrees, offsets, block_rows(2 * width, _BLOCK_BYTES))
        weights = aggregates.coefficients(aggregation, lists, self._store)
        column, send = torch.from_numpy(weights)[:, None], message.forward if message else torch.clone

        def sent(run: slice) -> Doubles:
            return send(_tensor(fetch(run))).detach().numpy()

        def inputs(part: slice) -> Tensor:
            total = aggregates.forward(
                aggregation, lists, weights, part, own := fetch(part), sent if message else fetch
            )
            return _tensor(total if aggregation.includes_self else np.hstack([own, total]))

        def give(run: slice, pull: Tensor) -> None:
            if level > 1:
                self._pulls[level - 1].index_add_(0, torch.from_numpy(rows[run]), pull)

        def hand_down(part: slice, given: Tensor, pull: Tensor) -> None:
            give(part, column[part] * pull if aggregation.includes_self else pull[:, :width])
            total, pull = given[:, -width:], pull[:, -width:]
            for run, readers in lists.edges(part):
                messages = send(vectors := _tensor(fetch(run)).requires_grad_())
                share = aggregates.backward(
                    aggregation, column[run], torch.from_numpy(readers), messages.detach(), total, pull
                )
                torch.autograd.backward(messages, share)
                assert vectors.grad is not None
                give(run, vectors.grad)

        self._run(level, count, inputs, kept, hand_down if level > 1 or message else None)

    def output(self, block: Floats, degrees: Ints) -> Doubles:
        """What the last layer would make of rows [h(u) | mean_w h(w)]."""
        return self._stages[len(self._stages)].update.forward(self._joined(block, degrees)).detach().numpy()

    def backward(self, cotangent: Doubles) -> tuple[LayerGradient, ...]:
        """A block was run after all that it reads, so in reverse its gradient is complete when it is met."""
        for level in self._stages:
            self._pulls[level] = torch.zeros(self.values[level].shape, dtype=torch.float64)
        self._pulls[len(self._stages)][0] = torch.from_numpy(cotangent)
        while self._blocks:
            level, rows, fetch, hand_down = self._blocks.pop()
            inputs = fetch().detach().requires_grad_(hand_down is not None)
            torch.autograd.backward(self._stages[level].update.forward(inputs), self._pulls[level][rows])
            if hand_down and inputs.grad is not None:
                hand_down(inputs.detach(), inputs.grad)
        return tuple(map(_gradient, self._stages.values()))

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
            values[rows] = self._stages[level].update.forward(block).detach().numpy()
            if self._axis is not None and level == len(self._stages) - 1:
                measures.append(np.column_stack([block.square().sum(1), block.numpy() @ self._axis]))
            again = block.detach if part.stop <= kept else partial(inputs, part)
            self._blocks.append(_Block(level, rows, again, hand_down and partial(hand_down, part)))
        if len(measures) > 1:
            self.measures = np.concatenate(measures)

    def _joined(self, block: Floats, degrees: Ints) -> Tensor:
        includes_self = self._stages[1].aggregation.includes_self
        return _tensor(kernels.with_self(block, degrees) if includes_self else block)

    def _keep(self, count: int) -> int:
        kept = min(count, self._room)
        self._room -= kept
        return kept


def _tensor(block: Floats | Doubles) -> Tensor:
    return torch.from_numpy(block.astype(np.float64))


def _trainable(stage: Stage) -> Stage:
    """With float64 tensors for weights, in which autograd adds up the gradient."""
    leaf = partial(torch.tensor, dtype=torch.float64, requires_grad=True)
    return Stage(
        stage.aggregation, stage.update.converted(leaf), stage.message and stage.message.converted(leaf)
    )


def _gradient(stage: Stage) -> LayerGradient:
    def of(weight: Tensor) -> Floats:
        values = (torch.zeros_like(weight) if weight.grad is None else weight.grad).float().numpy()
        if not np.isfinite(values).all():
            raise InvalidRequest("the gradient is too large for float32: scale the cotangent down")
        return values

    update, projection = (
        stage.update.linear.converted(of),
        stage.message and stage.message.linear.converted(of),
    )
    root, neighbor = stage.split(update.weight)
    return LayerGradient(root.copy(), neighbor.copy(), update.bias, projection)
