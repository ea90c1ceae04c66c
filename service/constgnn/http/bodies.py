"""A request's body: receiving it, and parsing a large one without holding up other requests."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Message

from constgnn.http.connection import ARRIVED
from constgnn.http.lengths import check_lengths
from constgnn.http.wire import HEADERS
from constgnn.operations.schemas.embeddings import Body
from constgnn.operations.schemas.problems import UploadTimeout
from constgnn.settings import Settings
from constgnn_storage.errors import InvalidRequest, TooLarge

_OPTIONS_BYTES = 128
_SMALL_BYTES = 16 << 10
"""Up to this size, parsing takes a few milliseconds at worst, and is done on the event loop."""
_Body = TypeVar("_Body", bound=Body)
_Prepared = TypeVar("_Prepared")
_turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
"""A caller's large bodies are parsed one at a time, so that many of them delay no other caller's."""


async def read_body(
    request: Request, schema: type[_Body], prepare: Callable[[_Body], _Prepared]
) -> _Prepared:
    """What `prepare` makes of the body, which is read as JSON whatever its Content-Type."""
    if request.scope["query_string"]:
        raise InvalidRequest("this route takes no query parameters: send its fields in a JSON body")
    settings = request.scope["app"].state.settings
    if len(content := await _receive(request, settings)) <= _OPTIONS_BYTES:
        return prepare(_parse_options(schema, bytes(content)))
    if len(content) <= _SMALL_BYTES:
        return prepare(schema.parse(content))

    def parse() -> _Prepared:
        check_lengths(schema, content, settings)
        gc.disable()  # it would walk a million new lists again and again, and no other thread runs meanwhile
        try:
            return prepare(schema.parse(content))
        finally:
            gc.enable()

    async with _turns.setdefault(request.scope["caller"], asyncio.Lock()):
        return await run_in_threadpool(parse)


@lru_cache(256)
def _parse_options(schema: Any, content: bytes) -> Any:
    """Most callers send the same few options with every node."""
    return schema.parse(content)


async def _receive(request: Request, settings: Settings) -> bytearray:
    content, limit = bytearray(), settings.max_body_bytes
    declared = int(request.scope[HEADERS].get(b"content-length", 0))
    message: Message = {"more_body": True}
    try:
        async with nullcontext() if ARRIVED in request.scope else asyncio.timeout(settings.timeout_seconds):
            while max(declared, len(content)) <= limit and message.get("more_body"):
                message = await request.receive()  # `stream` is far slower
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                content += message.get("body", b"")
    except TimeoutError:
        raise UploadTimeout(f"the body did not arrive within {settings.timeout_seconds:g} s") from None
    if max(declared, len(content)) > limit:
        raise TooLarge(f"the body is larger than this server's limit of {limit} bytes")
    return content
