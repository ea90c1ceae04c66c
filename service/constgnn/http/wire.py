"""Requests in and replies out: JSON bodies, ids in paths, and problem documents."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_json
from starlette.convertors import PathConvertor, register_url_convertor

from constgnn.operations.schemas.embeddings import Problem
from constgnn_storage.errors import InvalidRequest, TooLarge

_Body = TypeVar("_Body", bound=BaseModel)
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_PROBLEM = "application/problem+json"


class _IdConvertor(PathConvertor):
    regex = r"[\s\S]+"  # `path` stops at a line break, and would answer "5%0A" as node 5


register_url_convertor("id", _IdConvertor())


class DirectRoute(APIRoute):
    """For endpoints that take the request and return a response: it skips FastAPI's parameter solving."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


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
    return parse_body(content, schema)


def parse_body(content: bytes | bytearray, schema: type[_Body]) -> _Body:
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
