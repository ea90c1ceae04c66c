"""Requests in and replies out: JSON bodies and problem documents."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Message

from constgnn.operations.schemas.embeddings import Body
from constgnn.operations.work import to_text
from constgnn_storage.errors import InvalidRequest, TooLarge

_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
PROBLEM = "application/problem+json"


def check_json(request: Request) -> None:
    """A page on another site can post a form or plain text here unasked, but not JSON."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidRequest("a route that changes data needs the header 'Content-Type: application/json'")


async def read_body(request: Request, schema: type[Body]) -> Body:
    """The body as JSON, whatever its Content-Type."""
    if request.scope["query_string"]:
        raise InvalidRequest("this route takes no query parameters: send its fields in a JSON body")
    content, limit = bytearray(), request.app.state.engine.settings.max_body_bytes
    declared = int(request.headers.get("content-length", 0))
    message: Message = {"more_body": True}
    while max(declared, len(content)) <= limit and message.get("more_body"):
        if (message := await request.receive())["type"] == "http.disconnect":  # `stream` is far slower
            raise ClientDisconnect
        content += message.get("body", b"")
    if max(declared, len(content)) > limit:
        raise TooLarge(f"the body is larger than this server's limit of {limit} bytes")
    return schema.parse(content)


def reply(content: Any, status: int = 200) -> Response:
    return Response(to_text(content), status, media_type="application/json")


def refuse(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    """`Gate` reads the code from the `Constgnn-Code` header, to count and log it."""
    headers = {**(headers or {}), **_ADVICE.get(problem["status"], {}), "Constgnn-Code": problem["code"]}
    return Response(to_json(problem), problem["status"], headers, PROBLEM)
