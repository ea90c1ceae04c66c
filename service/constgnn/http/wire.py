"""Requests in and replies out: JSON bodies and problem documents."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fastapi import Request, Response
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Message

from constgnn.operations.schemas.embeddings import Body
from constgnn.operations.schemas.problems import UploadTimeout
from constgnn.operations.work import to_text
from constgnn_storage.errors import InvalidRequest, TooLarge

_ADVICE = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
PROBLEM = "application/problem+json"


def check_json(request: Request) -> None:
    """A page on another site can post a form or plain text here unasked, but not JSON."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidRequest("a route that changes data needs the header 'Content-Type: application/json'")


def check_path(request: Request) -> None:
    """The server reads bytes that are not UTF-8 as U+FFFD, which is a character that an id may hold."""
    if "\ufffd" in request.scope["path"]:
        try:
            unquote(request.scope["raw_path"], errors="strict")
        except UnicodeDecodeError:
            raise InvalidRequest("the path is not UTF-8: percent-encode the UTF-8 bytes of an id") from None


async def read_body(request: Request, schema: type[Body]) -> Body:
    """The body as JSON, whatever its Content-Type."""
    if request.scope["query_string"]:
        raise InvalidRequest("this route takes no query parameters: send its fields in a JSON body")
    content, settings = bytearray(), request.app.state.engine.settings
    declared, limit = int(request.headers.get("content-length", 0)), settings.max_body_bytes
    message: Message = {"more_body": True}
    try:
        async with asyncio.timeout(settings.timeout_seconds):
            while max(declared, len(content)) <= limit and message.get("more_body"):
                if (message := await request.receive())[
                    "type"
                ] == "http.disconnect":  # `stream` is far slower
                    raise ClientDisconnect
                content += message.get("body", b"")
    except TimeoutError:
        raise UploadTimeout(f"the body did not arrive within {settings.timeout_seconds:g} s") from None
    if max(declared, len(content)) > limit:
        raise TooLarge(f"the body is larger than this server's limit of {limit} bytes")
    return schema.parse(content)


def read_query(request: Request, schema: type[Body]) -> Body:
    """The fields of a GET, from its query string and its path."""
    return schema.parse(to_json({**request.query_params, **request.path_params}))


def reply(content: Any, status: int = 200) -> Response:
    return Response(to_text(content), status, media_type="application/json")


def refuse(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    """`Gate` reads the code from the `Constgnn-Code` header, to count and log it."""
    headers = {**(headers or {}), **_ADVICE.get(problem["status"], {}), "Constgnn-Code": problem["code"]}
    return Response(to_json(problem), problem["status"], headers, PROBLEM)
