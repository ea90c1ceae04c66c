"""The worker that owns the device. It never waits to fill a batch: it takes what has queued up.

It has two lanes, a thread each, so that costly work cannot hold up cheap work. Every job enters the quick
lane. One that is known to be costly, or turns out to be, moves to the slow lane.
"""

import asyncio
import copy
import gc
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from constgnn.operations.embeddings import Embed, Reply, Task, retrying
from constgnn.operations.engine import Engine, lower_priority
from constgnn.scheduling.audit import Audit
from constgnn.scheduling.jobs import Job, JobQueue
from constgnn.scheduling.metrics import Metrics
from constgnn_models.answers import Pace, Postponed
from constgnn_storage.errors import Overloaded
from constgnn_storage.graph.oracles import ORACLES
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.sampling.meter import store_clock

_QUICK_NODE = 50_000
"""The most queries that the quick lane spends on one node: a few milliseconds."""
_QUICK_BATCH = 100_000
"""The queries that a batch of the quick lane is expected to make."""
_FIRST_GUESS = 1000
_SLOW_SHARE_OF_QUEUE = 16
_TASKS_REMEMBERED = 1024


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class Worker:
    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine, self._metrics = engine, metrics
        self._audit = Audit(engine.settings, metrics)
        size = engine.settings.queue_size
        self._quick, self._slow = JobQueue(size), JobQueue(max(1, size // _SLOW_SHARE_OF_QUEUE))
        self._node_costs: dict[Task, float] = {}
        self._threads = [
            threading.Thread(target=lane, name=f"constgnn{lane.__name__}", daemon=True)
            for lane in (self._quick_lane, self._slow_lane)
        ]

    @property
    def running(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    async def start(self) -> None:
        """Returns once the kernels are warm."""
        self._loop = asyncio.get_running_loop()
        await asyncio.to_thread(self._engine.warm)
        gc.collect()
        gc.freeze()  # a full collection would walk all of torch and numba, and stall requests for 0.2 s
        for thread in self._threads:
            thread.start()

    async def stop(self) -> None:
        """Returns once all that was queued is answered."""
        for queue, thread in zip((self._quick, self._slow), self._threads, strict=True):
            queue.close()
            await asyncio.to_thread(thread.join)

    def submit(self, task: Task, items: Sequence[Any]) -> asyncio.Future[list[Reply]]:
        """A caller that gives up settles or cancels the future, and its job is dropped."""
        job = Job(task, items, self._loop.create_future(), time.perf_counter())
        self._quick.put(job)
        return job.future

    def _quick_lane(self) -> None:
        engine = copy.copy(self._engine)  # all is shared but the tally of queries
        while not self._quick.finished:
            if job := self._quick.take():
                self._guarded([job], partial(self._run_quick, engine))

    def _slow_lane(self) -> None:
        engine = copy.copy(self._engine)
        lower_priority()
        while not self._slow.finished:
            if job := self._slow.take(self._audit.pause()):
                self._guarded([job], partial(self._run, engine, "slow"))
            else:
                self._audit.step()

    def _guarded(self, jobs: list[Job], run: Callable[[list[Job]], None]) -> None:
        """An error belongs to the callers of its batch, and must not end the lane."""
        try:
            run(jobs)
        except Exception as error:
            self._loop.call_soon_threadsafe(_deliver, [(job, error) for job in jobs])

    def _run_quick(self, engine: Engine, jobs: list[Job]) -> None:
        """Grow the batch of one in `jobs` to the lane's cost and run it, or pass it to the slow lane."""
        task, items = jobs[0].task, jobs[0].items
        if isinstance(task, Embed):
            cost = len(items) * self._node_costs.get(task, _FIRST_GUESS)
        else:
            cost = task.cost(engine, items)
        if cost > _QUICK_BATCH:
            self._slow.put(jobs[0])
            return
        room = min(len(items) * _QUICK_BATCH / max(cost, 1), engine.settings.max_batch) - len(items)
        jobs += self._quick.take_like(task, room)
        self._run(engine, "quick", jobs)

    def _run(self, engine: Engine, lane: str, jobs: list[Job]) -> None:
        task, items = jobs[0].task, [item for job in jobs for item in job.items]
        started, stored = time.perf_counter(), store_clock.seconds
        run = partial(task.run, engine, items)
        if isinstance(task, Embed):
            pace = Pace(_QUICK_NODE if lane == "quick" else WHOLE, partial(_check_wanted, jobs))
            run = partial(task.run, engine, items, pace, self._audit.offer)
        try:
            replies = iter(retrying(run))
        except Exception:
            self._metrics.discarded.inc(sum(engine.take_spent()))
            raise
        spent, store_seconds = engine.take_spent(), store_clock.seconds - stored
        self._metrics.batch(len(items), store_seconds, time.perf_counter() - started - store_seconds)
        if isinstance(task, Embed) and items:
            self._learn(task, sum(spent) / len(items))

        outcomes: list[tuple[Job, list[Reply] | Exception]] = []
        for job in jobs:
            share = list(islice(replies, len(job.items)))
            if any(reply["error"]["code"] == Postponed.code for reply in share if "error" in reply):
                spent = self._discard(spent, share)
                try:
                    self._slow.put(job)
                except Overloaded as error:
                    outcomes.append((job, error))
            else:
                self._metrics.answered(lane, started - job.queued, share)
                outcomes.append((job, share))
        self._metrics.count_queries(spent)
        self._loop.call_soon_threadsafe(_deliver, outcomes)

    def _discard(self, spent: list[int], replies: list[Reply]) -> list[int]:
        """Take a first try out of `spent`. The job starts again whole, so that it reads one version."""
        tried = [reply.get("error", reply)["queries"] for reply in replies]
        self._metrics.discarded.inc(sum(queries["total"] for queries in tried))
        return [
            count - sum(queries[name] for queries in tried)
            for name, count in zip(ORACLES, spent, strict=True)
        ]

    def _learn(self, task: Task, cost: float) -> None:
        if len(self._node_costs) > _TASKS_REMEMBERED:
            self._node_costs.clear()
        self._node_costs[task] = (3 * self._node_costs.get(task, _FIRST_GUESS) + min(cost, _QUICK_NODE)) / 4


def _check_wanted(jobs: list[Job]) -> None:
    if all(job.future.done() for job in jobs):
        raise _Abandoned


def _deliver(outcomes: Sequence[tuple[Job, list[Reply] | Exception]]) -> None:
    for job, outcome in outcomes:
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
