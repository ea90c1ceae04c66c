"""From a request to the worker and back."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from constgnn.http.lengths import check_batch
from constgnn.http.wire import HEADERS
from constgnn.operations.schemas.problems import DeadlineExceeded
from constgnn.operations.work import Reply, Results, Work
from constgnn.scheduling.worker import Worker
from constgnn_storage.errors import InvalidRequest

_UNWATCHED_SECONDS = 0.1


class Caller:
    """One request's access to the worker. Its work is dropped if it disconnects or its deadline passes."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._watcher: asyncio.Task[None] | None = None

    async def submit(self, work: Work) -> Reply | tuple[Results, int]:
        """The reply itself, or the results of a batch and the row at which this work's begin."""
        state = self._request.scope["app"].state
        check_batch(len(work.items), state.settings)
        seconds = self._timeout(state.settings.timeout_seconds)
        worker: Worker = state.worker
        if reply := worker.one_row(work):
            return reply
        if results := worker.at_once(work):
            return results, 0
        future = worker.submit(work, self._request.scope["caller"])
        # Most answers come sooner than this, and are spared the cost of a watching task.
        delay = min(seconds, _UNWATCHED_SECONDS)
        timer = asyncio.get_running_loop().call_later(delay, self._start_watching, future, seconds, delay)
        try:
            return await future
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()

    def _timeout(self, limit: float) -> float:
        if (asked := self._request.scope[HEADERS].get(b"request-timeout")) is None:
            return limit
        with suppress(ValueError):
            if float(asked) > 0:
                return min(float(asked), limit)
        raise InvalidRequest("the Request-Timeout header must be a positive number of seconds")

    def _start_watching(self, future: asyncio.Future[Any], seconds: float, waited: float) -> None:
        async def watch() -> None:
            error: Exception = ClientDisconnect()
            try:
                async with asyncio.timeout(seconds - waited):
                    while (await self._request.receive())["type"] != "http.disconnect":
                        pass
            except TimeoutError:
                error = DeadlineExceeded(f"no answer was ready within {seconds:g} s")
            if not future.done():
                future.set_exception(error)

        self._watcher = asyncio.create_task(watch())
