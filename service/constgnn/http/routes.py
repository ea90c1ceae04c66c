"""A route for each operation, with its entry in the OpenAPI document."""

import re
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from constgnn.http.arrow import arrow_reply
from constgnn.http.bodies import read_body
from constgnn.http.caller import Caller
from constgnn.http.wire import check_json, check_path, read_query, refusals, refuse, reply
from constgnn.operations.changes import changes_of, describe_change
from constgnn.operations.schemas.embeddings import ARROW, BatchReply
from constgnn.operations.schemas.problems import document, problem
from constgnn.operations.schemas.stores import ChangesBody, CreateBody
from constgnn.operations.table import ASK, LOOK, OPERATIONS, WRITE, Operation
from constgnn_storage.errors import ConstgnnError

_STATUS = {"PUT": 201, "DELETE": 204}
_ALSO_ARROW: dict[object, Any] = {BatchReply: {200: {"content": {ARROW: {}}}}}
_EXAMPLES = {"node": "0", "parameter": "triangle-density"}


class _IdConvertor(PathConvertor):
    regex = r"[\s\S]+"  # `path` stops at a line break, and would answer "5%0A" as node 5


class _DirectRoute(APIRoute):
    """Its endpoint takes the request and returns a response, so it skips FastAPI's parameter solving."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


class Shortcut:
    """Hands `POST /embed/{node}` straight to its endpoint. The router costs as much as a one-row answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._endpoint = app, _endpoint(OPERATIONS["POST /embed/{node}"], 200)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        before, _, node = scope.get("path", "").partition("/embed/")
        if before or not node or scope.get("method") != "POST":
            await self._app(scope, receive, send)
            return
        scope["path_params"] = {"node": node}
        await (await self._endpoint(Request(scope, receive)))(scope, receive, send)


def add_routes(app: FastAPI) -> None:
    register_url_convertor("id", _IdConvertor())
    for route, operation in OPERATIONS.items():
        method, path = route.split()
        app.router.add_api_route(
            path.replace("{node}", "{node:id}"),
            _endpoint(operation, status := _STATUS.get(method, 200)),
            methods=[method],
            name=operation.run.__name__,
            description=operation.run.__doc__,
            tags=[operation.tag],
            status_code=status,
            response_model=operation.reply,
            responses=refusals() | _ALSO_ARROW.get(operation.reply, {}),
            openapi_extra=_request(path, operation),
            route_class_override=_DirectRoute,
        )


def _endpoint(operation: Operation, status: int) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            content = await perform(request)
        except ConstgnnError as error:
            return refuse(problem(error))
        except ClientDisconnect:
            return refuse(document(400, "abandoned", "the caller hung up"))
        if isinstance(content, Response):
            return content
        if "error" in content:
            return refuse(content["error"])
        return reply(content, status) if operation.reply else Response(status_code=status)

    async def perform(request: Request) -> Any:
        check_path(request)
        run = partial(operation.run, request.scope["app"].state.engine, **request.scope["path_params"])
        if operation.body and operation.access is ASK:
            work = await read_body(request, operation.body, run)
            if isinstance(found := await Caller(request).submit(work), dict):
                return found
            if operation.reply is BatchReply and ARROW in request.headers.get("accept", ""):
                return arrow_reply(work, *found)
            return work.reply(*found)
        if operation.body and operation.access is LOOK:
            query = read_query(request, operation.body)
            return await run_in_threadpool(operation.run, request.app.state.engine, query)
        if operation.body and operation.access is WRITE:
            check_json(request)
        if operation.body is ChangesBody:
            return await _change(request)
        if operation.body:
            run = partial(run, await read_body(request, operation.body, lambda body: body))
        return await (
            run_in_threadpool(run) if operation.access is LOOK else request.app.state.writes.run(run)
        )

    return endpoint


async def _change(request: Request) -> dict[str, Any]:
    """`change_graph`, with no thread for each request that waits."""
    state, changes = request.app.state, await read_body(request, ChangesBody, changes_of)
    submit = partial(state.engine.store.submit, request.path_params["graph"], changes)
    return describe_change(await state.writes.wait_for(submit))


def _request(path: str, operation: Operation) -> dict[str, Any]:
    """What FastAPI cannot tell from an endpoint that reads the request itself."""
    text = {"in": "path", "required": True, "schema": {"type": "string"}}
    gaps = re.findall(r"{(\w+)}", path)
    # The example of DELETE removes only what that of PUT has made.
    written = "transfers" if operation.body in (CreateBody, None) else "payments"
    examples = _EXAMPLES | {"graph": written if operation.access is WRITE else "default"}
    names = [{"name": name, **text, "example": examples[name]} for name in gaps]
    entry: dict[str, Any] = {"parameters": names} if names else {}
    if operation.body and operation.access is LOOK:
        fields = operation.body.model_json_schema()["properties"]
        names += [
            {"name": name, "in": "query", "schema": fields[name]} for name in fields if name not in gaps
        ]
    elif operation.body:
        schema = operation.body.model_json_schema()
        entry["requestBody"] = {
            "required": "required" in schema,
            "content": {"application/json": {"schema": schema}},
        }
    return entry
