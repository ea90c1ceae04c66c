"""Without keys, which sites may use the server.

A browser sends requests to a loopback port for any page that it shows. It names that page in `Origin`.
A page whose own name was pointed at this machine (DNS rebinding) is given away by `Host`.
"""

import ipaddress
from collections.abc import Mapping
from functools import lru_cache

from constgnn.operations.schemas.problems import Forbidden
from constgnn.settings import Settings

_ADVICE = "If you serve under that name, add it to CONSTGNN_ALLOWED_HOSTS, or set access keys"


class Sites:
    def __init__(self, settings: Settings) -> None:
        self._listed = {site.strip().lower() for site in settings.allowed_hosts.split(",")} - {""}
        self._names = {"localhost", settings.host.lower(), *map(_name, self._listed)}
        self._any_address = settings.allow_no_keys
        self._is_own = lru_cache(64)(self._names_this_server)

    def check(self, method: str, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()  # a browser always sends one
        if not self._is_own(host):
            raise Forbidden(f"this server has no keys, so it refuses the Host {host[:100]!r}. {_ADVICE}")
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            if (site := origin.partition("://")[2]) == host or site in self._listed:
                return
            raise Forbidden(f"this server has no keys, so it refuses the Origin {origin[:100]!r}. {_ADVICE}")
        # Another site's images and scripts are fetched with no Origin. Its links may be followed.
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and (
            method != "GET" or headers.get(b"sec-fetch-dest") != b"document"
        ):
            raise Forbidden(f"this server has no keys, so it refuses a page of another site. {_ADVICE}")

    def _names_this_server(self, host: str) -> bool:
        """Nobody can point an address elsewhere, and probes and scrapers call a container by its address."""
        if (name := _name(host)) in self._names or name.endswith(".localhost"):
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or self._any_address
        except ValueError:
            return False


def _name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    name, _, port = host.rpartition(":")
    return (name if name and port.isdigit() else host).removeprefix("[").removesuffix("]")
