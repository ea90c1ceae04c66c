"""The batches of one process that wait to be written to one graph.

One thread at a time serves a line. That is the caller who finds it empty, until its own batch is done, so a
lone writer needs no second thread. The line then gets a thread of its own, which ends when it is empty.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from constgnn_storage.errors import ConstgnnError
from constgnn_storage.forks import PerProcess
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.writes import Changes

_MOST_BATCHES = 256
_MOST_CHANGES = 8192
"""Past this a sync is a small part of a commit, and a larger group would only take more memory."""


class Accepted(NamedTuple):
    info: GraphInfo
    """The graph after the commit that held the batch, which may have held others too."""
    applied: bool
    """False for a batch that had been applied before, under the same id."""
    expired: int = 0
    late: int = 0
    index_rows: int = 0
    """How many rows of indexes that commit rewrote."""


@dataclass(eq=False)
class Request:
    changes: Changes
    size: int
    future: Future[Accepted] = field(default_factory=Future)
    company: int = _MOST_BATCHES
    """The largest group that it may begin. A group that fails is tried again in halves."""


class Line:
    def __init__(self, key: Hashable, serve: Callable[["Line"], None]) -> None:
        self.waiting: list[Request] = []
        self.server = threading.current_thread()
        self._key, self._serve = key, serve

    def front(self) -> list[Request]:
        """The requests to try next."""
        waiting = [each for each in self.waiting[:] if not each.future.done()]
        size = 0
        for count, request in enumerate(waiting):
            if count and (size + request.size > _MOST_CHANGES or count == waiting[0].company):
                return waiting[:count]
            size += request.size
        return waiting

    def serve_first(self, future: Future[Accepted]) -> None:
        try:
            while not future.done():
                self._serve(self)
        finally:
            if self._advance():
                self.start()

    def start(self) -> None:
        try:
            self.server = threading.Thread(target=self._serve_all, name="constgnn-write")
            self.server.start()
        except RuntimeError:  # the process is at its limit of threads, or is exiting
            self._serve_all()

    def _serve_all(self) -> None:
        self._serve(self)
        while self._advance():
            self._serve(self)

    def _advance(self) -> bool:
        """Forget what is done. A line that is then empty ends, and the next request begins another."""
        lock, lines = _LINES.value
        with lock:
            self.waiting = [each for each in self.waiting if not each.future.done()]
            if not self.waiting:
                lines.pop(self._key, None)
            return bool(self.waiting)


_LINES = PerProcess(lambda: (threading.Lock(), dict[Hashable, Line]()))


def join(key: Hashable, serve: Callable[[Line], None], changes: Changes, *, wait: bool) -> Future[Accepted]:
    """`serve` settles some requests at the front, or lowers their company. It raises only an interruption."""
    parts = (
        changes.upsert_nodes,
        changes.add_edges,
        changes.remove_edges,
        changes.remove_nodes,
        changes.remove_ids,
    )
    request, (lock, lines) = Request(changes, sum(map(len, parts))), _LINES.value
    request.future.set_running_or_notify_cancel()  # so that nobody can cancel it
    with lock:
        first = key not in lines
        line = lines[key] = lines.get(key) or Line(key, serve)
        line.waiting.append(request)
    if (
        wait and line.server is threading.current_thread()
    ):  # it is first, or Ctrl-C cut its last hand-over short
        line.serve_first(request.future)
    elif first:
        line.start()
    return request.future


def halve(requests: Sequence[Request]) -> None:
    for request in requests:
        request.company = (len(requests) + 1) // 2


def fail(requests: Sequence[Request], error: Exception) -> None:
    """A refusal loses its traceback, whose cycle of references would keep a version's files mapped."""
    cause: BaseException | None = error if isinstance(error, ConstgnnError) else None
    while cause:
        cause.__traceback__ = None
        cause = cause.__cause__
    for request in requests:
        if not request.future.done():
            request.future.set_exception(error)
