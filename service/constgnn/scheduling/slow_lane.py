"""The lane for costly work. It runs a few jobs side by side, chosen so that none holds up the rest.

A caller has at most two places. Its oldest job *keeps* one to the end, so every job is reached, and an
overloaded server still finishes some. Its shortest other job *borrows* one, and gives that up to a job
that is far shorter. So a short job need not wait even among callers that the server cannot tell apart.
A displaced job starts again later, which changes no answer, and holds no memory meanwhile.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from constgnn.operations.engine import lower_priority
from constgnn.scheduling.jobs import Job, shed

PLACES = 4
"""Of each kind, for all callers together."""
_FAR_SHORTER = 4
_LEAST_SECONDS = 0.05
"""No job is taken for shorter than this, so one that is soon done is never displaced."""


class Displaced(Exception):
    """The job has to give its place up."""


class SlowLane:
    def __init__(
        self,
        size: int,
        run: Callable[[Job, Callable[[], None]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`size` jobs may wait. `run` calls its checkpoint often, and raises only what that does."""
        self._size, self._run, self._clock = size, run, clock
        self._jobs: list[Job] = []
        """Waiting or running. Each caller's are in the order of their arrival."""
        self._started: dict[Job, float] = {}
        self._keeping: set[Job] = set()
        self._changed = threading.Condition()
        self._threads = ThreadPoolExecutor(2 * PLACES, "constgnn-slow", lower_priority)

    @property
    def idle(self) -> bool:
        return not self._jobs

    def put(self, job: Job) -> None:
        with self._changed:
            job.seconds = max(job.seconds, _LEAST_SECONDS)
            self._jobs.append(job)
            self._fill_places()
            if len(waiting := self._waiting()) > self._size:
                self._jobs.remove(shed(waiting))

    def close(self) -> None:
        """Returns once every job has run."""
        with self._changed:
            self._changed.wait_for(lambda: self.idle)
        self._threads.shutdown()

    def _waiting(self) -> list[Job]:
        return [job for job in self._jobs if job not in self._started]

    def _borrowing(self) -> list[Job]:
        return [job for job in self._started if job not in self._keeping]

    def _fill_places(self) -> None:
        self._jobs = [job for job in self._jobs if job in self._started or not job.future.done()]
        for job in self._jobs:
            if _has_room(list(self._keeping), job):
                self._keeping.add(job)
                self._start(job)
        # Among equals the newest goes first, so that it need not wait for a flood that came before it.
        for job in sorted(self._waiting(), key=lambda job: (job.seconds, -job.queued)):
            if _has_room(self._borrowing(), job):
                self._start(job)

    def _start(self, job: Job) -> None:
        if job not in self._started:
            self._started[job] = self._clock()
            self._threads.submit(self._attempt, job)

    def _attempt(self, job: Job) -> None:
        displaced = False
        try:
            self._run(job, partial(self._checkpoint, job))
        except Displaced:
            displaced = True
        with self._changed:
            job.seconds = self._length(job)
            del self._started[job]
            if not displaced:
                self._jobs.remove(job)
            if job in self._keeping:
                self._keeping.remove(job)
                self._jobs.sort(key=lambda other: other.caller == job.caller)  # callers take turns
            self._fill_places()
            self._changed.notify_all()

    def _length(self, job: Job) -> float:
        """An estimate may be far too low, so the time that a job has run counts too."""
        return max(job.seconds, self._clock() - self._started[job])

    def _checkpoint(self, job: Job) -> None:
        with self._changed:
            if job in self._keeping:
                return
            others = [other for other in self._borrowing() if other is not job]
            rivals = (each for each in self._waiting() if not each.future.done() and _has_room(others, each))
            if _FAR_SHORTER * min((each.seconds for each in rivals), default=math.inf) < self._length(job):
                raise Displaced


def _has_room(placed: list[Job], job: Job) -> bool:
    return len(placed) < PLACES and all(other.caller != job.caller for other in placed)
