"""Listening, in one process or several."""

import os
import socket
import tempfile

import uvicorn
from uvicorn.supervisors import Multiprocess

from constgnn.api.app import create_app
from constgnn.settings import Settings
from constgnn_models.network import pick_device
from constgnn_storage.errors import InvalidRequest


def bind(settings: Settings) -> tuple[socket.socket, str]:
    """Claim the address at once, so that a busy port is found before any slow work. Returns it as a URL too.

    The socket starts to listen only when the kernels are warm.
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
    host = f"[{settings.host}]" if ipv6 else settings.host
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def serve(settings: Settings, listener: socket.socket) -> None:
    if settings.workers == 1:
        uvicorn.Server(uvicorn.Config(create_app(settings), access_log=False)).run([listener])
        return
    if pick_device(settings.device).type != "cpu":
        raise InvalidRequest("one process owns a GPU: use --workers 1, or --device cpu")
    with tempfile.TemporaryDirectory(prefix="constgnn-metrics-") as counters:
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=counters)
        config = uvicorn.Config(
            "constgnn.api.app:create_app", factory=True, workers=settings.workers, access_log=False
        )
        Multiprocess(config, sockets=[listener]).run()
