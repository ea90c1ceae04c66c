"""Listening, in one process or several."""

import ipaddress
import logging
import math
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from constgnn.http.app import create_app
from constgnn.http.connection import Connection
from constgnn.http.keys import Keys
from constgnn.http.logs import LOG_CONFIG
from constgnn.operations.engine import Engine
from constgnn.settings import Settings
from constgnn_storage.errors import InvalidRequest, Unavailable

_PING_SECONDS = 30
"""A process that is silent for this long is replaced. Importing torch from a cold disk can take seconds."""
_START_SECONDS = 600
"""A start may have to compile every kernel."""


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            process.child_conn.close()  # else a ping to a process that is exiting would wait out its time
        super().keep_subprocess_alive()

    def restart_all(self) -> None:
        """On SIGHUP. Uvicorn gives a new process only as long to start as to answer a ping."""
        self.config.timeout_worker_healthcheck = _START_SECONDS
        super().restart_all()
        self.config.timeout_worker_healthcheck = _PING_SECONDS


def bind(settings: Settings) -> tuple[socket.socket, str]:
    """Claim the address at once, so that a busy port is found before any slow work. Returns it as a URL too.

    The socket starts to listen only when the indexes can answer.
    """
    ipv6 = ":" in settings.host
    listener = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InvalidRequest(
            f"cannot listen on {settings.host} port {settings.port}: {error.strerror}; try another --port"
        ) from error
    address = ipaddress.ip_address(listener.getsockname()[0])
    if not (address.is_loopback or Keys(settings).required or settings.allow_no_keys):
        listener.close()
        raise InvalidRequest(
            f"anyone who can reach {settings.host} could read and change the graphs: set CONSTGNN_READ_KEYS "
            "and CONSTGNN_WRITE_KEYS, or pass --allow-no-keys"
        )
    host = f"[{settings.host}]" if ipv6 else settings.host
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def serve(settings: Settings, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM. Then no new connection is taken, and accepted requests are answered."""
    # Uvicorn raises the signal again once it has drained. Exiting then lets temporary folders be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    options: dict[str, Any] = {
        "access_log": False,
        "server_header": False,
        "http": partial(Connection, settings.timeout_seconds),
        "ws": "none",
        "timeout_worker_healthcheck": _PING_SECONDS,
        "log_config": LOG_CONFIG,
        "timeout_graceful_shutdown": math.ceil(settings.timeout_seconds) + 5,
    }
    if settings.workers == 1:
        uvicorn.Server(uvicorn.Config(create_app(settings), **options)).run([listener])
        return
    with (engine := Engine(settings)).store:  # what would stop every worker is found once, here
        pass
    if engine.device != "cpu":
        raise InvalidRequest("one process owns a GPU: use --workers 1, or --device cpu")
    with tempfile.TemporaryDirectory(prefix="constgnn-metrics-") as counters:
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=counters)
        config = uvicorn.Config(
            "constgnn.http.server:create_child", factory=True, workers=settings.workers, **options
        )
        (supervisor := _Supervisor(config, sockets=[listener])).run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise Unavailable("a worker process could not start: the log above gives the cause")


def create_child() -> FastAPI:
    """The application of one of several processes. It drains and stops if their parent is killed."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow, name="constgnn-parent", daemon=True).start()
    try:
        return create_app()
    except Exception:
        logging.getLogger("constgnn.server").exception("a worker process could not start")
        sys.exit(STARTUP_FAILURE)  # after any other exit it would be started again, without end
