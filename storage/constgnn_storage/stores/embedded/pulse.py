"""A word in shared memory, which tells a reader without a system call that a folder is as it was."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from constgnn_storage.stores.embedded.mapped import Mapped

TRUST_SECONDS = 0.1
"""How long the pulse alone will do. A file that is edited, deleted or swapped by hand does not move it."""
_FILE = "pulse"


class Pulse:
    """It counts up, and is odd during a write. A killed writer leaves it odd until the next one."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        self._word: memoryview | None = None

    def read(self) -> int:
        """An odd number promises nothing."""
        return self._word[0] if self._word else 1

    def find(self) -> None:
        """Only writers make the file, so it may appear at any time."""
        if not self._word:
            with suppress(OSError):
                self._word = Mapped(self._path, 1).words.ravel().data

    @contextmanager
    def beating(self) -> Iterator[None]:
        """For the holder of the write lock."""
        if not self._word:
            file = Mapped(self._path, 1, create=True)
            with suppress(OSError):  # the disk is full, and so nobody else has the word either
                file.reserve(1)
            self._word = file.words.ravel().data
        word = self._word or memoryview(bytearray(8)).cast("q")
        word[0] |= 1
        try:
            yield
        finally:
            word[0] += 1
