"""Building an outdated index again without being asked, and answering until that is done."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from constgnn.operations.home import Home
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.estimator import Estimator, Seeds
from constgnn_models.network import Network
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, NotApproximable, Unavailable
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph

_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 86_400.0
_PAUSES_OF_A_HOME = (0.0, 0.0, 600.0, 3600.0, _LONGEST_PAUSE)
"""The seconds until the next build, by how many have begun and not ended."""
_DEFAULT, _FREE = Ask(), Limits()
_log = logging.getLogger("constgnn.rebuilding")


class Rebuilder:
    """Those who share a home wait for one builder. Among the others, the store admits one."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._failures: dict[tuple[str, Index], tuple[float, float]] = {}
        """When the last try failed, and how long to pause from then."""

    def rebuild(self, graph: str, index: Index, progress: Progress = no_progress) -> None:
        """A failure is only logged, since answers are right without the index."""
        if not (self._home.settings.rebuild_indexes and self._is_due(graph, index)):
            return
        with ExitStack() as stack:
            scratch = None
            with suppress(Unavailable):  # the home of a remote store may be read-only
                stack.enter_context(self._home.store.hold_indexes(graph))
            with suppress(Unavailable):
                scratch = stack.enter_context(self._home.scratch())
            try:
                if self._is_due(graph, index):  # another thread may have failed meanwhile
                    self._build(graph, index, scratch, progress)
            except Exception as error:
                pause = self._failures.get((graph, index), (0, _FIRST_PAUSE / 2))[1]
                self._failures[graph, index] = time.monotonic(), min(2 * pause, _LONGEST_PAUSE)
                unforeseen = not isinstance(error, ConstgnnError | OSError)
                _log.warning("%s was not built again: %s", _title(graph, index), error, exc_info=unforeseen)

    def _is_due(self, graph: str, index: Index) -> bool:
        failure = self._failures.get((graph, index))
        return not failure or time.monotonic() >= sum(failure)

    def _build(self, graph: str, index: Index, scratch: Path | None, progress: Progress) -> None:
        """A file counts the builds that began, so that a program which is always killed stops trying."""
        record, begun = self._home.folder / f".rebuilding-{graph}-{index.build}", 0
        with suppress(OSError):
            begun, since = record.stat().st_size, time.time() - record.stat().st_mtime
            if abs(since) < _PAUSES_OF_A_HOME[min(begun, len(_PAUSES_OF_A_HOME) - 1)]:
                raise Unavailable(
                    f"the last {begun} builds did not end. To build it now, {_advice(graph, index)}"
                )

        @cache
        def begin() -> None:
            _log.warning("%s is outdated, and is now being built again", _title(graph, index))
            with suppress(OSError):
                record.write_bytes(b"." * (begun + 1))

        def report(stage: str, done: int, total: int) -> None:
            begin()
            progress(stage, done, total)

        self._home.store.rebuild_index(graph, index, scratch, report)
        with suppress(OSError):
            record.unlink()


class WithoutItsIndex(Estimator):
    """What only the missing index makes too expensive is unavailable for now, and not refused for good."""

    def __init__(self, graph: Graph, network: Network, outdated: Index) -> None:
        super().__init__(graph, network)
        self._outdated = outdated

    def embed(
        self, nodes: Sequence[str], ask: Ask = _DEFAULT, seeds: Seeds = None, limits: Limits = _FREE
    ) -> Answers:
        answers = super().embed(nodes, ask, seeds, limits)
        for place, error in answers.errors.items():
            if ask.epsilon and isinstance(error, BudgetExceeded | NotApproximable):
                need = (
                    f"node {nodes[place]!r} needs more than max_queries = {ask.max_queries} without an index"
                )
                answers.errors[place] = awaited(self.graph.info.name, self._outdated, need)
        return answers


def awaited(graph: str, index: Index, need: str) -> Unavailable:
    return Unavailable(
        f"{need}, and {_title(graph, index)} waits to be built again: try later, or {_advice(graph, index)}"
    )


def outdated_line(graph: str, index: Index) -> str:
    return (
        f"note: {_title(graph, index)} is outdated, and answers do without it until it is built again. "
        f"To build it now, {_advice(graph, index)}."
    )


def _title(graph: str, index: Index) -> str:
    return f"the index of model {index.owner} on graph {graph!r}"


def _advice(graph: str, index: Index) -> str:
    return f"run `constgnn index --graph {graph} --model {index.owner} --tolerance {index.tolerance:g}`"
