"""Naming the device. Importing torch takes seconds, so it is asked only where there may be a GPU."""

import ctypes
from functools import cache
from pathlib import Path


def device_name(name: str) -> str:
    """`cpu`, `cuda` or `cuda:N`, from one of those or `auto`."""
    if name == "cpu" or (name == "auto" and not _has_gpu_driver()):
        return "cpu"
    from constgnn_models.device import pick_device

    return str(pick_device(name))


@cache
def _has_gpu_driver() -> bool:
    """NVIDIA's, or AMD's, which torch also calls `cuda`."""
    try:
        return Path("/dev/kfd").exists() or bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False
