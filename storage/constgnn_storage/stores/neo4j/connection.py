"""Cypher over Bolt: the URL, time-outs, and the driver's errors in our words."""

import math
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import neo4j
from neo4j.exceptions import (
    AuthError,
    ConfigurationError,
    ConnectionAcquisitionTimeoutError,
    CypherSyntaxError,
    DriverError,
    IncompleteCommit,
    Neo4jError,
    ServiceUnavailable,
    SessionExpired,
    WriteServiceUnavailable,
)

from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.stores.neo4j.driver import OwnDriver
from constgnn_storage.stores.neo4j.patience import Patience, Probe

SCHEMES = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")
_TIMEOUTS = {"timeout": 60.0, "scan_timeout": 6 * 3600.0}
_CONNECT_SECONDS = 5
_GRACE_SECONDS = 1
_ELECTION_PAUSES = (0.0, 0.1, 0.3, 1.0, 2.0)
"""Seconds before each further try, while a cluster has no leader."""
_ROWS_A_FETCH = 10_000
_OLDEST = "5.23"
_Result = TypeVar("_Result")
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
        connect = partial(
            neo4j.GraphDatabase.driver,
            f"{parts.scheme}://{self.address}",
            auth=None if password is None else (user, unquote(password)),
            connection_timeout=_CONNECT_SECONDS,
            connection_acquisition_timeout=max(self.timeout, _CONNECT_SECONDS),
            notifications_min_severity="WARNING",
            notifications_disabled_classifications=["DEPRECATION", "UNRECOGNIZED"],
            telemetry_disabled=True,
        )
        self._driver = OwnDriver(connect)
        self._session = {
            "database": unquote(parts.path.strip("/")) or None,
            # On a cluster, reads go to the leader as well: followers could each show another version.
            "default_access_mode": neo4j.READ_ACCESS if read_only else neo4j.WRITE_ACCESS,
            "fetch_size": _ROWS_A_FETCH,
        }
        self._recent_enough = False
        self.close = weakref.finalize(self, self._driver.close)

    def require_version(self) -> None:
        """The server is asked whether it knows the newest syntax that the store uses."""
        if self._recent_enough:
            return
        try:
            self.run("CALL () { RETURN 1 AS x } RETURN x")
        except Unavailable as error:
            if not isinstance(error.__cause__, CypherSyntaxError):
                raise
            ((versions,), *_) = self.run("CALL dbms.components() YIELD versions")
            raise self._too_old(f"version {versions[0]}") from None
        self._recent_enough = True

    def run(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """One round trip. The query must be safe to repeat, since a pooled connection may have died."""
        return self._repeatable(query, parameters, self.timeout)

    def run_long(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """As `run`, for work that grows with the graph."""
        return self._repeatable(query, parameters, self.scan_timeout)

    @contextmanager
    def transaction(
        self, opening: str, parameters: dict[str, Any], more_seconds: float = 0
    ) -> Iterator[tuple[list[neo4j.Record], Run]]:
        """The rows of its first query, and a way to run more. It commits when the block ends well.

        Only the first query is ever tried again.
        """
        patiently = self._patience(timeout := self.timeout + more_seconds)

        def begin() -> tuple[neo4j.Transaction, list[neo4j.Record]]:
            with ExitStack() as attempt:
                transaction = attempt.enter_context(self._begin(timeout, patiently))
                rows = patiently(lambda: self._rows(transaction.run(opening, parameters)))
                stack.push(attempt.pop_all())
            return transaction, rows

        def run(query: str, /, **parameters: Any) -> list[neo4j.Record]:
            return patiently(lambda: self._rows(transaction.run(query, parameters)))

        with self._translated(), ExitStack() as stack:
            transaction, rows = _retrying(begin)
            yield rows, run
            try:
                patiently(transaction.commit)
            except (IncompleteCommit, TimeoutError, Unavailable) as error:
                raise Unavailable(
                    f"Neo4j at {self.address} did not confirm a commit, so the batch may have landed or not: "
                    "send it again, under the same batch_id"
                ) from error

    def stream(self, query: str, /, **parameters: Any) -> Iterator[neo4j.Record]:
        patiently = self._patience(self.scan_timeout)
        with self._translated(), self._begin(self.scan_timeout, patiently) as transaction:
            records = iter(patiently(lambda: transaction.run(query, parameters)))
            while rows := patiently(lambda: list(islice(records, _ROWS_A_FETCH))):
                yield from rows

    def _patience(self, timeout: float) -> Patience:
        """Long work may rightly be silent for hours, so meanwhile the server must show that it lives."""
        probe = Probe(lambda: self.run("RETURN 1"), self.timeout) if timeout > self.timeout else None
        return Patience(timeout + _GRACE_SECONDS, probe)

    def _repeatable(self, query: str, parameters: dict[str, Any], timeout: float) -> list[neo4j.Record]:
        def attempt() -> list[neo4j.Record]:
            with self._driver.value.session(**self._session) as session:  # type: ignore[arg-type]
                return self._rows(session.run(neo4j.Query(query, timeout=timeout), parameters))

        with self._translated():
            return _retrying(lambda: self._patience(timeout)(attempt))

    @contextmanager
    def _begin(self, timeout: float, patiently: Patience) -> Iterator[neo4j.Transaction]:
        session = self._driver.value.session(**self._session)  # type: ignore[arg-type]
        try:
            yield patiently(lambda: session.begin_transaction(timeout=timeout))
        finally:
            # It must not hide the error that ended the block.
            with suppress(DriverError, Neo4jError, OSError, Unavailable):
                patiently(session.close)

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
        except ConfigurationError:  # it cannot filter notifications
            raise self._too_old("older than 5.7") from None
        except (Neo4jError, TimeoutError) as error:
            if isinstance(error, TimeoutError) or "TransactionTimedOut" in (error.code or ""):
                raise Unavailable(
                    f"a query to {where} timed out: see `timeout` and `scan_timeout` in the URL"
                ) from error
            raise Unavailable(f"{where} refused a query: {error.message}") from error
        except WriteServiceUnavailable as error:
            raise Unavailable(
                f"{where} does not lead its cluster: a neo4j:// URL finds the leader"
            ) from error
        except ConnectionAcquisitionTimeoutError as error:
            raise Unavailable(
                f"no connection to {where} became ready in time, as it is busy or slow: try again, or raise "
                "`timeout` in the URL"
            ) from error
        except (ServiceUnavailable, SessionExpired, OSError) as error:
            raise Unavailable(
                f"cannot reach {where}: it is stopped, or the address or the TLS scheme is wrong"
            ) from error
        except DriverError as error:
            raise Unavailable(f"a query to {where} failed in the driver: {error}") from error

    def _too_old(self, version: str) -> Unavailable:
        return Unavailable(f"Neo4j at {self.address} is {version}, and constgnn needs {_OLDEST} or later")


def _retrying(attempt: Callable[[], _Result]) -> _Result:
    """A dead connection gets one more try. A cluster that has a new leader, or none yet, gets several."""
    for tries, pause in enumerate(_ELECTION_PAUSES):
        try:
            return attempt()
        except (Neo4jError, DriverError) as error:
            if not error.is_retryable() or (tries and type(error) is ServiceUnavailable):
                raise
        time.sleep(pause)
    return attempt()
