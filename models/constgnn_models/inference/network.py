"""The forward pass, in torch, on one device. Blocks come from the host and go back to it."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch

from constgnn_models.bounds.approximability import ends_in_unit, obstacle
from constgnn_models.bounds.classes import Head
from constgnn_models.bounds.radii import gains
from constgnn_models.inference import kernels
from constgnn_models.inference.device import Pending, launch, pick_device
from constgnn_models.inference.ladder import before_unit
from constgnn_models.steps.layers import finish
from constgnn_models.steps.sage import ACTIVATIONS, Layer, Sage
from constgnn_storage.arrays import Floats, Ints

_FEW_PRODUCTS = 1 << 20
"""A block with fewer multiplications costs less in a plain loop on the host than a call into torch does."""
_HELPERS = 15


class _Prepared(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor
    activation: str
    normalize: str
    host_weight: Floats
    host_bias: Floats
    few_rows: int


class Network:
    """A model's layers, numbered from 1, each as one matrix product on rows [h(u) | aggregate_w h(w)]."""

    def __init__(self, model: Sage, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, its idle threads take blocks of a large batch alongside the caller."""
        self.model, self.widths, self.gains = model, model.widths, gains(model)
        self.device = pick_device(device)
        self.obstacle = obstacle(model)
        self.before_unit = Network(before_unit(model), device, pool) if ends_in_unit(model) else None
        self.head = Head(model) if model.classes else None
        self._pool = pool
        self._includes_self = model.aggregator == "gcn"
        self._layers = [self._prepare(layer) for layer in model.layers]
        self._projections = [
            self._prepare_matrix(*layer.projection, "relu") if layer.projection else None
            for layer in model.layers
        ]
        last = model.layers[-1]
        self._messages = self._prepare_matrix(last.neighbor, np.zeros_like(last.bias), "none")

    def run(self, level: int, fetch: Callable[[slice | None], Floats], degrees: Ints, step: int) -> Floats:
        """Apply one layer to the vertices with these degrees, fetching their rows `step` at a time."""
        if len(degrees) <= step:
            return self.forward(level, fetch(None), degrees)
        out = np.empty((len(degrees), self.widths[level]), np.float32)
        layer, starts = self._layers[level - 1], iter(range(0, len(degrees), step))

        def work() -> None:
            """While the device multiplies one block, the next is sampled."""
            in_flight: list[tuple[slice, Pending]] = []
            for start in starts:
                rows = slice(start, start + step)
                in_flight.append((rows, self._launch(layer, self._inputs(fetch(rows), degrees[rows]))))
                if len(in_flight) > 1:
                    rows, pending = in_flight.pop(0)
                    out[rows] = pending.result()
            for rows, pending in in_flight:
                out[rows] = pending.result()

        # The caller works too and waits only for helpers that have begun, so a busy pool delays nobody.
        helpers = (
            [self._pool.submit(work) for _ in range(min(_HELPERS, len(degrees) // step))]
            if self._pool
            else []
        )
        try:
            work()
        finally:
            begun = [helper for helper in helpers if not helper.cancel()]
        for helper in begun:
            helper.result()
        return out

    def forward(self, level: int, block: Floats, degrees: Ints) -> Floats:
        return self._apply(self._layers[level - 1], self._inputs(block, degrees))

    def messages(self, inputs: Floats) -> Floats:
        """W_L h for each row h: what a neighbour adds to the last layer's mean."""
        return self._apply(self._messages, inputs)

    def project(self, level: int, inputs: Floats) -> Floats:
        """What each neighbour offers to a pooling layer's maximum."""
        projection = self._projections[level - 1]
        return self._apply(projection, inputs) if projection else inputs

    def _inputs(self, block: Floats, degrees: Ints) -> Floats:
        return kernels.mean_with_self(block, degrees) if self._includes_self else block

    def _apply(self, layer: _Prepared, block: Floats) -> Floats:
        if len(block) <= layer.few_rows:
            activation = ACTIVATIONS.index(layer.activation)
            return kernels.small_layer(block, layer.host_weight, layer.host_bias, activation)
        return self._launch(layer, block).result()

    def _launch(self, layer: _Prepared, block: Floats) -> Pending:
        def product(rows: torch.Tensor) -> torch.Tensor:
            return finish(torch.addmm(layer.bias, rows, layer.weight), layer.activation, layer.normalize)

        return launch(product, block, self.device)

    def _prepare(self, layer: Layer) -> _Prepared:
        weight = layer.neighbor if self._includes_self else np.hstack([layer.root, layer.neighbor])
        return self._prepare_matrix(weight, layer.bias, layer.activation, layer.normalize)

    def _prepare_matrix(
        self, weight: Floats, bias: Floats, activation: str, normalize: str = "none"
    ) -> _Prepared:
        weight, bias = weight.copy(order="C"), bias.copy()
        on_device = (torch.from_numpy(array).to(self.device) for array in (weight.T.copy(), bias))
        few_rows = min(64, _FEW_PRODUCTS // weight.size) if normalize == "none" else 0
        return _Prepared(next(on_device), next(on_device), activation, normalize, weight, bias, few_rows)
