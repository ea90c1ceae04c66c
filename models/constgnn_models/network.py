"""The forward pass, in torch, on one device. Blocks come from the host and go back to it."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch

from constgnn_models import kernels
from constgnn_models.radii import gains
from constgnn_models.sage import ACTIVATIONS, Layer, Sage
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest

_FEW_PRODUCTS = 1 << 20
"""On the CPU, a block with fewer multiplications costs less in a plain loop than a call into torch does."""
_ACTIVATE: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = (
    torch.relu_,
    torch.sigmoid_,
    torch.tanh_,
    lambda tensor: tensor,
)


class _Prepared(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor
    activation: int
    """A place in `ACTIVATIONS`."""
    host_weight: Floats
    host_bias: Floats
    few_rows: int


def pick_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise InvalidRequest(f"device {name!r} is not one of auto, cpu, cuda, cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InvalidRequest(f"device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(kind, int(index)) if index else torch.device(kind)


class Network:
    """A model's layers, numbered from 1, each as one matrix product on rows [h(u) | mean_w h(w)]."""

    def __init__(self, model: Sage, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, the blocks of a large batch are fetched and multiplied on its threads."""
        self.model, self.widths, self.gains = model, model.widths, gains(model)
        self.device = pick_device(device)
        self._map = pool.map if pool else map
        self._includes_self = model.aggregator == "gcn"
        self._layers = [self._prepare(layer) for layer in model.layers]
        self._last_neighbor = self._send(model.layers[-1].neighbor.T.copy())

    def run(self, level: int, fetch: Callable[[slice | None], Floats], degrees: Ints, step: int) -> Floats:
        """Apply one layer to the vertices with these degrees, fetching their rows `step` at a time."""
        if len(degrees) <= step:
            return self.forward(level, fetch(None), degrees)
        out = np.empty((len(degrees), self.widths[level]), np.float32)

        def fill(start: int) -> None:
            rows = slice(start, start + step)
            out[rows] = self.forward(level, fetch(rows), degrees[rows])

        list(self._map(fill, range(0, len(degrees), step)))
        return out

    def forward(self, level: int, block: Floats, degrees: Ints) -> Floats:
        layer = self._layers[level - 1]
        if self._includes_self:
            block = kernels.mean_with_self(block, degrees)
        if len(block) <= layer.few_rows:
            return kernels.small_layer(block, layer.host_weight, layer.host_bias, layer.activation)
        product = torch.addmm(layer.bias, self._send(block), layer.weight)
        return _ACTIVATE[layer.activation](product).cpu().numpy()

    def _prepare(self, layer: Layer) -> _Prepared:
        weight = layer.neighbor.copy() if self._includes_self else np.hstack([layer.root, layer.neighbor])
        weight, bias = np.ascontiguousarray(weight), layer.bias.copy()
        few_rows = min(64, _FEW_PRODUCTS // weight.size) if self.device.type == "cpu" else 0
        activation = ACTIVATIONS.index(layer.activation)
        return _Prepared(self._send(weight.T.copy()), self._send(bias), activation, weight, bias, few_rows)

    def messages(self, inputs: Floats) -> Floats:
        """W_L h for each row h: what a neighbour adds to the last layer's mean."""
        return torch.mm(self._send(inputs), self._last_neighbor).cpu().numpy()

    def _send(self, array: Floats) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)
