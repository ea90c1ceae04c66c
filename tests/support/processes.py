"""Real servers on loopback, started and stopped by the tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import httpx
import pytest

from support.forked import Forked


class Service(NamedTuple):
    process: subprocess.Popen | Forked
    client: httpx.Client


def need(program):
    """The program's path. Where it is missing the test is skipped, except in CI, where it fails."""
    if path := shutil.which(program):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, seconds=120):
    """Poll until `ready()` is true, and return its value. A refused connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := ready():
                return result
        except (httpx.TransportError, ConnectionError):
            pass
        time.sleep(0.05)
    raise TimeoutError(f"not ready after {seconds} s")


@contextmanager
def service(*arguments, command="serve", stdout=None, stderr=None, cold=False, **variables):
    """`constgnn serve` in a process of its own, once it answers. Other keywords are environment variables.

    It is forked, unless it is `cold` or has workers. Then it starts and exits as a user's does.
    """
    port, start = free_port(), Forked
    line = [command, "--port", str(port), *map(str, arguments)]
    if cold or "--workers" in line:
        start, line = subprocess.Popen, [sys.executable, "-m", "constgnn", *line]
    with (
        start(line, env=os.environ | variables, stdout=stdout, stderr=stderr) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            wait_until(lambda: process.poll() is not None or _is_warm(client), 300)
            assert process.poll() is None, "the service stopped while starting"
            yield Service(process, client)
        finally:
            process.terminate()


def _is_warm(client):
    return "warming" not in client.get("/readyz").text


def scrape(client):
    """Each series of /metrics, as it is printed there, and its value."""
    lines = (line.rpartition(" ") for line in client.get("/metrics").text.splitlines() if line[0] != "#")
    return {series: float(value) for series, _, value in lines}
