"""Batches side by side. Threads are enough, since the kernels and torch let go of the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

from constgnn_models.answers import Limits

_Result = TypeVar("_Result")
_AHEAD = 4
"""Batches in flight for each thread: enough to work on past a slow one, and few enough to bound memory."""


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_order(
    work: Callable[[range, Limits], _Result], batches: Iterable[range], threads: int
) -> Generator[_Result, None, None]:
    """Close the generator to stop: batches under way give up at their next checkpoint."""
    stopped, waiting = threading.Event(), deque[Future[_Result]]()

    def checkpoint() -> None:
        if stopped.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(threads, "constgnn-export")
    try:
        for batch in batches:
            waiting.append(pool.submit(work, batch, Limits(checkpoint=checkpoint)))
            if len(waiting) == _AHEAD * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
