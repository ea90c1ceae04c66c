"""Which versions are being read, so that the writer keeps their rows.

A pin is a shared lock on an empty file, which is named for its first and last version. So it ends with its
handle or its process, and a forked child shares it.
"""

import fcntl
import os
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Ints

_TRIES = 10


class Pin:
    """It does nothing where the folder is missing or read-only. Reads may then fail, but are never wrong."""

    def __init__(self, folder: Path, first: int, last: int) -> None:
        with suppress(OSError):
            for _ in range(_TRIES):
                file = os.open(f"{folder}/{first}-{last}", os.O_RDONLY | os.O_CREAT, 0o666)
                close = weakref.finalize(self, os.close, file)
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    if os.fstat(file).st_nlink:  # or else the writer has just deleted it
                        return
                close()


def pinned(folder: Path, newest: int) -> Ints:
    """Rows of a first and a last version, oldest first. The writer calls it, and it deletes unused files."""
    pins = [(newest, newest)]
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):  # noqa: PTH208 (pathlib is slower)
            first, _, last = name.partition("-")
            if first.isdecimal() and last.isdecimal() and (pin := (int(first), int(last))) not in pins:
                pins += [pin] * _is_held(f"{folder}/{name}")
    return np.array(sorted(pins), np.int64)


def _is_held(path: str) -> bool:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(path)  # noqa: PTH108
        finally:
            os.close(file)
    except (BlockingIOError, PermissionError):
        return True
    return False
