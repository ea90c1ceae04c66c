"""The forward pass, in torch, on one device. Blocks come from the host and go back to it."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from constgnn_models.radii import gains
from constgnn_models.sage import Sage
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest

ACTIVATE: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "none": lambda tensor: tensor,
}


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

    def __init__(self, model: Sage, device: str = "cpu") -> None:
        self.model = model
        self.device = pick_device(device)
        self.widths = model.widths
        self.gains = gains(model)
        self._layers = [
            (
                self._send(np.hstack([layer.root, layer.neighbor]).T.copy()),
                self._send(layer.bias.copy()),
                ACTIVATE[layer.activation],
            )
            for layer in model.layers
        ]

    def run(self, level: int, blocks: Iterable[tuple[slice, Floats]], degrees: Ints) -> Floats:
        """Apply one layer to blocks that together cover the vertices with these degrees."""
        out = np.empty((len(degrees), self.widths[level]), np.float32)
        for rows, block in blocks:
            out[rows] = self.forward(level, block, degrees[rows])
        return out

    def forward(self, level: int, block: Floats, degrees: Ints) -> Floats:
        weight, bias, activate = self._layers[level - 1]
        rows = self._send(block)
        if self.model.aggregator == "gcn":
            own, mean = rows.chunk(2, dim=1)
            share = self._send((1 / (degrees[:, None] + 1)).astype(np.float32))
            rows, weight = torch.lerp(mean, own, share), weight.chunk(2)[1]
        return activate(torch.addmm(bias, rows, weight)).cpu().numpy()

    def messages(self, inputs: Floats) -> Floats:
        """W_L h for each row h: what a neighbour adds to the last layer's mean."""
        return torch.mm(self._send(inputs), self._layers[-1][0].chunk(2)[1]).cpu().numpy()

    def _send(self, array: Floats) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)
