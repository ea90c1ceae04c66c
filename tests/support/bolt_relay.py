"""A loopback relay in front of the test Neo4j. A single server is always the leader, so this gives a real
refusal of its the code with which a cluster's former leader refuses.
"""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_REAL, _PLAYED = b"Neo.ClientError.Statement.SyntaxError", b"Neo.ClientError.Cluster.NotALeader"


class Relay:
    """The next `refusals` queries that hold `text` are refused. Once the client has sent `last_words`, the
    server's replies are withheld, or with `hang_up` the connection is closed in their place.
    """

    def __init__(self, url, port):
        self._server = urlsplit(url).port
        self.url, self.text, self.refusals = url.replace(f":{self._server}", f":{port}"), b"", 0
        self.last_words, self.hang_up, self.silent = None, False, False

    def accept(self, listener):
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", self._server))
                for ends in (client, server, self._spoil), (server, client, self._reply):
                    threading.Thread(target=_pass_on, args=ends, daemon=True).start()

    def _reply(self, data):
        if self.silent and self.hang_up:
            raise ConnectionResetError
        return b"" if self.silent else _recode(data)

    def _spoil(self, data):
        self.silent |= bool(self.last_words and self.last_words in data)
        if not (self.refusals and self.text in data):
            return data
        self.refusals -= 1
        return data.replace(self.text, b"?" * len(self.text))


def _recode(data):
    """A message starts with its length, and so does a string in it."""
    if _REAL not in data:
        return data
    out = b""
    while data:
        size = int.from_bytes(data[:2])
        chunk = data[2 : 2 + size].replace(bytes([len(_REAL)]) + _REAL, bytes([len(_PLAYED)]) + _PLAYED)
        out, data = out + len(chunk).to_bytes(2) + chunk, data[2 + size :]
    return out


def _pass_on(source, target, change):
    with source, suppress(OSError):
        with suppress(ConnectionResetError):
            while data := source.recv(1 << 20):
                target.sendall(change(data))
        target.shutdown(socket.SHUT_WR)


@contextmanager
def relay(url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        started = Relay(url, listener.getsockname()[1])
        threading.Thread(target=started.accept, args=[listener], daemon=True).start()
        try:
            yield started
        finally:
            listener.shutdown(socket.SHUT_RDWR)
