"""How the worker's time is shared. These tests look at order and counts, and never at the clock."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack

import pytest

from constgnn import Local
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.work import Results, Task, Work
from constgnn.scheduling.jobs import Job, JobQueue
from constgnn.scheduling.metrics import Metrics
from constgnn.scheduling.slow_lane import PLACES, SlowLane
from constgnn.scheduling.worker import Worker
from constgnn.settings import read_settings
from constgnn_models.answers import Ask, Limits
from constgnn_models.registry import Registry
from constgnn_storage.errors import Overloaded
from support.processes import scrape, service, wait_until
from support.random_balls import untrained

DAYS = [("/estimate/local-clustering", {"epsilon": 1e-6}), ("/classify-graph", {"epsilon": 1e-5})]
HUBS = list(range(4096))
COSTLY = [
    ("/embed", {"nodes": HUBS, "epsilon": 0}),
    ("/embed", {"nodes": HUBS[:64], "epsilon": 0, "assume": {"add_edges": [[0, 19999]]}}),
    ("/score", {"source": 0, "targets": HUBS, "epsilon": 0}),
]


@pytest.fixture
def loop():
    loop = asyncio.new_event_loop()
    yield loop
    loop.close()


@pytest.fixture
def job(loop):
    """The name's first letter is the caller."""
    return lambda name, seconds=1: Job(Work(None, [name]), name[0], loop.create_future(), 0, seconds)


def refused(loop, jobs):
    loop.run_until_complete(asyncio.sleep(0))
    return [
        job.work.items[0] for job in jobs if job.future.done() and type(job.future.exception()) is Overloaded
    ]


class Rehearsal:
    """A slow lane whose jobs run until they are told to end, by a clock that the test moves."""

    def __init__(self):
        self.now, self.started, self.ended, self.over = 0, [], set(), threading.Event()
        self.lane = SlowLane(8, self.run, lambda: self.now)

    def run(self, job, checkpoint):
        self.started.append(name := job.work.items[0])
        while name not in self.ended and not self.over.wait(0.001):
            checkpoint()

    def put(self, *jobs):
        for job in jobs:
            self.lane.put(job)

    def start(self, number):
        """The job that was started at this turn, from 1."""
        return wait_until(lambda: self.started[number - 1 : number], 30)[0]


@pytest.fixture
def slow():
    yield (rehearsal := Rehearsal())
    rehearsal.over.set()
    rehearsal.lane.close()


def test_callers_take_turns_in_the_quick_lane(job):
    queue = JobQueue(8)
    for name in ["a1", "a2", "a3", "a4", "b1", "b2", "c1"]:
        queue.put(job(name))
    assert [queue.take().work.items[0] for _ in range(7)] == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_a_full_queue_refuses_the_caller_who_fills_it(loop, job):
    queue, jobs = JobQueue(3), [job(name) for name in ["a1", "a2", "a3", "b1", "a4"]]
    for each in jobs:
        queue.put(each)
    assert refused(loop, jobs) == ["a3", "a4"]


def test_a_flood_takes_two_places_and_another_caller_starts_at_once(loop, job, slow):
    slow.put(*(jobs := [job(f"a{number}") for number in range(12)]), job("b", 100))
    slow.start(3)
    assert sorted(slow.started) == ["a0", "a1", "b"] and refused(loop, jobs) == ["a10", "a11"]


def test_a_short_job_displaces_a_long_one_of_the_same_caller_which_starts_again(job, slow):
    slow.put(job("a-oldest"), job("a-long"))
    slow.start(2)
    slow.put(job("a-short", 0.1))
    assert slow.start(3) == "a-short"
    slow.ended.add("a-short")
    assert slow.start(4) == "a-long" and slow.started.count("a-oldest") == 1


def test_a_job_that_understated_its_cost_is_displaced_once_it_has_run_long(job, slow):
    slow.put(job("a-oldest"), job("a-understated", 0), job("a-honest"))
    slow.start(2)
    slow.now = 5
    assert slow.start(3) == "a-honest"


