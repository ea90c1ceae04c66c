"""What every request passes through: its id, its key or site, and its line in the log and the metrics."""

import random
import re
import time
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from constgnn.http.keys import Keys
from constgnn.http.logs import log_request
from constgnn.http.page import FIXED_TEXT
from constgnn.http.sites import Sites
from constgnn.http.wire import HEADERS, refuse
from constgnn.operations.schemas.problems import problem
from constgnn.operations.table import ASK, OPERATIONS
from constgnn.scheduling.metrics import Metrics
from constgnn.settings import Settings
from constgnn_storage.errors import ConstgnnError

_PROBES = frozenset({"/healthz", "/readyz"})
_OPEN = _PROBES | FIXED_TEXT
_READS = tuple(route.partition("{")[0] for route, operation in OPERATIONS.items() if operation.access is ASK)
"""How the requests that send a body but change nothing begin. Any other but a GET needs a write key."""
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._keys, self._sites, self._metrics = app, Keys(settings), Sites(settings), metrics
        self._log_requests = settings.log_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, headers = time.perf_counter(), dict(scope["headers"])
        scope[HEADERS] = headers
        if scope["path"] in _PROBES:
            await self._admit(scope, headers)(scope, receive, send)
            return
        request_id = headers.get(b"x-request-id", b"")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = b"%016x" % random.getrandbits(64)
        outcome: dict[str, Any] = {"status": 500}

        async def tagged(message: Message) -> None:
            if message["type"] == "http.response.start":
                outcome["status"] = message["status"]
                if message["status"] >= 400 and (code := dict(message["headers"]).get(b"constgnn-code")):
                    outcome["code"] = code.decode()
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._admit(scope, headers)(scope, receive, tagged)
        finally:
            if scope["path"] != "/metrics" or "code" in outcome:
                self._record(scope, request_id.decode(), outcome, time.perf_counter() - started)

    def _admit(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp:
        """It also notes the caller, by whom the worker's time is shared out."""
        try:
            if not self._keys.required:
                self._sites.check(scope["method"], headers)
                scope["caller"] = scope["client"] and scope["client"][0]
            elif scope["path"] not in _OPEN:
                reads = scope["method"] == "GET" or f"{scope['method']} {scope['path']}".startswith(_READS)
                scope["caller"] = self._keys.check(headers.get(b"authorization", b""), writes=not reads)
        except ConstgnnError as error:
            return refuse(problem(error))
        return self._app

    def _record(self, scope: Scope, request_id: str, outcome: dict[str, Any], seconds: float) -> None:
        self._metrics.request(outcome["status"], seconds)
        if "code" in outcome:
            self._metrics.refusals.labels(outcome["code"]).inc()
        if self._log_requests:
            log_request(request_id, scope["method"], scope["path"][:600], outcome, seconds)


def document_keys(app: FastAPI) -> None:
    """Tell OpenAPI of the bearer keys, which gives /docs its Authorize button."""
    generate = app.openapi

    def with_keys() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{}, {"key": []}]
        return document

    app.openapi = with_keys  # type: ignore[method-assign]
