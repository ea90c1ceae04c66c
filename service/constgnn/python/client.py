"""The Python API over HTTP. It imports neither torch nor numba."""

import json
import math
import os
import re
import secrets
import socket
import time
from collections.abc import Mapping
from functools import cache
from ipaddress import ip_address
from typing import Any, Unpack
from urllib.parse import quote
from urllib.request import getproxies

import httpx
import pyarrow as pa

from constgnn import results
from constgnn.operations.schemas.embeddings import ARROW
from constgnn.operations.schemas.problems import DeadlineExceeded
from constgnn.python.interface import CHANGES, Interface, Node, Options, node_id, to_content
from constgnn.python.outcomes import Part, embeddings_of
from constgnn.results import error_of
from constgnn_storage.errors import ConstgnnError, InvalidRequest, Overloaded, Unavailable

_JSON = "application/json"
_PAUSES = (0.2, 1.0)
"""Seconds before each repeat of a change."""


class Client(Interface):
    """A running `constgnn serve`. Threads and forked processes may share it. It repeats only changes."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", key: str | None = None, timeout: float = 60
    ) -> None:
        """`key` is a read or write key. `timeout` is in seconds, and the server gives up when it passes."""
        if not 0 < timeout < math.inf:
            raise InvalidRequest(f"timeout must be a positive number of seconds, not {timeout}")
        headers = {b"Content-Type": b"application/json", b"Request-Timeout": str(timeout).encode()}
        if key := key and key.strip():
            if not key.isprintable():
                raise InvalidRequest("the key holds a line break or another control character")
            headers[b"Authorization"] = f"Bearer {key}".encode()
        self._base, self._headers, self._timeout = _base_url(url), headers, timeout
        self._place = f"{self._base.scheme}://{self._base.netloc.decode()}"
        self._connect()

    def _connect(self) -> None:
        # With a transport of its own, httpx uses no proxy. To a proxy, loopback is the proxy's machine.
        direct = httpx.HTTPTransport() if getproxies() and _is_this_machine(self._base.host) else None
        self._http = httpx.Client(
            base_url=self._base, headers=self._headers, timeout=self._timeout, transport=direct
        )
        self._process = os.getpid()

    def close(self) -> None:
        if self._process == os.getpid():
            self._http.close()

    def _change(self, graph: str, body: Mapping[str, object]) -> dict[str, Any]:
        """A batch may have landed though no reply says so. Under an id it is safe to send again."""
        given = body["batch_id"]
        batch_id = f"client-{secrets.token_hex(16)}" if given is None else node_id(given)
        content, pauses = to_content({**body, "batch_id": batch_id}), list(_PAUSES)
        while True:
            try:
                reply = self._send(CHANGES, graph, content)
            except (Unavailable, DeadlineExceeded, Overloaded) as error:
                if len(pauses) == len(_PAUSES) and _was_not_tried(error):
                    raise
                if not pauses:
                    advice = f"The batch may have been applied: send it again with batch_id={batch_id!r}"
                    error.args, error.batch_id = (f"{error}. {advice}",), batch_id
                    raise
                time.sleep(pauses.pop(0))
            else:
                return reply | {"applied": True} if given is None else reply  # only this call has that id

    def embed(self, node: Node, **options: Unpack[Options]) -> results.Embedding:
        reply = self._ask("POST /embed", {"nodes": [node_id(node)], **options})["results"][0]
        if isinstance(outcome := results.embedding_or_error(reply), ConstgnnError):
            raise outcome
        return outcome

    def _embed(self, ids: list[str], batch_size: int, options: Options) -> results.Embeddings:
        def answer(nodes: list[str]) -> Part:
            response = self._request("POST /embed", "", to_content({"nodes": nodes, **options}), ARROW)
            if response.headers["content-type"] == ARROW:
                return _from_arrow(response.content)
            return Part(response.json()["results"].__getitem__)

        parts = [answer(ids[start : start + batch_size]) for start in range(0, len(ids), batch_size)]
        return embeddings_of(ids, parts, batch_size)

    def _send(self, route: str, name: str, content: bytes) -> dict[str, Any]:
        response = self._request(route, name, content)
        return {} if response.status_code == httpx.codes.NO_CONTENT else dict(response.json())

    def _request(self, route: str, name: str, content: bytes, accept: str = _JSON) -> httpx.Response:
        method, path = route.split()
        query, content = (json.loads(content), b"") if method == "GET" and content else ({}, content)
        # Dots are escaped too, or the ids `.` and `..` would be read as steps of the path.
        path = re.sub(
            r"{(\w+)}", lambda gap: quote(query.pop(gap[1], name), safe="").replace(".", "%2E"), path
        )
        if self._process != os.getpid():  # on its parent's connections, a child would read others' replies
            self._connect()
        try:
            response = self._http.request(
                method,
                path,
                content=content,
                params=query or None,
                headers={"Accept": f"{accept}, {_JSON};q=0.5"},
            )
        except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
            raise DeadlineExceeded(f"{self._place} gave no answer within {self._timeout:g} s") from error
        except httpx.RequestError as error:
            raise Unavailable(f"cannot reach {self._place}: {error}") from error
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"{name[:80] or path[:80]!r} does not fit in a URL: {error}") from None
        media = response.headers.get("content-type", "").partition(";")[0]
        if response.status_code == httpx.codes.NO_CONTENT or (
            response.is_success and media in (accept, _JSON)
        ):
            return response
        if "constgnn-code" in response.headers:
            raise error_of(response.json())
        status = f"{response.status_code} {response.reason_phrase}"
        raise Unavailable(f"{self._place} answered {status}, and not as constgnn does")


def _from_arrow(content: bytes) -> Part:
    batch = pa.ipc.open_stream(content).read_next_batch()
    shared, listed = (
        json.loads(batch.schema.metadata[b"constgnn"]),
        cache(batch.drop_columns("embedding").to_pylist),
    )
    matrix = batch["embedding"].flatten().to_numpy().reshape(len(batch), -1)

    def reply(row: int) -> dict[str, Any]:
        error = (fields := dict(listed()[row])).pop("error")
        return {"error": json.loads(error)} if error else shared | fields | {"embedding": matrix[row]}

    whole = batch["error"].null_count == len(batch)
    return Part(reply, (matrix, batch["error_bound"].to_numpy()) if whole else None)


def _was_not_tried(error: Exception) -> bool:
    return isinstance(error, Overloaded) or isinstance(
        error.__cause__, httpx.ConnectError | httpx.ConnectTimeout
    )


def _is_this_machine(host: str) -> bool:
    if f".{host.lower().rstrip('.')}".endswith(".localhost"):
        return True
    try:
        found = [ip_address(each[4][0]) for each in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):  # perhaps only the proxy can resolve it
        return False
    plain = [getattr(address, "ipv4_mapped", None) or address for address in found]
    return any(address.is_loopback or address.is_unspecified for address in plain)


def _base_url(url: str) -> httpx.URL:
    """The URL is not repeated in an error, since it may hold a password."""
    try:
        base = httpx.URL(url)
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or base.query:
        raise InvalidRequest(
            "a server's URL looks like http://127.0.0.1:8000 or https://example.com/constgnn"
        )
    return base
