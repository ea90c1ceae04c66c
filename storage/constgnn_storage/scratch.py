"""Folders for large temporary files. Those of a killed process hold users' data, so the next deletes them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from constgnn_storage.errors import Unavailable

_PREFIX, _LOCK = ".scratch-", ".lock"


@contextmanager
def scratch_in(home: Path) -> Iterator[Path]:
    sweep_scratch(home)
    process = os.getpid()

    def delete() -> None:
        if os.getpid() == process:  # a forked child leaves it to its parent
            shutil.rmtree(folder, ignore_errors=True)

    with ExitStack() as stack:
        try:
            home.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
            stack.callback(delete)
            stack.enter_context(FileLock(folder / _LOCK))
        except OSError as error:
            raise Unavailable(f"cannot write in {home}: {error.strerror}") from error
        yield folder


def sweep_scratch(home: Path) -> None:
    """An empty folder stays, since its owner may be about to lock it."""
    for folder in home.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is locked, gone, or another user's
            if any(path.name != _LOCK for path in folder.iterdir()):
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)
