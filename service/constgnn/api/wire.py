"""Requests in and replies out: JSON bodies, ids in paths, and problem documents."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_json
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from constgnn.api.schemas import Problem
from constgnn.problems import DeadlineExceeded
from constgnn.tasks import Reply, Task
from constgnn_storage.errors import InvalidRequest, TooLarge

_Body = TypeVar("_Body", bound=BaseModel)
_UNWATCHED_SECONDS = 0.02
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_PROBLEM = "application/problem+json"


class _IdConvertor(PathConvertor):
    regex = r"[\s\S]+"  # `path` stops at a line break, and would answer "5%0A" as node 5


register_url_convertor("id", _IdConvertor())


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


worker = Caller


async def read_body(request: Request, schema: type[_Body]) -> _Body:
    """The body as JSON, whatever its Content-Type. An empty body takes every default."""
    if request.scope["query_string"]:
        raise InvalidRequest("this route takes no query parameters: send its fields in a JSON body")
    content, limit = bytearray(), request.app.state.engine.settings.max_body_bytes
    too_large = int(request.headers.get("content-length", 0)) > limit
    if not too_large:
        async for chunk in request.stream():
            content += chunk
            if too_large := len(content) > limit:
                break
    if too_large:
        raise TooLarge(f"the body is larger than this server's limit of {limit} bytes")
    try:
        return schema.model_validate_json(content or b"{}")
    except ValidationError as error:
        raise InvalidRequest("; ".join(_explain(detail, schema) for detail in error.errors()[:5])) from None


def reply(content: Any) -> Response:
    return Response(to_json(content), media_type="application/json")


def refuse(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    """`Gate` reads the code from the `Constgnn-Code` header, to count and log it."""
    headers = {**(headers or {}), **_ADVICE.get(problem["status"], {}), "Constgnn-Code": problem["code"]}
    return Response(to_json(problem), problem["status"], headers, _PROBLEM)


def describe(body: type[BaseModel], answer: type[BaseModel], *, path: str | None = None) -> dict[str, Any]:
    """The OpenAPI entry of a route that uses `read_body`."""
    schema = body.model_json_schema()
    extra: dict[str, Any] = {
        "requestBody": {"required": "required" in schema, "content": {"application/json": {"schema": schema}}}
    }
    if path:
        parameter = {
            "name": path,
            "in": "path",
            "required": True,
            "schema": {"type": "string"},
            "example": "0",
        }
        extra["parameters"] = [parameter]
    refusal = {"description": "A refusal", "content": {_PROBLEM: {"schema": Problem.model_json_schema()}}}
    return {"response_model": answer, "responses": {"4XX": refusal, 503: refusal}, "openapi_extra": extra}


def _explain(detail: ErrorDetails, schema: type[BaseModel]) -> str:
    place = ".".join(map(str, detail["loc"]))[:100] or "body"
    if detail["type"] == "extra_forbidden":
        known = f": the fields are {', '.join(schema.model_fields)}" if len(detail["loc"]) == 1 else ""
        return f"unknown field {place!r}{known}"
    return f"{place}: {detail['msg']}"
