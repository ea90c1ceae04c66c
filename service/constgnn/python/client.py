"""The Python API over HTTP. It imports neither torch nor numba."""

import json
import math
import re
from typing import Any
from urllib.parse import quote

import httpx

from constgnn.operations.schemas.problems import DeadlineExceeded
from constgnn.python.interface import Interface
from constgnn.results import error_of
from constgnn_storage.errors import InvalidRequest, Unavailable


class Client(Interface):
    """A running `constgnn serve`. Threads may share it. It never repeats a request by itself."""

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
        base = _base_url(url)
        self._http = httpx.Client(base_url=base, headers=headers, timeout=timeout)
        self._place, self._timeout = f"{base.scheme}://{base.netloc.decode()}", timeout

    def close(self) -> None:
        self._http.close()

    def _send(self, route: str, name: str, content: bytes) -> dict[str, Any]:
        method, path = route.split()
        query, content = (json.loads(content), b"") if method == "GET" and content else ({}, content)
        # Dots are escaped too, or the ids `.` and `..` would be read as steps of the path.
        path = re.sub(
            r"{(\w+)}", lambda gap: quote(query.pop(gap[1], name), safe="").replace(".", "%2E"), path
        )
        try:
            response = self._http.request(method, path, content=content, params=query or None)
        except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
            raise DeadlineExceeded(f"{self._place} gave no answer within {self._timeout:g} s") from error
        except httpx.RequestError as error:
            raise Unavailable(f"cannot reach {self._place}: {error}") from error
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"{name[:80] or path[:80]!r} does not fit in a URL: {error}") from None
        if response.status_code == httpx.codes.NO_CONTENT:
            return {}
        media = response.headers.get("content-type", "").partition(";")[0]
        if response.is_success and media == "application/json":
            return dict(response.json())
        if "constgnn-code" in response.headers:
            raise error_of(response.json())
        status = f"{response.status_code} {response.reason_phrase}"
        raise Unavailable(f"{self._place} answered {status}, and not as constgnn does")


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
