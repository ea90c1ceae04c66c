"""A graph's locks, which hold across processes."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_SECONDS = 0.002
_FOREVER = -1.0


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._queue = folder, threading.Lock()
        self._write, self._wanted = FileLock(folder / "write.lock"), folder / "write.wanted"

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
        """This process's writers queue first, so that only one of them polls the file."""
        with suppress(Timeout), ExitStack() as attempt:
            if self._queue.acquire(timeout=seconds):
                attempt.callback(self._queue.release)
                attempt.enter_context(self._take_turn(seconds))
                stack.push(attempt.pop_all())
                return True
        return False

    def _take_turn(self, seconds: float) -> AbstractContextManager[object]:
        """A process that waits leaves a file that says so. The next to come gives it the time to go first."""
        if self._no_longer_wanted():
            time.sleep(2 * _POLL_SECONDS)
        with suppress(Timeout):
            return self._write.acquire(0)
        try:
            return self._write.acquire(seconds, _POLL_SECONDS, cancel_check=self._want)
        finally:
            self._no_longer_wanted()

    def _want(self) -> bool:
        with suppress(OSError):  # it only makes turns fair
            self._wanted.touch()
        return False

    def _no_longer_wanted(self) -> bool:
        with suppress(OSError):
            self._wanted.unlink()
            return True
        return False
