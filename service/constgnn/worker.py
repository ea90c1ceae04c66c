"""The one thread that owns the device. It never waits to fill a batch: it takes what has queued up."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from constgnn.engine import Engine
from constgnn.metrics import Metrics
from constgnn.tasks import Reply, Task
from constgnn_storage.errors import Overloaded


class _Job(NamedTuple):
    task: Task
    items: Sequence[Any]
    future: asyncio.Future[list[Reply]]


class Worker:
    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine, self._metrics = engine, metrics
        self._queue: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._stopping = False

    async def start(self) -> None:
        """Returns once the kernels are warm."""
        self._loop = asyncio.get_running_loop()
        await asyncio.to_thread(self._engine.warm)
        self._thread = threading.Thread(target=self._serve, name="constgnn-worker", daemon=True)
        self._thread.start()

    async def stop(self) -> None:
        """Returns once all that was queued is answered."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join)

    def submit(self, task: Task, items: Sequence[Any]) -> asyncio.Future[list[Reply]]:
        with self._changed:
            if len(self._queue) >= self._engine.settings.queue_size:
                raise Overloaded(f"{len(self._queue)} requests are already waiting: try again shortly")
            job = _Job(task, items, self._loop.create_future())
            self._queue.append(job)
            self._changed.notify()
        return job.future

    def _serve(self) -> None:
        while jobs := self._take():
            outcome: list[Reply] | Exception
            try:
                outcome = jobs[0].task.run(self._engine, [item for job in jobs for item in job.items])
            except Exception as error:  # it belongs to these callers, and must not end the thread
                outcome = error
            self._metrics.count_queries(self._engine.take_spent())
            self._loop.call_soon_threadsafe(_deliver, jobs, outcome)

    def _take(self) -> list[_Job]:
        """The oldest job, and as many later ones with the same task as fit in a batch."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._stopping)
            jobs: list[_Job] = []
            room = self._engine.settings.max_batch
            for _ in range(len(self._queue)):
                job = self._queue.popleft()
                if not jobs or (job.task == jobs[0].task and len(job.items) <= room):
                    jobs.append(job)
                    room -= len(job.items)
                else:
                    self._queue.append(job)
            return jobs


def _deliver(jobs: list[_Job], outcome: list[Reply] | Exception) -> None:
    replies = iter(() if isinstance(outcome, Exception) else outcome)
    for job in jobs:
        share = list(islice(replies, len(job.items)))
        if job.future.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(share)
