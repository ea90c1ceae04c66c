"""A load generator that leaves a server most of two cores: it sends ready bytes, and parses no reply's body.

Each caller keeps one connection and one request in flight. `start` runs this file in a process of its own.
"""

import json
import pickle
import re
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Replies(NamedTuple):
    waits: list[float]
    """The seconds of each request that got a 200."""
    refused: int
    seconds: float

    @property
    def rate(self) -> float:
        return len(self.waits) / self.seconds


def post(path: str, body: object, key: str = "") -> bytes:
    text = json.dumps(body)
    headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    headers += f"\r\nAuthorization: Bearer {key}" * bool(key)
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{text}".encode()


def start(
    port: int, requests: Sequence[bytes], callers: int, seconds: float, pause: float = 0
) -> Callable[[], Replies]:
    """Sends the requests in order, until they or the seconds run out. The result waits for the end.

    A lone caller may `pause` after each reply.
    """
    process = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin
    pickle.dump((port, requests, callers, seconds, pause), process.stdin)
    process.stdin.flush()

    def finish() -> Replies:
        if not (output := process.communicate()[0]):
            raise ConnectionError("the server hung up on its callers")
        return Replies(*pickle.loads(output))

    return finish


def _call(port: int, requests: Iterator[bytes], callers: int, seconds: float, pause: float) -> Replies:
    selector, waits, refused = selectors.DefaultSelector(), [], 0
    sent_at: dict[socket.socket, float] = {}

    def send(connection: socket.socket) -> None:
        if (now := time.perf_counter()) < began + seconds and (request := next(requests, None)):
            sent_at[connection] = now
            connection.sendall(request)

    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(callers)]
    began = time.perf_counter()
    for connection in connections:
        selector.register(connection, selectors.EVENT_READ, bytearray())
        send(connection)
    while sent_at:
        for (connection, _, _, reply), _ in selector.select():
            if not (part := connection.recv(1 << 16)):
                raise SystemExit(1)
            reply += part
            head, blank, body = reply.partition(b"\r\n\r\n")
            if blank and len(body) >= int(_LENGTH.findall(head)[0]):
                waited = time.perf_counter() - sent_at.pop(connection)
                if head.startswith(b"HTTP/1.1 200"):
                    waits.append(waited)
                else:
                    refused += 1
                reply.clear()
                if pause:
                    time.sleep(pause)
                send(connection)
    return Replies(waits, refused, time.perf_counter() - began)


if __name__ == "__main__":
    port, requests, *load = pickle.load(sys.stdin.buffer)
    pickle.dump(tuple(_call(port, iter(requests), *load)), sys.stdout.buffer)
