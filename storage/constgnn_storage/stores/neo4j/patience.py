"""Giving up on a server that hangs. It cannot time a query out then, and the driver has no limit to set."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

_Result = TypeVar("_Result")


class Probe(NamedTuple):
    """A question for the server during a long wait. It raises if the server has stopped answering."""

    ask: Callable[[], object]
    every_seconds: float


class Patience:
    """Makes the calls on one session, in turn, each on a thread that can be left behind."""

    def __init__(self, seconds: float, probe: Probe | None = None) -> None:
        self._seconds, self._probe, self._turn = seconds, probe, threading.Lock()

    def __call__(self, call: Callable[[], _Result]) -> _Result:
        """Raises `TimeoutError` after the seconds. From then on calls are still made, but not waited for."""
        future: Future[_Result] = Future()

        def work() -> None:
            with self._turn:
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, name="constgnn-neo4j", daemon=True).start()
        deadline, probe = time.monotonic() + self._seconds, self._probe
        try:
            while probe and time.monotonic() + 2 * probe.every_seconds < deadline:
                if wait([future], probe.every_seconds).done:
                    break
                probe.ask()
            return future.result(deadline - time.monotonic())
        finally:
            if not future.done():
                self._seconds = 0
