"""The worker that owns the device. It never waits to fill a batch: it takes what has queued up.

It has two lanes, so that costly work cannot hold up cheap work. Every job enters the quick
lane. One that is known to be costly, or turns out to be, moves to the slow lane.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from constgnn.operations.engine import Engine, lower_priority
from constgnn.operations.work import Reply, Results, Task, Work
from constgnn.scheduling.audit import IDLE_SECONDS, Audit
from constgnn.scheduling.jobs import Job, JobQueue
from constgnn.scheduling.metrics import Metrics
from constgnn.scheduling.slow_lane import Displaced, SlowLane
from constgnn_models.answers import Limits, Postponed
from constgnn_storage.graph.reads import WHOLE
from constgnn_storage.sampling.meter import store_clock

_QUICK_ITEM = 50_000
"""The most queries that the quick lane spends on one item of unknown cost: a few milliseconds."""
_QUICK_BATCH = 100_000
"""The queries that a batch of the quick lane is expected to make."""
_QUICK_MOST = 4_000_000
"""The queries that it may make, if every item turns out costlier than expected."""
_QUICK_SECONDS = 0.1
"""The processor time that the quick lane spends on one request."""
_QUERY_SECONDS = 1e-7
"""Roughly what a query takes. It only orders the slow lane."""
_ITEMS_AT_ONCE = 1024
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
        self._quick = JobQueue(size)
        self._slow = SlowLane(max(1, size // _SLOW_SHARE_OF_QUEUE), self._run_slow)
        self._item_costs: dict[Task, float] = {}
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=lane, name=f"constgnn{lane.__name__}", daemon=True)
            for lane in (self._quick_lane, self._audits)
        ]

    @property
    def running(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in self._threads:
            thread.start()

    async def stop(self) -> None:
        """Returns once all that was queued is answered."""
        self._stopping.set()
        self._quick.close()
        for thread in self._threads:
            await asyncio.to_thread(thread.join)
        await asyncio.to_thread(self._slow.close)

    def one_row(self, work: Work) -> Reply | None:
        """The reply to a request for one embedding, if one row gives it without a wait."""
        if work.many or not (lone := work.task.one_row(self._engine, work.items[0], wait=False)):
            return None
        self._audit.offer_row(*lone)
        self._metrics.answered_from_row(lone[0]["degree"])
        return lone[0]

    def at_once(self, work: Work) -> Results | None:
        """The results of a little work that needs no hand-over to a lane. None if it is not such work."""
        if len(work.items) > _ITEMS_AT_ONCE or (results := work.at_once(self._engine)) is None:
            return None
        if results.embeddings:
            self._audit.offer(*results.embeddings)
        self._metrics.answered(results, list(range(len(work.items))))
        return results

    def submit(self, work: Work, caller: Hashable) -> asyncio.Future[tuple[Results, int]]:
        """A caller that gives up settles or cancels the future, and its job is dropped."""
        job = Job(work, caller, self._loop.create_future(), time.perf_counter())
        self._quick.put(job)
        return job.future

    def _quick_lane(self) -> None:
        while not self._quick.finished:
            if job := self._quick.take():
                self._guarded([job], self._run_quick)

    def _audits(self) -> None:
        lower_priority()
        while not self._stopping.wait(self._audit.pause() if self._slow.idle else IDLE_SECONDS):
            if self._slow.idle:
                self._audit.step()

    def _guarded(self, jobs: list[Job], run: Callable[[list[Job]], None]) -> None:
        """An error belongs to the callers of its batch, and must not end the lane."""
        try:
            run(jobs)
        except Displaced:
            raise
        except Exception as error:
            self._loop.call_soon_threadsafe(_deliver, [(job, error) for job in jobs])

    def _run_quick(self, jobs: list[Job]) -> None:
        """Grow the batch of one in `jobs` to the lane's cost and run it, or pass it to the slow lane."""
        task, items, _ = (job := jobs[0]).work
        if len(self._item_costs) > _TASKS_REMEMBERED:
            self._item_costs.clear()
        if (cost := task.cost(self._engine)) is None:
            cost = self._item_costs.setdefault(task, _FIRST_GUESS)
            if cost * len(items) > _QUICK_BATCH and task.reads_rows(self._engine, items[0]):
                cost = 1
        job.seconds = cost * len(items) * _QUERY_SECONDS
        if cost * len(items) > _QUICK_BATCH:
            self._slow.put(job)
            return
        room = min(_QUICK_BATCH / max(cost, 1), self._engine.settings.max_batch) - len(items)
        jobs += self._quick.take_like(task, room)
        most = min(_QUICK_ITEM, _QUICK_MOST // max(sum(len(each.work.items) for each in jobs), 1))
        # In a batch of several requests, the clock cannot tell which is the costly one.
        self._run("quick", jobs, most, _stopwatch() if len(jobs) == 1 else Limits().checkpoint)

    def _run_slow(self, job: Job, checkpoint: Callable[[], None]) -> None:
        self._guarded([job], partial(self._run, "slow", most=WHOLE, checkpoint=checkpoint))

    def _run(self, lane: str, jobs: list[Job], most: int, checkpoint: Callable[[], None]) -> None:
        def check() -> None:
            if all(job.future.done() for job in jobs):
                raise _Abandoned
            checkpoint()

        batch = Work(jobs[0].work.task, [item for job in jobs for item in job.work.items])
        started, stored, limits = time.perf_counter(), store_clock.seconds, Limits(most, check)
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
            else:
                job.seconds += len(postponed.intersection(rows)) * most * _QUERY_SECONDS
                self._slow.put(job)  # it starts again whole, so that it reads one version
        self._metrics.answered(results, answered)
        self._loop.call_soon_threadsafe(_deliver, outcomes)

    def _learn(self, task: Task, results: Results) -> None:
        """Only a task that cannot state its cost has an entry."""
        if (old := self._item_costs.get(task)) is None:
            return
        if results.counts is None:  # it ran out of time
            self._item_costs[task] = (3 * old + _QUICK_ITEM) / 4
        elif len(results.counts):
            cost = min(int(results.counts.sum()) / len(results.counts), _QUICK_ITEM)
            self._item_costs[task] = (3 * old + cost) / 4


def _stopwatch() -> Callable[[], None]:
    """A checkpoint on this thread's processor time. Waiting for a slow store makes no request costly."""
    thread, end = threading.get_ident(), time.thread_time() + _QUICK_SECONDS

    def checkpoint() -> None:
        if threading.get_ident() == thread and time.thread_time() > end:
            raise Postponed(f"it needs more than {_QUICK_SECONDS} s")

    return checkpoint


def _deliver(outcomes: Sequence[_Outcome]) -> None:
    for job, outcome in outcomes:
        job.settle(outcome)
