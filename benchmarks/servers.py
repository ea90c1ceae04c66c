"""Servers on loopback for the benchmarks. Run as a script, it is the bare server."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import redis

from workload import WORK


@contextmanager
def running(home: Path, *options: str) -> Iterator[tuple[int, int]]:
    """A constgnn server's process id and port, once it answers."""
    with _serving("-m", "constgnn", "serve", "--home", str(home), "--port", "0", *options) as found:
        await_ready(found[1])
        yield found


def await_ready(port: int) -> None:
    while not httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False, timeout=None).is_success:
        time.sleep(0.05)


@contextmanager
def bare(nodes: int, width: int) -> Iterator[int]:
    """The port of a FastAPI server with one route, which returns a stored vector."""
    with _serving(__file__, str(nodes), str(width)) as (_, port):
        yield port


@contextmanager
def _serving(*arguments: str) -> Iterator[tuple[int, int]]:
    line = [sys.executable, *arguments]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.pid, port_of(server)
        finally:
            server.terminate()


def port_of(server: subprocess.Popen[str]) -> int:
    """The port that a server names in its first line. It returns once the server answers there."""
    assert server.stdout
    port = int(re.findall(r":(\d+)", server.stdout.readline())[0])
    while server.poll() is None:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return port
        time.sleep(0.01)
    raise ConnectionError("the server stopped while it was starting")


@contextmanager
def redis_server() -> Iterator[tuple[str, redis.Redis]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always --logfile log"
    line = ["redis-server", *settings.split(), "--save", "", "--auto-aof-rewrite-percentage", "0"]
    with (
        tempfile.TemporaryDirectory(dir=WORK) as folder,
        subprocess.Popen(line, cwd=folder) as process,
        redis.Redis("127.0.0.1", port) as client,
    ):
        try:
            while process.poll() is None:
                with suppress(redis.ConnectionError):
                    client.ping()
                    break
            yield f"redis://127.0.0.1:{port}", client
        finally:
            process.kill()


def _serve_bare(nodes: int, width: int) -> None:
    """As fast as FastAPI goes: no validation of the reply, no log, and orjson."""
    import numpy as np
    import orjson
    import uvicorn
    from fastapi import FastAPI, Response

    app, table = FastAPI(), np.random.default_rng(0).standard_normal((nodes, width), np.float32)

    @app.post("/embed/{node}")
    async def embed(node: int) -> Response:
        content = orjson.dumps({"embedding": table[node]}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(content, media_type="application/json")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f":{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])


if __name__ == "__main__":
    _serve_bare(*map(int, sys.argv[1:]))
