"""Which tensors hold edges, weights, pairs, node numbers or one constant, however large the graph is.

Their values on a probe cannot tell: `edge_weight.abs()` and `arange(n) % 1000` change nothing there.
"""

from collections.abc import Iterator
from typing import Any

import torch

from constgnn_models.importers import functions

FRESH = {"zeros_like", "ones_like", "new_zeros", "new_ones", "new_full", "full_like"}
"""They take only a shape from their argument."""
_MAKING = FRESH | {"arange", "zeros", "ones", "full"}
_MOVING = functions.KEEP_VALUES | {"long", "unsqueeze", "expand", "repeat", "unbind", "cat", "stack", "t"}
"""They do the same whatever the values are, so the probe shows all that they do."""
_SORTING = {"sort", "argsort", "index_sort"}


class Structure:
    """`tensor in structure` says that it is such a tensor, or such tensors moved about."""

    def __init__(self) -> None:
        # The tensor is kept so that its id is not used again. A change in place raises its version.
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._versions and self._versions[id(value)][1] == value._version

    def follow(self, name: str, arguments: Any, result: Any) -> None:
        """Take note of a call of a torch function."""
        moves = name in _MOVING or (name == "getitem" and self._is_fixed(arguments[1]))
        if name in _MAKING or (moves and arguments and all(each in self for each in tensors(arguments[0]))):
            self.add(result)
        elif name in _SORTING:
            self.add([*tensors(result)][-1])  # the order, and not the values

    def add(self, value: Any) -> None:
        self._versions.update((id(each), (each, each._version)) for each in tensors(value))

    def _is_fixed(self, index: Any) -> bool:
        """As in `[0]`, `[:, None]` and `[:, order]`. But `[:1000]` would cut only a larger graph."""
        return all(
            part in self
            if isinstance(part, torch.Tensor)
            else isinstance(part, int) or repr(part) in map(repr, (None, ..., slice(None)))
            for part in (index if isinstance(index, tuple) else (index,))
        )


def tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)
