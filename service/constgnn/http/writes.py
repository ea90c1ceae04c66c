"""Writes wait for locks and disks on other threads, so that they hold up neither answers nor probes."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from constgnn_storage.errors import Overloaded

_MOST_WRITES = 64
_SWITCH_SECONDS = 1e-4
"""While a write is under way, an answer waits this long for the GIL. Python's default is 5 ms."""
_Result = TypeVar("_Result")


class Writes:
    """Those of one event loop."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_WRITES, "constgnn-write")
        self._count, self._usual_switch = 0, sys.getswitchinterval()
        self._finished: deque[asyncio.Future[None]] = deque()
        self._replying = False

    async def run(self, write: Callable[[], _Result]) -> _Result:
        return await self.wait_for(partial(self._threads.submit, write))

    async def wait_for(self, start: Callable[[], Future[_Result]]) -> _Result:
        if self._count == _MOST_WRITES:
            raise Overloaded(f"{_MOST_WRITES} writes are waiting: send fewer and larger batches")
        self._count += 1
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            turn, future = asyncio.get_running_loop().create_future(), start()
            future.add_done_callback(partial(self._finish, turn))
            await turn
            return future.result()
        finally:
            self._count -= 1
            if not self._count:
                sys.setswitchinterval(self._usual_switch)

    def _finish(self, turn: asyncio.Future[None], _: Future[Any]) -> None:
        """On the writer's thread."""
        self._finished.append(turn)
        if not self._replying and not (loop := turn.get_loop()).is_closed():
            self._replying = True
            loop.call_soon_threadsafe(self._reply)

    def _reply(self) -> None:
        """A commit ends many writes at once. One is answered in each round of the loop, between the reads."""
        self._replying = False
        if self._finished:
            self._replying = True
            if not (turn := self._finished.popleft()).done():
                turn.set_result(None)
            turn.get_loop().call_soon(self._reply)
