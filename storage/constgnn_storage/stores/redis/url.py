"""What a store URL says. No message quotes the URL, since it may hold a password."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from constgnn_storage.errors import InvalidRequest

Node = tuple[str, int]

SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster")
MAX_PARTITIONS = 1024
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("timeout", "partitions", *_TLS_FILES)
_FORM = (
    "write it as redis://[USER:PASSWORD@]HOST[:PORT][/DB] or redis+cluster://[USER:PASSWORD@]HOST:PORT,..., "
    "with rediss for TLS and with any of / ? # in the password percent-encoded"
)


@dataclass(frozen=True)
class Address:
    nodes: tuple[Node, ...]
    """The server, or the nodes to ask for the cluster's map."""
    cluster: bool
    tls: bool
    partitions: int
    """For graphs loaded from now on. A stored graph knows its own number."""
    connection: dict[str, Any] = field(repr=False)
    """Keywords for redis-py's connections."""


def parse_url(url: str) -> Address:
    try:
        parts = urlsplit(url.strip())
        hosts = [urlsplit(f"//{host.strip()}") for host in parts.netloc.rpartition("@")[2].split(",")]
        nodes = tuple(((host.hostname or "").encode("idna").decode(), host.port or 6379) for host in hosts)
        database = int(parts.path.strip("/") or 0)
    except ValueError:
        raise InvalidRequest(f"the store's URL cannot be read: {_FORM}") from None
    if parts.scheme not in SCHEMES or parts.fragment or not all(host for host, _ in nodes):
        raise InvalidRequest(f"the store's URL cannot be read: {_FORM}")
    cluster, tls = parts.scheme.endswith("+cluster"), parts.scheme.startswith("rediss")
    if len(nodes) > 1 and not cluster:
        raise InvalidRequest("only a redis+cluster:// or rediss+cluster:// URL can name several hosts")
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
    return Address(nodes, cluster, tls, partitions, connection)


def _number(options: dict[str, str], name: str, default: float, low: float, high: float) -> float:
    try:
        value = float(options.get(name, default))
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise InvalidRequest(f"{name} in the store's URL must be a number from {low} to {high}")
    return value
