"""Functions that only move numbers. Applied to the codes of its arguments, each gives those of its result."""

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from constgnn_models.importers.gathers import gathered
from constgnn_models.importers.structure import tensors
from constgnn_models.importers.symbols import NUMBERS, ROWS, Cells, Symbols, Unfit
from constgnn_models.importers.watched import Watched

_CUT = "it takes a fixed number of rows, which a larger graph would exceed. Return a row for every node"


class Picking(NamedTuple):
    """A call that picks along one dimension of its `data` by one tensor of whole numbers."""

    data: torch.Tensor
    index: torch.Tensor  # type: ignore[assignment]
    dim: int
    parts: tuple[Any, ...] | None
    """What to subscript `data` with, if the index were in place of None. None for `gather`."""

    @staticmethod
    def of(name: str, args: Any, kwargs: Any) -> "Picking | None":
        given = (
            dict(
                zip(["input", *(["weight"] if name == "embedding" else ["dim", "index"])], args, strict=False)
            )
            | kwargs
        )
        if name == "getitem":
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            places = [at for at, part in enumerate(parts) if isinstance(part, torch.Tensor) and part.dim()]
            if len(places) != 1 or any(part is None for part in parts):
                return None
            at = places[0]
            dim = args[0].dim() - len(parts) + at if any(part is ... for part in parts[:at]) else at
            return Picking(args[0], parts[at], dim, (*parts[:at], None, *parts[at + 1 :]))
        data, index, dim = (
            (given["weight"], given["input"], 0)
            if name == "embedding"
            else (given["input"], given["index"], given["dim"] % given["input"].dim())
        )
        return Picking(data, index, dim, None if name == "gather" else (*[slice(None)] * dim, None))

    def pick(self, data: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        if self.parts is None:
            return data.gather(self.dim, index)
        return data[tuple(index if part is None else part for part in self.parts)]

    def codes(self, symbols: Symbols, result: torch.Tensor) -> Any:
        """Where the index numbers nodes."""
        numbers, picked = symbols.shadow(self.index), self.pick(symbols.shadow(self.data), self.index)
        symbols.cells(self.data)  # it raises any refusal
        if self.parts is not None:
            shape = [*self.data.shape[: self.dim], numbers.numel(), *self.data.shape[self.dim + 1 :]]
            carrier = numbers.reshape(-1, *[1] * (len(shape) - self.dim - 1)).expand(shape)
            numbers = self.pick(carrier, torch.arange(numbers.numel()).view(numbers.shape))
        codes = gathered(symbols, numbers.numpy(), Cells(picked.numpy(), result.double().numpy()))
        return numbers.numpy() if symbols.has_role(self.data, NUMBERS) else codes


def move(symbols: Symbols, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> None:
    """The data is the first argument, and for `setitem` and `copy` also the last."""
    if name in ("setitem", "copy"):
        symbols.adopt(args[0], shadow := symbols.shadow(args[0]))
        func(shadow, *args[1:-1], symbols.shadow(args[-1]) if isinstance(args[-1], torch.Tensor) else -1)
        return
    first = {
        key: tree_map_only(torch.Tensor, symbols.shadow, each)
        for key, each in kwargs.items()
        if key in ("input", "tensors")
    }
    moved = func(*tree_map_only(torch.Tensor, symbols.shadow, args[:1]), *args[1:], **kwargs | first)
    for tensor, shadow in zip(tensors(result), tensors(moved), strict=True):
        symbols.adopt(tensor, shadow)


def check_cut(symbols: Symbols, name: str, args: Any) -> None:
    """`x[:1000]` takes all rows of a probe. `args` still hold their watched numbers."""
    if name not in ("getitem", "setitem", "split") or args[0] not in symbols or len(args) < 2:
        return
    parts, rows = args[1] if isinstance(args[1], tuple) else (args[1],), symbols.shadow(args[0]) % ROWS
    if name == "split":
        parts = (*[slice(None)] * (args[2:] or [0])[0], slice(args[1])) if isinstance(args[1], int) else ()
    parts = tuple(part for part in parts if part is not None)
    for at, part in enumerate(parts):
        dim = rows.dim() - len(parts) + at if any(each is ... for each in parts[:at]) else at
        bounds = (part.start, part.stop) if isinstance(part, slice) else ()
        beyond = any(type(each) is not Watched and each and abs(each) > rows.shape[dim] for each in bounds)
        if beyond and rows.diff(dim=dim).any():
            raise Unfit(_CUT)
