"""The weights in a checkpoint, whatever lies beside them. Nothing that the file names is imported or run."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch

_DEPTH = 4
_REBUILDERS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): torch._utils._rebuild_parameter,
}


class Unread(dict[Any, Any]):
    """It stands in for any other class or function, and for what that makes. It keeps only a dict's items."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *placed: object, **named: object) -> None:
        pass

    def __call__(self, *placed: object) -> "Unread":
        return Unread()

    def extend(self, items: object) -> None:
        pass

    append = add = extend


class _Unpickler(pickle._Unpickler):
    """The one written in Python, since only there can an instruction be taken away."""

    def find_class(self, module: str, name: str) -> Any:
        return _REBUILDERS.get((module, name), Unread)

    def _drop_state(self) -> None:
        """Setting it could change the functions that are allowed."""
        self.stack.pop()  # type: ignore[attr-defined]

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _drop_state}  # type: ignore[assignment]


_PICKLE = SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def load(content: bytes) -> Any:
    """torch's own careful reader goes first. It refuses TorchScript, which holds code, with another error."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return torch.load(io.BytesIO(content), map_location="cpu", pickle_module=_PICKLE, weights_only=False)


def state_dicts(saved: Any) -> dict[str, Mapping[str, torch.Tensor]]:
    """By where they lie. Scores and an optimiser's state are tensors too, but have no key for a weight."""
    found = dict(_tensor_maps(saved, "", _DEPTH))
    return {
        at: part for at, part in found.items() if any(str(key).endswith("weight") for key in part)
    } or found


def _tensor_maps(saved: Any, place: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(saved, Mapping) and saved and all(map(torch.is_tensor, saved.values())):
        yield place, saved
    for key, part in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
        if depth and isinstance(part, Mapping):
            yield from _tensor_maps(part, f"{place}[{key!r}]", depth - 1)
