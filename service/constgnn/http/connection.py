"""A connection that is closed when it stalls. Uvicorn only times the silence that follows a reply."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

ARRIVED = "constgnn.arrived"
"""In a request's scope once all of its body has."""
_MOST_HEAD_BYTES = 1 << 20
_LOOKS = 4
"""How often a connection is looked at within its deadline."""


class _OneWrite:
    """A transport that sends a reply's head with its body. A second write costs more than a row does."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200"):
            self._head = data
        elif data := self._head + data:
            self._head = b""
            self._transport.write(data)

    def close(self) -> None:
        self.write(b"")
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    """While a request is being answered, the deadlines of its body and of its work apply instead."""

    def __init__(self, seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._seconds, self._stalled_looks, self._unsent = seconds, 0, 0
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._replies: Any = _OneWrite(transport)
        self._timer = self.loop.call_later(self._seconds / _LOOKS, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than {_MOST_HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle:
            self.cycle.transport = self._replies

    def on_message_complete(self) -> None:
        self.scope[ARRIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._stalled_looks = self._head_bytes = 0
        self._replies.write(b"")
        super().on_response_complete()

    def _look(self) -> None:
        """Bytes that trickle in are no progress. Those of a reply that go out are."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        moving = self._unsent != before if self._unsent else answering
        self._stalled_looks = 0 if moving else self._stalled_looks + 1
        if self._stalled_looks > _LOOKS:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self._seconds / _LOOKS, self._look)
