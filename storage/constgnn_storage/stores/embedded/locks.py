"""A graph's locks, which hold across processes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_SECONDS = 0.002
_FOREVER = -1.0
_PLACE_SECONDS = 0.5
"""The longest wait to become next in line. The place only makes turns fair, so a writer can do without."""


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._queue = folder, threading.Lock()
        self._next, self._write = FileLock(folder / "next.lock"), FileLock(folder / "write.lock")

    def making(self, wait: bool) -> FileLock:
        """It admits one maker or deleter of generations, who writes only for the moment of the switch."""
        return FileLock(self._folder / "generation.lock", timeout=_FOREVER if wait else 0)

    @contextmanager
    def writing(self, seconds: float) -> Iterator[None]:
        """It admits one writer to the log. Another writer can time it out, but a compaction cannot."""
        with ExitStack() as stack:
            if not self._enter(stack, seconds):
                with FileLock(self._folder / "switch.lock"):
                    pass
                if not self._enter(stack, min(seconds, 1)):
                    raise Timeout(str(self._folder / "write.lock"))
            yield

    @contextmanager
    def switching(self) -> Iterator[None]:
        """`writing`, for a compaction. It has done too much to give up, and deleting a log can take long."""
        with ExitStack() as stack:
            self._enter(stack, _FOREVER)
            with FileLock(self._folder / "switch.lock"):
                yield

    def _enter(self, stack: ExitStack, seconds: float) -> bool:
        """This process's writers queue first, so that only one of them polls the file.

        Whoever polls it holds `next.lock`. So a process that has just written cannot take the next turn too.
        """
        with suppress(Timeout), ExitStack() as attempt:
            if self._queue.acquire(timeout=seconds):
                attempt.callback(self._queue.release)
                with ExitStack() as place:
                    with suppress(Timeout):
                        place.enter_context(self._next.acquire(_PLACE_SECONDS, _POLL_SECONDS))
                    attempt.enter_context(self._write.acquire(seconds, _POLL_SECONDS))
                stack.push(attempt.pop_all())
                return True
        return False
