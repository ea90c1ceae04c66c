"""Whether this process can answer. Anyone may ask, so the reason names no graph, model or address."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from constgnn.operations.engine import Engine
from constgnn.scheduling.warming import Warming
from constgnn.scheduling.worker import Worker
from constgnn_models.registry import ModelId
from constgnn_storage.errors import ConstgnnError, Unavailable, UnknownGraph

_FRESH_SECONDS = 0.5
_log = logging.getLogger("constgnn.readiness")


class Readiness:
    def __init__(self, engine: Engine, worker: Worker, warming: Warming) -> None:
        self._engine, self._worker, self._warming = engine, worker, warming
        self._lock = threading.Lock()
        self._trouble: str | None = None
        self._stale_at = 0.0
        self._verify = lru_cache(1024)(self._load)

    def check(self) -> None:
        if not self._warming.done.is_set():
            raise Unavailable("the server is still warming its kernels, so an answer may be slow")
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._trouble = self._find_trouble()
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            if self._trouble:
                raise Unavailable(self._trouble)

    def _find_trouble(self) -> str | None:
        store, registry = self._engine.store, self._engine.registry
        if not self._worker.running:
            return "the worker has stopped"
        if not _all_open(store.names, store.open):
            return "the store does not answer, or one of its graphs does not open"
        if not _all_open(registry.names, lambda name: self._verify(registry.resolve(name))):
            return "a model does not open"
        return None

    def _load(self, model: ModelId) -> None:
        """A version never changes, so it is read once."""
        self._engine.registry.load(model)


def _all_open(names: Callable[[], Iterable[str]], open_one: Callable[[str], object]) -> bool:
    try:
        for name in names():
            with suppress(UnknownGraph):  # dropped since it was listed
                open_one(name)
    except ConstgnnError as error:
        _log.warning("not ready: %s", error)
        return False
    return True
