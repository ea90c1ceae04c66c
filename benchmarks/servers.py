"""Servers on loopback for the benchmarks, and `wrk` to load them. Run as a script, it is the bare server."""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import redis

from workload import WORK

_SCRIPT = """
wrk.method = "POST"
wrk.body = '{body}'
nodes = {{{nodes}}}
request = function() return wrk.format(nil, "/embed/" .. nodes[math.random(#nodes)]) end
"""


@contextmanager
def running(home: Path, *options: str) -> Iterator[tuple[int, int]]:
    """A constgnn server's process id and port, once it answers."""
    with _serving("-m", "constgnn", "serve", "--home", str(home), "--port", "0", *options) as found:
        yield found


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
            assert server.stdout
            port = int(re.findall(r":(\d+)", server.stdout.readline())[0])
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=None)
                    break
                time.sleep(0.2)
            yield server.pid, port
        finally:
            server.terminate()


def requests_a_second(
    port: int, connections: int, seconds: int, body: object = None, nodes: Sequence[int] = ()
) -> float:
    """Of `/embed` for random ones of the nodes, or else of `/healthz`. Refusals do not count."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT.format(body=json.dumps(body), nodes=",".join(map(str, nodes))) if nodes else "")
        script.flush()
        line = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script.name]
        output = subprocess.check_output([*line, f"http://127.0.0.1:{port}/healthz"], text=True)
    sent, refused, rate = (
        sum(map(float, re.findall(pattern, output)))
        for pattern in (r"(\d+) requests in", r"Non-2xx or 3xx responses: (\d+)", r"Requests/sec:\s+(\S+)")
    )
    return rate * (1 - refused / max(sent, 1))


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
