"""Choosing a device, and moving blocks to it and back without waiting."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from constgnn_models.model.model import Model
from constgnn_models.model.stack import Chain
from constgnn_models.model.steps.linear import Linear
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest, Unavailable

_FEW_PRODUCTS = 1 << 20
"""A block with fewer multiplications costs less on the host than a call into torch does."""


def pick_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. Also turns off TF32, whose rounding no bound counts."""
    torch.set_float32_matmul_precision("highest")
    if name == "auto":
        name = _automatic()
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise InvalidRequest(f"device {name!r} is not one of auto, cpu, cuda, cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InvalidRequest(f"device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs")
    if kind == "cuda" and (fault := _fault(name)):
        raise InvalidRequest(f"{fault}: install a torch that was built for it, or use --device cpu")
    return torch.device(kind, int(index)) if index else torch.device(kind)


@cache
def _automatic() -> str:
    if not torch.cuda.is_available():
        return "cpu"
    if fault := _fault("cuda"):
        logging.getLogger("constgnn").warning("warning: %s, so the CPU is used", fault)
    return "cpu" if fault else "cuda"


@cache
def _fault(name: str) -> str | None:
    """torch lists a GPU that it has no kernels for, and fails only at the first one."""
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).relu().sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"this torch cannot compute on device {name!r} ({str(error).partition(chr(10))[0]})"
    return None


class Pending(NamedTuple):
    """Rows on their way back to the host."""

    rows: torch.Tensor
    arrived: torch.Event | None = None

    def result(self) -> Floats:
        if self.arrived is not None:
            self.arrived.synchronize()
        return self.rows.numpy()


def launch(function: Callable[[torch.Tensor], torch.Tensor], block: Floats, device: torch.device) -> Pending:
    """Start a row-by-row function on the device. A block that does not fit there is split until it does."""
    rows, remote = torch.from_numpy(block), device.type != "cpu"
    try:
        rows = (rows.pin_memory() if remote else rows).to(device, non_blocking=True)
        rows = function(rows).to("cpu", non_blocking=True)
        return Pending(rows, torch.cuda.current_stream(device).record_event() if remote else None)
    except torch.OutOfMemoryError as error:
        if len(block) <= 1:
            raise Unavailable(f"device {device} has no memory left, even for one row") from error
    del rows
    halves = [launch(function, half, device).result() for half in np.array_split(block, 2)]
    return Pending(torch.from_numpy(np.concatenate(halves)))


def launcher(chain: Chain, name: str) -> Callable[[Floats], Pending]:
    """`launch` for one of the sampler's layers. Stored by columns, a matrix is multiplied faster."""
    device = pick_device(name)
    moved = chain.converted(lambda array: torch.from_numpy(array.copy(order="F")).to(device))
    return lambda block: launch(moved.forward, block, device)


@dataclass(frozen=True, eq=False)
class _PlacedLinear(Linear):
    device: torch.device

    def on_host(self, values: NDArray[Any]) -> Any:
        if len(values) * self.weight.size < _FEW_PRODUCTS:
            return super().on_host(values)
        return launch(
            self._tensors[values.itemsize].forward, np.array(values, order="C"), self.device
        ).result()

    @cached_property
    def _tensors(self) -> dict[int, Linear]:
        """By the bytes of a number."""
        return {
            kind.itemsize: Linear(*(torch.tensor(each, dtype=kind, device=self.device) for each in self[:]))
            for kind in (torch.float32, torch.float64)
        }


def placed(model: Model, name: str) -> Model:
    """The same model, with its matrix products on the device. The aggregates stay beside the store."""
    device = pick_device(name)
    steps = (
        each._replace(step=_PlacedLinear(each.step.weight, each.step.bias, device))
        if isinstance(each.step, Linear)
        else each
        for each in model.steps
    )
    return replace(model, steps=tuple(steps))
