"""Which untraced tensors are the same for every node, or every edge of a relation, in a graph of any size.

Their values on a probe cannot tell: `arange(n) % 1000` and `edge_index[0] < 1000` look harmless there.
"""

from collections.abc import Iterator
from typing import Any

import torch

MAKING = {
    spelt.format(name) for name in ("zeros", "ones", "full", "empty") for spelt in ("{}", "new_{}", "{}_like")
}
"""They take only a shape from any tensor that they are given."""
KEEPING = {"clone", "contiguous", "cpu", "data", "detach", "double", "float", "to", "type", "type_as", "long"}
KEEPING |= {"int"}
"""They keep the values, unless they make whole numbers of them."""
MOVING = {"flatten", "reshape", "reshape_as", "squeeze", "unsqueeze", "view", "view_as", "unflatten"}
MOVING |= {"expand", "expand_as", "broadcast_to", "repeat", "tile", "repeat_interleave", "transpose", "mT"}
MOVING |= {"permute", "movedim", "swapaxes", "flip", "roll", "cat", "concat", "concatenate", "stack"}
MOVING |= {"vstack", "column_stack", "unbind", "split", "chunk", "tensor_split", "split_with_sizes"}
MOVING |= {"select", "narrow", "t", "T", "hstack"}
INDEXING = {"getitem", "index_select", "gather", "embedding"}
_BY_NUMBER = {"eq", "ne", "lt", "le", "gt", "ge", "invert", "logical_not", "and", "or", "add", "sub", "rsub"}
_BY_NUMBER |= {"mul", "div", "remainder", "one_hot", "bool", "neg", "linear", "relu", "sigmoid", "tanh"}
SORTING = {"sort", "argsort", "index_sort"}


class Structure:
    """`tensor in structure` says that it is such a tensor, or an order or a choice of edges that is known."""

    def __init__(self) -> None:
        # The tensor is kept so that its id is not used again. A change in place raises its version.
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._orders: set[int] = set()

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._versions and self._versions[id(value)][1] == value._version

    def follow(self, name: str, given: list[torch.Tensor], result: Any, numbers: int, trusted: bool) -> None:
        """Of a call that was `given` no tensor that depends on the graph but these, and so many of `numbers`.

        A `trusted` one is PyG's, whose own tests are accounted for.
        """
        ordered = any(id(each) in self._orders for each in given[: 1 if name in INDEXING else None])
        even = name in _BY_NUMBER | KEEPING | MOVING | INDEXING and not (numbers or ordered)
        if trusted or even or (name in ("eq", "ne") and numbers == 2):
            self.add(result)

    def add_order(self, order: torch.Tensor) -> None:
        """Any order of the edges will do, since each keeps its codes. A function of the order will not."""
        self.add(order)
        self._orders.add(id(order))

    def add(self, value: Any) -> None:
        self._versions.update((id(each), (each, each._version)) for each in tensors(value))


def tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)
