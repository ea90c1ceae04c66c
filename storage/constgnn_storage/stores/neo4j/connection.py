"""Cypher over Bolt: the URL, time-outs, and the driver's errors in our words."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

import neo4j
from neo4j.exceptions import AuthError, DriverError, Neo4jError, ServiceUnavailable, SessionExpired

from constgnn_storage.errors import InvalidRequest, Unavailable

SCHEMES = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")
_TIMEOUTS = {"timeout": 60.0, "scan_timeout": 6 * 3600.0}
_CONNECT_SECONDS = 5
_HINTED_INDEX_NOT_FOUND = "01N31"


class MissingIndex(Unavailable):
    """Neo4j only warns when a hinted index is gone, and scans instead."""


class Run(Protocol):
    """Runs one query and returns its rows."""

    def __call__(self, query: str, /, **parameters: Any) -> list[neo4j.Record]: ...


def escape(name: str) -> str:
    """A label, type or property name as Cypher text. Cypher expands \\u0060 even between backticks."""
    return "`" + name.replace("\\", "\\u005C").replace("`", "``") + "`"


class Connection:
    """Safe to share between threads. Nothing connects before the first query."""

    def __init__(self, url: str, *, read_only: bool = False) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port or 7687
            timeouts = _TIMEOUTS | {name: float(value) for name, value in parse_qsl(parts.query)}
            valid = timeouts.keys() == _TIMEOUTS.keys() and all(0 < t < math.inf for t in timeouts.values())
        except ValueError:
            valid = False
        if (
            not valid
            or parts.scheme not in SCHEMES
            or not parts.hostname
            or "@" in parts.path + parts.fragment
        ):
            raise InvalidRequest(
                "a Neo4j URL is bolt://USER:PASSWORD@HOST:PORT/DATABASE?timeout=SECONDS&scan_timeout=SECONDS "
                f"with one of {', '.join(SCHEMES)} as its scheme and with '/', '?' and '#' in the password "
                "percent-encoded"
            )
        self.address = f"[{parts.hostname}]:{port}" if ":" in parts.hostname else f"{parts.hostname}:{port}"
        self.timeout, self.scan_timeout = timeouts["timeout"], timeouts["scan_timeout"]
        user, password = unquote(parts.username or "neo4j"), parts.password
        self._driver = neo4j.GraphDatabase.driver(
            f"{parts.scheme}://{self.address}",
            auth=None if password is None else (user, unquote(password)),
            connection_timeout=_CONNECT_SECONDS,
            connection_acquisition_timeout=max(self.timeout, _CONNECT_SECONDS),
            notifications_min_severity="WARNING",
            notifications_disabled_classifications=["DEPRECATION", "UNRECOGNIZED"],
            telemetry_disabled=True,
        )
        self._session = {
            "database": unquote(parts.path.strip("/")) or None,
            # On a cluster, reads go to the leader as well: followers could each show another version.
            "default_access_mode": neo4j.READ_ACCESS if read_only else neo4j.WRITE_ACCESS,
            "fetch_size": 10_000,
        }
        self.close = weakref.finalize(self, self._driver.close)

    def run(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """One round trip. The query must be safe to repeat, since a pooled connection may have died."""
        return self._repeatable(neo4j.Query(query, timeout=self.timeout), parameters)

    def run_long(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """As `run`, for work that grows with the graph."""
        return self._repeatable(neo4j.Query(query, timeout=self.scan_timeout), parameters)

    @contextmanager
    def transaction(self, more_seconds: float = 0) -> Iterator[Run]:
        """Commits when the block ends well. It is never retried."""
        with self._begin(self.timeout + more_seconds) as transaction:
            yield lambda query, /, **parameters: self._rows(transaction.run(query, parameters))
            transaction.commit()

    def stream(self, query: str, /, **parameters: Any) -> Iterator[neo4j.Record]:
        with self._begin(self.scan_timeout) as transaction:
            yield from transaction.run(query, parameters)

    def _repeatable(self, query: neo4j.Query, parameters: dict[str, Any]) -> list[neo4j.Record]:
        def attempt() -> list[neo4j.Record]:
            with self._driver.session(**self._session) as session:  # type: ignore[arg-type]
                return self._rows(session.run(query, parameters))

        with self._translated():
            with suppress(ServiceUnavailable, SessionExpired):
                return attempt()
            return attempt()

    @contextmanager
    def _begin(self, timeout: float) -> Iterator[neo4j.Transaction]:
        with self._translated(), self._driver.session(**self._session) as session:  # type: ignore[arg-type]
            transaction = session.begin_transaction(timeout=timeout)
            try:
                yield transaction
            finally:
                with suppress(DriverError, Neo4jError):  # it must not hide the error that ended the block
                    transaction.close()

    def _rows(self, result: neo4j.Result) -> list[neo4j.Record]:
        rows = list(result)
        if any(
            status.gql_status == _HINTED_INDEX_NOT_FOUND for status in result.consume().gql_status_objects
        ):
            raise MissingIndex(f"an index that constgnn made is missing from Neo4j at {self.address}")
        return rows

    @contextmanager
    def _translated(self) -> Iterator[None]:
        where = f"Neo4j at {self.address}"
        try:
            yield
        except AuthError:
            raise Unavailable(
                f"{where} refused the login: the URL's user or password is wrong or missing"
            ) from None
        except Neo4jError as error:
            if "TransactionTimedOut" in (error.code or ""):
                raise Unavailable(
                    f"a query to {where} timed out: see `timeout` and `scan_timeout` in the URL"
                ) from error
            raise Unavailable(f"{where} refused a query: {error.message}") from error
        except (DriverError, OSError) as error:
            raise Unavailable(
                f"cannot reach {where}: it is stopped, or the address or the TLS scheme is wrong"
            ) from error
