"""What a store URL says. No message quotes the URL, since it may hold a password."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from constgnn_storage.errors import InvalidRequest

Node = tuple[str, int]

SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel")
MAX_PARTITIONS = 1024
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("timeout", "partitions", "durable", "sentinel_username", "sentinel_password", *_TLS_FILES)
_FORM = (
    "write it as redis://[USER:PASSWORD@]HOST[:PORT][/DB], redis+cluster://[USER:PASSWORD@]HOST:PORT,... or "
    "redis+sentinel://[USER:PASSWORD@]HOST:PORT,.../NAME[/DB], with rediss for TLS and with any of / ? # in "
    "the password percent-encoded"
)


@dataclass(frozen=True)
class Address:
    nodes: tuple[Node, ...]
    """The server, the nodes to ask for the cluster's map, or the sentinels."""
    cluster: bool
    monitored: str | None
    """The name under which sentinels know the primary."""
    tls: bool
    partitions: int
    """For graphs loaded from now on. A stored graph knows its own number."""
    durable: bool
    """Whether a server must keep an append-only file to be written to."""
    connection: dict[str, Any] = field(repr=False)
    """Keywords for redis-py's connections."""
    sentinel_login: dict[str, str | None] = field(repr=False)


def parse_url(url: str) -> Address:
    try:
        parts = urlsplit(url.strip())
        hosts = [urlsplit(f"//{host.strip()}") for host in parts.netloc.rpartition("@")[2].split(",")]
        monitored, path, port = None, parts.path.strip("/"), 6379
        if parts.scheme.endswith("+sentinel"):
            (monitored, _, path), port = path.partition("/"), 26379
        nodes = tuple(((host.hostname or "").encode("idna").decode(), host.port or port) for host in hosts)
        database = int(path or 0)
    except ValueError:
        raise InvalidRequest(f"the store's URL cannot be read: {_FORM}") from None
    if parts.scheme not in SCHEMES or parts.fragment or monitored == "" or not all(host for host, _ in nodes):
        raise InvalidRequest(f"the store's URL cannot be read: {_FORM}")
    cluster, tls = parts.scheme.endswith("+cluster"), parts.scheme.startswith("rediss")
    if len(nodes) > 1 and not (cluster or monitored):
        raise InvalidRequest("only a +cluster:// or +sentinel:// URL can name several hosts")
    if database and cluster:
        raise InvalidRequest("Redis Cluster has only database 0: take the number off the store's URL")

    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if not options.keys() <= set(_OPTIONS):
        raise InvalidRequest(f"the store's URL has an unknown option: it takes {', '.join(_OPTIONS)}")
    files = {name: options[name] for name in _TLS_FILES if name in options}
    for name, path in files.items():
        if not tls:
            raise InvalidRequest(f"{name} needs TLS: begin the store's URL with rediss")
        if not Path(path).is_file():
            raise InvalidRequest(f"{name} in the store's URL names no file: {path}")
    timeout = _number(options, "timeout", 5, 0.01, 3600)
    connection = {
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
        "db": database,
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, 2),
        **files,
    }
    partitions = int(_number(options, "partitions", 16 if cluster else 1, 1, MAX_PARTITIONS))
    login = {name: options.get(f"sentinel_{name}") for name in ("username", "password")}
    if (durable := options.get("durable", "yes")) not in ("yes", "no"):
        raise InvalidRequest("durable in the store's URL must be yes or no")
    monitored = monitored and unquote(monitored)
    return Address(nodes, cluster, monitored, tls, partitions, durable == "yes", connection, login)


def _number(options: dict[str, str], name: str, default: float, low: float, high: float) -> float:
    try:
        value = float(options.get(name, default))
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise InvalidRequest(f"{name} in the store's URL must be a number from {low} to {high}")
    return value
