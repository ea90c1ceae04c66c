"""What a module's own Python code learns of its input's values and size, which no trace of torch shows.

Each test of such a thing is a decision, which one more run can take the other way.
"""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from constgnn_models.importers.probes import FEWEST
from constgnn_models.importers.structure import tensors
from constgnn_models.importers.watched import Shape, Watched, watched_in

_TESTS = {"bool", "is_nonzero", "equal", "allclose", "contains", "is_same_size"}
_COUNTS = {"numel", "nelement", "nnz", "nbytes"}
_COPIES = {"int", "float", "complex", "index", "tolist", "numpy", "array", "dlpack"}
_READING = {"size", "shape", "len", "item", *_TESTS, *_COUNTS, *_COPIES}
_FROM_THE_FIRST = {"to", "type_as"}
_LIBRARIES = ("torch.", "torch_geometric.", "constgnn_models.", "contextlib")
_TRACER = "constgnn_models.importers.tracing"
_PASSING = ("torch.overrides", "torch._tensor", "torch.utils._device", __name__, Watched.__module__, _TRACER)
_KNOWN_UTILITIES = {
    "add_self_loops",
    "add_remaining_self_loops",
    "coalesce",
    "degree",
    "dropout_edge",
    "remove_self_loops",
    "scatter",
    "softmax",
    "spmm",
    "trim_to_layer",
    "dropout_node",
    "sort_edge_index",
}
"""Those of PyG whose own tests are accounted for. Any other, such as `is_undirected`, is watched."""


class Decision(NamedTuple):
    what: str
    code: CodeType


class Loss(NamedTuple):
    what: str
    call: tuple[FrameType, int] | None
    """Where it was taken for an index, as torch does with an argument just to learn its type."""


class Reads:
    def __init__(self, flipped: int | None) -> None:
        """The decision numbered `flipped` gets the wrong answer."""
        self.decisions, self._flipped = list[Decision](), flipped
        self.lost: list[Loss] = []
        self.lengths: list[dict[str, Any]] = []
        """The globals of code that called `len`, which can return only a plain number."""
        # The tensor is kept so that its id is not used again.
        self._derived: dict[int, torch.Tensor] = {}

    def __contains__(self, value: Any) -> bool:
        """Whether it is a tensor that depends on the graph."""
        return id(value) in self._derived

    def add(self, value: Any) -> None:
        self._derived.update((id(each), each) for each in tensors(value))

    def size(self, count: int, what: str) -> Watched:
        return Watched(count, f"the size of the graph ({what})", self, is_size=True)

    def decide(self, what: str, outcome: bool) -> bool:
        if frame := _user():
            self.decisions.append(Decision(f"{what} {_place(frame)}", frame.f_code))
            return outcome != (len(self.decisions) - 1 == self._flipped)
        return outcome

    def lose(self, what: str, as_index: bool = False) -> None:
        if frame := _user():
            self.lost.append(Loss(f"{what} {_place(frame)}", (frame, frame.f_lasti) if as_index else None))

    def follow(self, name: str, args: Any, kwargs: Any, result: Any) -> Any:
        """Take note of a call of a torch function. Returns what its caller is to get."""
        if self.lost and watched_in((args, kwargs)) is not None and (caller := _reader()):
            self.lost[:] = (each for each in self.lost if each.call != (caller, caller.f_lasti))
        given = args[:1] if name in _FROM_THE_FIRST else (args[name.startswith("new_") :], kwargs)
        if watched_in(given) is None and not any(each in self for each in tensors(given)):
            return result
        self.add(args[0] if name == "setitem" else result)
        if isinstance(result, torch.Tensor) or name not in _READING or not (frame := _user()):
            return result
        values = f"the values of its input (`{name}`)"
        if isinstance(result, bool):
            return self.decide(values, result)
        if name in ("size", "shape"):
            shape, dimension = self._shape(args[0], name), (*args[1:], *kwargs.values(), None)[0]
            return shape if dimension is None else shape[dimension]
        if name == "len":
            if type(length := self._shape(args[0], name)[0]) is Watched:
                self.lengths.append(frame.f_globals)
                self.lose(length.what)
        elif name in _COUNTS:
            return Watched(result, f"the size of the graph (`{name}`)", self)
        elif name == "item":
            return Watched(result, values, self)
        else:
            self.lose(values)
        return result

    def _shape(self, tensor: torch.Tensor, name: str) -> Shape:
        """The first long side counts nodes or edges. If there is none, any may count what a mask has kept."""
        long = [at for at, size in enumerate(tensor.shape) if size >= FEWEST]
        counts = long[:1] if long and tensor.layout == torch.strided else range(tensor.dim())
        what = f"the size of the graph (`{name}`)"
        return Shape(
            Watched(size, what, self, is_size=bool(long)) if at in counts else size
            for at, size in enumerate(tensor.shape)
        )


@contextmanager
def watching_len(namespaces: list[dict[str, Any]]) -> Iterator[None]:
    """In these, `len` of a tensor goes by way of `size`. Other threads get the same numbers as before."""
    shadowed = []
    for names in namespaces:
        if "len" not in names:
            names["len"] = _length
            shadowed.append(names)
    try:
        yield
    finally:
        for names in shadowed:
            names.pop("len", None)


def called_by(utility: str) -> bool:
    """Whether the torch function that is being called was called by that function of PyG's."""
    return any(frame.f_code.co_name == utility for frame in _libraries())


def is_trusted() -> bool:
    """Whether the torch function that is being called was called by PyG's known code, or by ours."""
    return _user() is None


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """The last of these places, or of those that are running, in code other than torch's, PyG's and ours."""
    for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else [*frames][::-1]:
        if _module(frame).startswith("constgnn_models.") and frame.f_code.co_name == "run":
            break
        if not _module(frame).startswith(_LIBRARIES) and not _is_generated(frame):
            return f", at line {line} of {Path(frame.f_code.co_filename).name}"
    return ""


def _is_generated(frame: FrameType) -> bool:
    """PyG writes a `propagate` for each layer, in a module that it names after the layer's."""
    return _module(frame).endswith(("_propagate", "_edge_updater"))


def _length(value: Any) -> Any:
    return value.size(0) if isinstance(value, torch.Tensor) and value.dim() else len(value)


def _user() -> FrameType | None:
    """The frame that is reading, unless it is ours, torch's, or in a part of PyG that is known."""
    frame = _reader()
    if frame is None or _module(frame).startswith(("constgnn_models.", "torch.")) or _is_generated(frame):
        return None
    for each in _libraries():
        if (
            _module(each).startswith("torch_geometric.nn")
            or _is_generated(each)
            or each.f_code.co_name in _KNOWN_UTILITIES
        ):
            return None
    return frame


def _reader() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (_module(frame) in _PASSING or frame.f_code.co_name == "__torch_function__"):
        frame = frame.f_back
    return frame


def _libraries() -> Iterator[FrameType]:
    """From the reader outwards, for as long as the frames are PyG's."""
    frame = _reader()
    while frame and (_module(frame).startswith("torch_geometric.") or _is_generated(frame)):
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _place(frame: FrameType) -> str:
    return f"in {frame.f_code.co_qualname}, line {frame.f_lineno}"
