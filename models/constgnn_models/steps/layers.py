"""What follows a layer's matrix product, in torch."""

from collections.abc import Callable

import torch
from torch.nn import functional

_ACTIVATE: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "none": lambda rows: rows,
}


def finish(rows: torch.Tensor, activation: str, normalize: str = "none") -> torch.Tensor:
    """Activate and normalise fresh products, which it may overwrite. Zero normalises to zero, as in PyG."""
    if normalize == "before":
        rows = functional.normalize(rows, dim=-1)
    rows = _ACTIVATE[activation](rows)
    return functional.normalize(rows, dim=-1) if normalize == "after" else rows
