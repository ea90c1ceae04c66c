"""Jobs, and the quick lane's bounded queue, in which callers take turns."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from constgnn.operations.work import Results, Task, Work
from constgnn_storage.errors import Overloaded


@dataclass(eq=False, slots=True)
class Job:
    work: Work
    caller: Hashable
    """Its key, or its address where the server has no keys."""
    future: asyncio.Future[tuple[Results, int]]
    """The results of the job's batch, and the row at which its own begin."""
    queued: float
    seconds: float = 0
    """How long it is expected to run. It is set on the way to the slow lane."""

    def settle(self, outcome: tuple[Results, int] | Exception) -> None:
        """On the event loop's thread."""
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


def shed(waiting: Sequence[Job]) -> Job:
    """Refuse one job of a queue that is too full: the longest, or newest, of the caller who has most."""
    counts = Counter(job.caller for job in waiting)
    job = max(reversed(waiting), key=lambda job: (counts[job.caller], job.seconds))
    error = Overloaded(f"{len(waiting) - 1} such requests are already waiting: try again shortly")
    job.future.get_loop().call_soon_threadsafe(job.settle, error)
    return job


class JobQueue:
    def __init__(self, size: int) -> None:
        self._size = size
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._served: Hashable = None

    @property
    def finished(self) -> bool:
        return self._closed and not self._jobs

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def put(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) > self._size:
                self._jobs = deque(waiting for waiting in self._jobs if not waiting.future.done())
            if len(self._jobs) > self._size:
                self._jobs.remove(shed(self._jobs))
            self._changed.notify()

    def take(self) -> Job | None:
        """The next caller's oldest job. None if nobody waits for any, or the queue is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if len(self._jobs) > 1:
                self._jobs = deque(sorted(self._jobs, key=lambda job: job.caller == self._served))
            while self._jobs:
                if not (job := self._jobs.popleft()).future.done():
                    self._served = job.caller
                    return job
        return None

    def take_like(self, task: Task, room: float) -> list[Job]:
        """The next wanted jobs of this task, with at most `room` items among them."""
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
