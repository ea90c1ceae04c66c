"""A request's path and headers, and replies as JSON or problem documents."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fastapi import Request, Response
from pydantic_core import to_json

from constgnn.operations.schemas.embeddings import Body, Problem
from constgnn.operations.schemas.problems import STATUSES, codes_of
from constgnn.operations.work import to_text
from constgnn_storage.errors import InvalidRequest

_ADVICE = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
HEADERS = "constgnn.headers"
"""In a request's scope: its headers as a dictionary, which is quicker to search than `Request.headers`."""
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


def read_query(request: Request, schema: type[Body]) -> Body:
    """The fields of a GET, from its query string and its path."""
    return schema.parse(to_json({**request.query_params, **request.path_params}))


def reply(content: Any, status: int = 200) -> Response:
    return Response(to_text(content), status, media_type="application/json")


def refuse(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    """`Gate` reads the code from the `Constgnn-Code` header, to count and log it."""
    headers = {**(headers or {}), **_ADVICE.get(problem["status"], {}), "Constgnn-Code": problem["code"]}
    return Response(to_json(problem), problem["status"], headers, PROBLEM)


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI: these, or all. Swagger UI calls a status undocumented if only a range covers it."""
    content = {PROBLEM: {"schema": Problem.model_json_schema()}}
    return {
        status: {
            "description": f"A refusal, with the code {' or '.join(codes_of(status))}",
            "content": content,
        }
        for status in statuses or STATUSES
    }
