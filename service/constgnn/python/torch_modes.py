"""Torch's settings belong to the program that calls `Local`, and some of them would break the bounds."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from constgnn_storage.forks import PerProcess, was_forked


class _ProcessWide:
    """Set when the first of any overlapping calls begins, and put back when the last one ends."""

    def __init__(self) -> None:
        self._lock, self._calls, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                backends: Any = torch.backends
                for matmul in (backends.cuda.matmul, backends.mkldnn.matmul):
                    self._undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
                with suppress(RuntimeError):  # it has no value once the backends were set one by one
                    precision = torch.get_float32_matmul_precision()
                    self._undo.callback(torch.set_float32_matmul_precision, precision)
                self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_float32_matmul_precision("highest")
                torch.set_default_dtype(torch.float32)
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._undo.close()


_PROCESS_WIDE = PerProcess(_ProcessWide)


@contextmanager
def _one_thread() -> Iterator[None]:
    """After a fork, OpenMP would wait for ever for the threads that it had in the parent."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Torch as a fresh process has it: no bound counts the rounding of TF32, bfloat16 or autocast."""
    with (
        _PROCESS_WIDE.value,
        _one_thread() if was_forked() else nullcontext(),
        torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext(),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext(),
        torch.inference_mode(False),
        torch.enable_grad(),
        nullcontext() if torch.empty(0).is_cpu else torch.device("cpu"),  # it slows every call of torch
    ):
        yield
