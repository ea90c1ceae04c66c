"""A bounded queue of jobs that drops those nobody waits for."""

import asyncio
import threading
from collections import deque
from typing import NamedTuple

from constgnn.operations.work import Results, Task, Work
from constgnn_storage.errors import Overloaded


class Job(NamedTuple):
    work: Work
    future: asyncio.Future[tuple[Results, int]]
    """The results of the job's batch, and the row at which its own begin."""
    queued: float


class JobQueue:
    def __init__(self, size: int) -> None:
        self._size = size
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False

    @property
    def finished(self) -> bool:
        return self._closed and not self._jobs

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def put(self, job: Job) -> None:
        with self._changed:
            if len(self._jobs) >= self._size:
                self._jobs = deque(waiting for waiting in self._jobs if not waiting.future.done())
            if len(self._jobs) >= self._size:
                raise Overloaded(f"{len(self._jobs)} such requests are already waiting: try again shortly")
            self._jobs.append(job)
            self._changed.notify()

    def take(self, timeout: float | None = None) -> Job | None:
        """The oldest job that is still wanted. None if there was none in time."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed, timeout)
            while self._jobs:
                if not (job := self._jobs.popleft()).future.done():
                    return job
        return None

    def take_like(self, task: Task, room: float) -> list[Job]:
        """The oldest wanted jobs of this task, with at most `room` items among them."""
        taken, passed = [], []
        with self._changed:
            while self._jobs and room >= 1:
                job = self._jobs.popleft()
                if job.work.task != task or len(job.work.items) > room:
                    passed.append(job)
                elif not job.future.done():
                    taken.append(job)
                    room -= len(job.work.items)
            self._jobs.extendleft(reversed(passed))
        return taken
