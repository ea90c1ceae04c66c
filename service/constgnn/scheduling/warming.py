"""A server's start: indexes answer at once, and all else is warmed before the server is ready."""

import gc
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from constgnn.operations.engine import Engine, lower_priority
from constgnn_models.answers import Ask
from constgnn_storage.errors import ConstgnnError

_OFTEN = 2000
"""Garbage may hold old versions of a graph, so a server collects it more often than a command does."""
_log = logging.getLogger("constgnn.warming")


class Warming:
    def __init__(self, engine: Engine, also: Callable[[], object]) -> None:
        """`also` warms the caller's own kernels."""
        self._engine, self._also, self.done = engine, also, threading.Event()
        self._failure: Exception | None = None

    def start(self) -> None:
        """Returns once an index can answer without a wait. One of several workers first warms everything,
        since the others take its requests meanwhile, and it does not start if that fails.
        """
        self._warm_rows()
        threading.Thread(target=self._warm_rest, name="constgnn-warming", daemon=True).start()
        if self._engine.settings.workers > 1:
            self.done.wait()
            if self._failure:
                raise self._failure

    def _warm_rows(self) -> None:
        """These are read on the event loop, where a compiler would hold up the probes too."""
        engine = self._engine
        with suppress(ConstgnnError):  # readiness reports it
            for name in engine.store.names():
                for index in engine.store.open(name).info.indexes:
                    with suppress(ConstgnnError):
                        estimator, _ = engine.estimator(name, index.model)
                        if estimator.index:
                            estimator.rows([""], Ask())

    def _warm_rest(self) -> None:
        from constgnn_models.warmup import warm_up

        lower_priority()
        registry, models = self._engine.registry, []
        try:
            for name in registry.names():
                with suppress(ConstgnnError):
                    models.append(registry.load(registry.resolve(name)))
            warm_up(self._engine.device, models)
            self._also()
        except Exception as error:
            self._failure = error
            _log.exception("the kernels could not be warmed, so the first answers will be slow")
        gc.collect()
        gc.freeze()  # a full collection would walk all of numba, and stall requests for 0.1 s
        gc.set_threshold(_OFTEN)
        self.done.set()