def test_with_every_place_taken_a_new_caller_is_next(job, slow):
    hogs = "abcdefgh"[:PLACES]
    slow.put(*(job(f"{hog}{number}") for hog in hogs for number in range(3)))
    slow.start(2 * PLACES)
    slow.put(job("z-long", 100), job("y-short", 0.1))
    assert slow.start(2 * PLACES + 1) == "y-short"
    slow.ended.add("a0")
    assert wait_until(lambda: "z-long" in slow.started, 30)


class Understated(Task):
    """It claims to be free. In the quick lane it never ends."""

    def cost(self, engine):
        return 0

    def run(self, engine, items, limits):
        while limits.most_queries < Limits().most_queries:
            limits.checkpoint()
        return Results({"lane": "slow"})


def test_work_that_understated_its_cost_leaves_the_quick_lane(hub_home):
    async def answer(worker, work):
        worker.start()
        reply = work.reply(*await worker.submit(work, "a"))
        await worker.stop()
        return reply

    with (engine := Engine(read_settings(home=hub_home, device="cpu"))).store as store:
        assert asyncio.run(answer(Worker(engine, Metrics(store)), Work(Understated()))) == {"lane": "slow"}


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_a_repeated_node_is_read_once_and_answered_as_if_alone(hub_home, epsilon):
    def ask(items):
        work, reads = Work(Embed("default", "default", Ask(epsilon)), items, many=True), []
        replies = work.reply(work.run(engine, Limits(checkpoint=lambda: reads.append(1))))["results"]
        return [{**each, "embedding": list(each.get("embedding", ()))} for each in replies], len(reads)

    items = [("0", 1), ("nobody", 1), ("0", 2), ("19999", 1)]
    with (engine := Engine(read_settings(home=hub_home, device="cpu"))).store:
        once, reads = ask(items)
        assert ask(items * 50) == (once * 50, reads)


@pytest.fixture(scope="module")
def client(hub_home):
    Registry(hub_home / "models").save("rbs", untrained())
    with Local(hub_home) as local:
        local.index(tolerance=0.01)
    settings = {"READ_KEYS": "hog,other", "TIMEOUT_SECONDS": "3600", "QUEUE_SIZE": "64", "AUDIT_SHARE": "0"}
    variables = {f"CONSTGNN_{name}": value for name, value in settings.items()}
    with service("--home", hub_home, "--max-queries", 10**15, **variables) as running:
        running.client.headers["Authorization"] = "Bearer other"
        yield running.client


def test_rows_of_an_index_cost_one_query_each_and_stay_in_the_quick_lane(client):
    before = scrape(client)
    replies = client.post("/embed", json={"nodes": 2 * HUBS[:1024], "epsilon": 0.01}).json()["results"]
    quick = 'constgnn_queue_seconds_count{lane="quick"}'
    assert [reply["queries"]["total"] for reply in replies] == [1] * 2048
    assert scrape(client)[quick] == before.get(quick, 0) + 1


@pytest.mark.parametrize("key", ["hog", "other"], ids=["another key", "the same key"])
def test_slow_requests_are_answered_behind_a_flood_that_would_take_days(client, key):
    def overloaded():
        return scrape(client)['constgnn_refusals_total{code="overloaded"}']

    before, asked = overloaded(), {"nodes": list(range(16000, 16256)), "epsilon": 0}
    alone = client.post("/embed", json=asked).json()
    with ExitStack() as stack:
        for path, body in DAYS * 2 + COSTLY * (key == "hog") + DAYS * 2:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
            connection.sendall(
                f"{head}Content-Length: {len(text := json.dumps(body))}\r\n\r\n{text}".encode()
            )
        wait_until(lambda: overloaded() > before)
        assert client.post("/embed", json=asked).json() == alone
        assert client.post("/embed/0", json={"epsilon": 0}).json()["exact"]
        assert client.post("/score", json={"source": 9, "targets": asked["nodes"], "epsilon": 0}).is_success
