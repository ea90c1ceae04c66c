"""The worker that owns the device. It never waits to fill a batch: it takes what has queued up.

It has two lanes, a thread each, so that costly work cannot hold up cheap work. Every job enters the quick
lane. One that is known to be costly, or turns out to be, moves to the slow lane.
"""

import asyncio
import gc
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from constgnn.operations.engine import Engine, lower_priority
from constgnn.operations.work import Reply, Results, Task, Work
from constgnn.scheduling.audit import Audit
from constgnn.scheduling.jobs import Job, JobQueue
from constgnn.scheduling.metrics import Metrics
from constgnn_models.answers import Limits, Postponed
from constgnn_models.warmup import warm_up
from constgnn_storage.errors import Overloaded
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.sampling.meter import store_clock

_QUICK_ITEM = 50_000
"""The most queries that the quick lane spends on one item of unknown cost: a few milliseconds."""
_QUICK_BATCH = 100_000
"""The queries that a batch of the quick lane is expected to make."""
_ITEMS_AT_ONCE = 64
_FIRST_GUESS = 1000
_SLOW_SHARE_OF_QUEUE = 16
_TASKS_REMEMBERED = 1024
_Outcome = tuple[Job, tuple[Results, int] | Exception]


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class Worker:
    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine, self._metrics = engine, metrics
        self._audit = Audit(engine.settings, metrics)
        size = engine.settings.queue_size
        self._quick, self._slow = JobQueue(size), JobQueue(max(1, size // _SLOW_SHARE_OF_QUEUE))
        self._item_costs: dict[Task, float] = {}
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
        await asyncio.to_thread(warm_up, self._engine.device)
        gc.collect()
        gc.freeze()  # a full collection would walk all of torch and numba, and stall requests for 0.2 s
        for thread in self._threads:
            thread.start()

    async def stop(self) -> None:
        """Returns once all that was queued is answered."""
        for queue, thread in zip((self._quick, self._slow), self._threads, strict=True):
            queue.close()
            await asyncio.to_thread(thread.join)

    def at_once(self, work: Work) -> Reply | None:
        """The reply to a little work that needs no hand-over to a lane. None if it is not such work."""
        if not work.many and (lone := work.task.one_row(self._engine, work.items[0])):
            self._audit.offer_row(*lone)
            self._metrics.answered_from_row(lone[0]["degree"])
            return lone[0]
        if len(work.items) > _ITEMS_AT_ONCE or (results := work.at_once(self._engine)) is None:
            return None
        if results.embeddings:
            self._audit.offer(*results.embeddings)
        self._metrics.answered(results, list(range(len(work.items))))
        return work.reply(results)

    def submit(self, work: Work) -> asyncio.Future[tuple[Results, int]]:
        """A caller that gives up settles or cancels the future, and its job is dropped."""
        job = Job(work, self._loop.create_future(), time.perf_counter())
        self._quick.put(job)
        return job.future

    def _quick_lane(self) -> None:
        while not self._quick.finished:
            if job := self._quick.take():
                self._guarded([job], self._run_quick)

    def _slow_lane(self) -> None:
        lower_priority()
        while not self._slow.finished:
            if job := self._slow.take(self._audit.pause()):
                self._guarded([job], partial(self._run, "slow"))
            else:
                self._audit.step()

    def _guarded(self, jobs: list[Job], run: Callable[[list[Job]], None]) -> None:
        """An error belongs to the callers of its batch, and must not end the lane."""
        try:
            run(jobs)
        except Exception as error:
            self._loop.call_soon_threadsafe(_deliver, [(job, error) for job in jobs])

    def _run_quick(self, jobs: list[Job]) -> None:
        """Grow the batch of one in `jobs` to the lane's cost and run it, or pass it to the slow lane."""
        task, items, _ = jobs[0].work
        if len(self._item_costs) > _TASKS_REMEMBERED:
            self._item_costs.clear()
        if (cost := task.cost(self._engine)) is None:
            cost = self._item_costs.setdefault(task, _FIRST_GUESS)
        if cost * len(items) > _QUICK_BATCH:
            self._slow.put(jobs[0])
            return
        room = min(_QUICK_BATCH / max(cost, 1), self._engine.settings.max_batch) - len(items)
        jobs += self._quick.take_like(task, room)
        self._run("quick", jobs)

    def _run(self, lane: str, jobs: list[Job]) -> None:
        batch = Work(jobs[0].work.task, [item for job in jobs for item in job.work.items])
        started, stored = time.perf_counter(), store_clock.seconds
        limits = Limits(_QUICK_ITEM if lane == "quick" else WHOLE, partial(_check_wanted, jobs))
        results, store_seconds = batch.run(self._engine, limits), store_clock.seconds - stored
        self._metrics.batch(len(batch.items), store_seconds, time.perf_counter() - started - store_seconds)
        if results.embeddings:
            self._audit.offer(*results.embeddings)
        self._learn(batch.task, results)

        postponed = {row for row, error in results.errors.items() if isinstance(error, Postponed)}
        outcomes, answered, end = list[_Outcome](), list[int](), 0
        for job in jobs:
            rows = range(end, end := end + len(job.work.items))
            if postponed.isdisjoint(rows):
                self._metrics.waited(lane, started - job.queued)
                outcomes.append((job, (results, rows.start)))
                answered += rows
                continue
            try:
                self._slow.put(job)  # it starts again whole, so that it reads one version
            except Overloaded as error:
                outcomes.append((job, error))
        self._metrics.answered(results, answered)
        self._loop.call_soon_threadsafe(_deliver, outcomes)

    def _learn(self, task: Task, results: Results) -> None:
        """Only a task that cannot state its cost has an entry."""
        old = self._item_costs.get(task)
        if old is not None and results.counts is not None and len(results.counts):
            cost = min(int(results.counts.sum()) / len(results.counts), _QUICK_ITEM)
            self._item_costs[task] = (3 * old + cost) / 4


def _check_wanted(jobs: list[Job]) -> None:
    if all(job.future.done() for job in jobs):
        raise _Abandoned


def _deliver(outcomes: Sequence[_Outcome]) -> None:
    for job, outcome in outcomes:
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
