"""From a request to the worker and back."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from constgnn.http.wire import refuse, reply
from constgnn.operations.embeddings import Reply, Task
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import Accuracy
from constgnn.operations.schemas.problems import DeadlineExceeded
from constgnn_models.answers import Ask
from constgnn_storage.errors import InvalidRequest

_UNWATCHED_SECONDS = 0.1


def ask_of(engine: Engine, body: Accuracy) -> Ask:
    return Ask(body.epsilon, body.delta, engine.max_queries(body.max_queries), body.best_effort)


async def answer(request: Request, task: Task, item: Any = None) -> Response:
    """The response to a task with one item."""
    (result,) = await Caller(request).submit(task, [item])
    return refuse(result["error"]) if "error" in result else reply(result)


class Caller:
    """One request's access to the worker. Its work is dropped if it disconnects or its deadline passes."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._watcher: asyncio.Task[None] | None = None

    async def submit(self, task: Task, items: Sequence[Any]) -> list[Reply]:
        state, seconds = self._request.app.state, self._timeout()
        future: asyncio.Future[list[Reply]] = state.worker.submit(task, items)
        # Most answers come sooner than this, and are spared the cost of a watching task.
        delay = min(seconds, _UNWATCHED_SECONDS)
        timer = asyncio.get_running_loop().call_later(delay, self._start_watching, future, seconds, delay)
        try:
            return await future
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()

    def _timeout(self) -> float:
        limit: float = self._request.app.state.engine.settings.timeout_seconds
        if (asked := self._request.headers.get("request-timeout")) is None:
            return limit
        with suppress(ValueError):
            if float(asked) > 0:
                return min(float(asked), limit)
        raise InvalidRequest("the Request-Timeout header must be a positive number of seconds")

    def _start_watching(self, future: asyncio.Future[list[Reply]], seconds: float, waited: float) -> None:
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
