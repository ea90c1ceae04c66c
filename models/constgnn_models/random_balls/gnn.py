"""RBS-GNN in torch: g(sum_j f(C_j)) over a draw's components C_j, where f is a GIN (Xu et al. 2019)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from constgnn_models.random_balls.model import Rbs
from constgnn_models.random_balls.sampling import Draws, components
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.formats import taking_all
from constgnn_storage.sampling.induced import group

_STEPS_AN_OCTAVE = 4
_INNER_STEPS, _DEGREE_STEPS = 8 * _STEPS_AN_OCTAVE, 14 * _STEPS_AN_OCTAVE
_BINS_AN_OCTAVE, _BINS, _BIN_HEIGHT = 16, 16 * 9, 3.0


class Sums(NamedTuple):
    """Adds rows up by lists. Unlike a scatter, it takes the same order on every run, on a GPU too."""

    offsets: Tensor
    items: Tensor
    reverse: "Sums | None" = None
    """The transposed lists, which only training needs."""

    def __call__(self, rows: Tensor) -> Tensor:
        if self.reverse is not None:
            out: Tensor = _Differentiable.apply(rows, self._replace(reverse=None), self.reverse)
            return out
        return nn.functional.embedding_bag(
            self.items, rows.detach(), self.offsets, mode="sum", include_last_offset=True
        )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, sums: Sums, reverse: Sums) -> Tensor:
        context.reverse = reverse
        return sums(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.reverse(gradient.contiguous()), None, None


class DrawTensors(NamedTuple):
    features: Tensor
    degrees: Tensor
    roots: Tensor
    root_components: Tensor
    neighbors: Sums
    members: Sums
    """From places to components."""
    parts: Sums
    """From components to draws."""
    typical: Tensor
    """One place for each pair of degrees, in the draw and in the graph, that occurs."""
    alike: Sums
    """From those to all places."""


def make_batch(draws: Draws, features: Floats, device: torch.device, training: bool = False) -> DrawTensors:
    def send(array: Ints | Floats) -> Tensor:
        return torch.from_numpy(array).to(device, non_blocking=True)

    def sums(offsets: Ints, items: Ints, rows: int) -> Sums:
        if not training:
            return Sums(send(offsets), send(items))
        back = group(items, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), rows)
        return Sums(send(offsets), send(items), Sums(send(back[0]), send(back[1])))

    places, component = len(draws.vertices), components(draws.starts, draws.neighbors)
    count, inner = int(component.max()) + 1, np.diff(draws.starts)
    pairs, pair = np.unique(draws.degrees * (inner.max() + 1) + inner, return_inverse=True)
    typical = np.empty_like(pairs)
    typical[pair] = np.arange(places)
    return DrawTensors(
        send(features),
        send(draws.degrees),
        send(draws.roots),
        send(component[draws.roots]),
        sums(draws.starts, draws.neighbors, places),
        sums(*group(component, np.arange(places), count), places),
        sums(np.append(component[draws.offsets[:-1]], count), np.arange(count), count),
        send(typical),
        sums(np.arange(places + 1), pair, len(pairs)),
    )


class RbsGnn(nn.Module):
    """A GIN layer is h(u) += MLP(h(u) + sum_w h(w)), and f(C) = MLP(log(1 + sum_u relu(U h(u)))).

    The rooted form (Appendix C) marks the root, and is g(f(C_0), sum_j f(C_j)) with the root's own h as a
    part of f(C_0). In evaluation mode no layer looks across draws, so those of a batch stay independent.
    """

    def __init__(self, model: Rbs, dropout: float = 0.0) -> None:
        """Without `model.weights` it starts untrained."""
        super().__init__()
        hidden, self.rooted = model.hidden, model.shape.rooted
        self.with_degree = model.inputs.kind != "none"
        steps = _INNER_STEPS + self.with_degree * (_DEGREE_STEPS + _BINS)
        self.embed = nn.Linear(steps + self.with_degree + self.rooted + model.inputs.width, hidden)
        # From zero, the columns of degrees that training never met stay silent.
        nn.init.zeros_(self.embed.weight[:, :steps])
        self.layers = nn.ModuleList(_mlp(hidden, hidden, hidden) for _ in range(model.layers))
        self.spread = nn.Sequential(nn.BatchNorm1d(hidden), nn.Linear(hidden, 2 * hidden), nn.ReLU(True))
        self.component = _mlp(2 * hidden, 2 * hidden, 2 * hidden)
        self.head = _mlp((6 if self.rooted else 2) * hidden, 2 * hidden, len(model.classes), dropout)
        if model.weights:
            with taking_all("the model", model.weights) as stored:
                self.load_state_dict({name: torch.tensor(stored.pop(name)) for name in self.state_dict()})

    def forward(self, batch: DrawTensors) -> Tensor:
        """Logits, one row a draw."""
        hidden = self._start(batch)
        for layer in self.layers:
            hidden = hidden + layer(hidden + batch.neighbors(hidden))
        hidden = self.spread(hidden)
        each = self.component(batch.members(hidden).log1p())
        total = batch.parts(each)
        if self.rooted:
            own = each[batch.root_components]
            total = torch.cat([hidden[batch.roots], own, total - own], dim=1)
        logits: Tensor = self.head(total)
        return logits

    def describe(self, batch: DrawTensors) -> Tensor:
        """Each place's input. Every column is bounded, whatever the graph."""
        by_degree = self._by_degree(batch.neighbors.offsets.diff(), batch.degrees)
        return torch.cat([by_degree, self._own(batch)], dim=1)

    def _start(self, batch: DrawTensors) -> Tensor:
        """`embed(describe(batch))`, with the many columns of the degrees done once for places alike."""
        inner = batch.neighbors.offsets.diff()
        by_degree = self._by_degree(inner[batch.typical], batch.degrees[batch.typical])
        weight, split = self.embed.weight, by_degree.shape[1]
        hidden = batch.alike(nn.functional.linear(by_degree, weight[:, :split], self.embed.bias))
        return hidden.addmm(self._own(batch), weight[:, split:].T) if split < weight.shape[1] else hidden

    def _by_degree(self, inner: Tensor, degrees: Tensor) -> Tensor:
        columns = [_steps(inner, _INNER_STEPS)]
        if self.with_degree:
            share = (inner / degrees.clamp(min=1)).clamp(max=1)
            columns += [_steps(degrees, _DEGREE_STEPS), _bins(degrees), share[:, None]]
        return torch.cat(columns, dim=1)

    def _own(self, batch: DrawTensors) -> Tensor:
        if not self.rooted:
            return batch.features
        mark = batch.features.new_zeros(len(batch.features), 1).index_fill_(0, batch.roots, 1)
        return torch.cat([mark, batch.features], dim=1)


def _steps(degrees: Tensor, count: int) -> Tensor:
    """log(1 + degree) as a thermometer: the first columns are 1, one is between, and the rest are 0."""
    height = _STEPS_AN_OCTAVE * torch.log2(degrees + 1.0)
    return (height[:, None] - torch.arange(count, device=degrees.device)).clamp_(0, 1)


def _bins(degrees: Tensor) -> Tensor:
    """The degree, close to one-hot: it is shared between the two nearest of many narrow bins."""
    height = _BINS_AN_OCTAVE * torch.log2(degrees + 1.0)
    gaps = (height[:, None] - torch.arange(_BINS, device=degrees.device)).abs_()
    return gaps.clamp_(max=1).sub_(1).mul_(-_BIN_HEIGHT)


def _mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(True),
        nn.Dropout(dropout),
        nn.Linear(hidden, outputs),
    )
