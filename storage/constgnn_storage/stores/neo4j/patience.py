"""Giving up on a server that hangs. It cannot time a query out then, and the driver has no limit to set."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


class Patience:
    """Makes the calls on one session, in turn, each on a thread that can be left behind."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._turn = seconds, threading.Lock()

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
        try:
            return future.result(self._seconds)
        finally:
            if not future.done():
                self._seconds = 0
