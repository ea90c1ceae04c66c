"""A private view of a graph, for work that began at one version and must catch up with the log."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from constgnn_storage.stores.embedded.generation import open_generation
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.overlay import Overlay
from constgnn_storage.writes import Effects

_FREE_SECONDS, _TURN_SECONDS, _PAUSE_SECONDS = 0.5, 0.05, 0.005
_Result = TypeVar("_Result")


class Replica:
    def __init__(self, generation: Path, log: Log, first: Effects) -> None:
        """`first` is the empty batch that gives the generation's state."""
        self.overlay, self._log = Overlay(open_generation(generation, first.info)), log
        self.overlay.apply(first)
        self.info = first.info

    def apply(self, effects: Effects) -> None:
        self.overlay.apply(effects)
        self.info = effects.info

    def catch_up(
        self, lock: Callable[[], AbstractContextManager[None]], then: Callable[[], _Result]
    ) -> _Result:
        """Call `then` under the write lock, once level with the log.

        Writes go on meanwhile. If they outrun it, it takes turns with them, and gains in each turn.
        """
        lag = self._lag()
        while 0 < (left := self._follow(_FREE_SECONDS)) < lag:
            lag = left
        while True:
            with lock():
                if not (left := self._follow(_TURN_SECONDS, below=left)):
                    return then()
            time.sleep(_PAUSE_SECONDS)

    def _follow(self, seconds: float, below: float = math.inf) -> int:
        """For so long, and on until it lags by less than `below` versions. Returns its lag."""
        deadline = time.monotonic() + seconds
        for effects in self._log.after(self.info.version):
            self.apply(effects)
            if time.monotonic() > deadline and self._lag() < below:
                break
        return self._lag()

    def _lag(self) -> int:
        return self._log.head()[0] - self.info.version
