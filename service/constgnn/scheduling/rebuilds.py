"""A server builds outdated indexes again on a thread of its own, so that no request waits for one."""

import threading
from contextlib import suppress

from constgnn.operations.engine import Engine, lower_priority
from constgnn_storage.errors import ConstgnnError, Interrupted

_RETRY_SECONDS = 15.0
_STOP_SECONDS = 5.0


class Rebuilds:
    """It looks through the store when the server starts, and whenever a request meets such an index."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._wanted, self._stopping = engine, threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="constgnn-rebuilds", daemon=True)
        engine.on_outdated = lambda graph, index: self._wanted.set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A build is given up at its next step. A thread that waits for another builder is left behind."""
        self._stopping.set()
        self._wanted.set()
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        lower_priority()
        while self._engine.settings.rebuild_indexes:
            self._wanted.clear()
            if self._stopping.is_set():
                return
            if self._rebuild_all():
                self._wanted.wait()
            else:
                self._stopping.wait(_RETRY_SECONDS)

    def _rebuild_all(self) -> bool:
        """Whether none is left. One graph that does not open keeps no other waiting."""
        try:
            return not [name for name in self._engine.store.names() if not self._rebuild(name)]
        except ConstgnnError:  # readiness reports it
            return False

    def _rebuild(self, name: str) -> bool:
        store = self._engine.store
        with suppress(ConstgnnError):
            for index in store.open(name).info.indexes:
                if index.outdated and not self._stopping.is_set():
                    self._engine.rebuilder.rebuild(name, index, self._go_on)
            return not any(index.outdated for index in store.open(name).info.indexes)
        return False

    def _go_on(self, stage: str, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise Interrupted("the server is stopping")
