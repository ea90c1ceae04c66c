"""A loopback relay in front of one test server, to see a client's commands and cut in at an exact one."""

import socket
import threading
from contextlib import contextmanager, suppress

import hiredis


class Relay:
    """`meddle(command)` sees each command before the server does.

    "drop" closes the connection there, and "lose reply" closes it once the server has answered.
    After `forget`, those that were open stay open and pass nothing on, as when a firewall has dropped them.
    """

    def __init__(self, port, server_port):
        self.url, self.server_port = f"redis://127.0.0.1:{port}", server_port
        self.meddle, self.era = lambda command: None, 0

    def forget(self):
        self.era += 1

    def accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass_on, args=[listener.accept()[0]], daemon=True).start()

    def _pass_on(self, client):
        commands, replies = hiredis.Reader(), hiredis.Reader(notEnoughData=...)
        era = self.era
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.server_port)) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := client.recv(1 << 16):
                commands.feed(data)
                while era == self.era and (command := commands.gets()):
                    if (verdict := self.meddle(command)) == "drop":
                        return
                    server.sendall(hiredis.pack_command(tuple(command)))
                    reply = b""
                    while replies.gets() is ...:
                        if not (piece := server.recv(1 << 16)):
                            return
                        replies.feed(piece)
                        reply += piece
                    if verdict == "lose reply":
                        return
                    client.sendall(reply)


@contextmanager
def relay(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        started = Relay(listener.getsockname()[1], server.port)
        threading.Thread(target=started.accept, args=[listener], daemon=True).start()
        try:
            yield started
        finally:
            listener.shutdown(socket.SHUT_RDWR)
