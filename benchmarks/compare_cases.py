"""What `compare.py` measures. A case is named KIND/GRAPH/MODEL, and each kind is one function here."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np

import callers
from compare_graphs import BATCH, MOVIELENS, PLAIN, Batch, copy_synced, graph_named, loaded_home
from compare_sides import Server, Side, Stopped, User, killed_after
from servers import redis_server
from workload import WORK

CALLERS = 32
_SECONDS_A_MEASURE, _READERS_PAUSE = 3.0, 0.005
_MOST_REQUESTS_A_SECOND = 8000
_BATCHES_COUNTED = 1000
_results_lock = threading.Lock()


class Case:
    """One run of a case. Each side gets a copy of its loaded home, and all is cleared away at the end."""

    def __init__(self, name: str, sides: Sequence[Side], options: argparse.Namespace) -> None:
        self.name, self.sides, self.options, self.ending = name, sides, options, ExitStack()
        self.kind, graph, models = name.split("/")
        self.graph, self.models = graph_named(graph, options.data), models.split(",")
        self.model, self.on_redis = self.models[0], self.kind.startswith("redis")
        self.homes: dict[Side, Path] = {}
        self._stores: dict[Side, str] = {}

    def user(self, side: Side) -> User:
        home = Path(self.ending.enter_context(tempfile.TemporaryDirectory(prefix="case-", dir=WORK)))
        left_out = shutil.ignore_patterns("graphs") if self.on_redis else None
        source = loaded_home(side, self.graph.name)
        shutil.copytree(source, home, ignore=left_out, copy_function=copy_synced, dirs_exist_ok=True)
        store = self.ending.enter_context(redis_server())[0] if self.on_redis else ""
        self.homes[side], self._stores[side] = home, store
        user = User(side, home, store, 1e9 * self.options.memory, self.options.data)
        self.ending.enter_context(killed_after(user))
        if self.on_redis:
            self.graph.load(user)
        self.graph.warm_up(user, self.model)
        return user

    def server(self, side: Side, workers: int = 1) -> Server:
        server = Server(side, self.homes[side], self._stores[side], 1e9 * self.options.memory, workers)
        return self.ending.enter_context(killed_after(server))

    def client(self, server: Server) -> httpx.Client:
        """Each request has a connection of its own, so that all workers get some."""
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{server.port}",
            headers={"Connection": "close"},
            timeout=self.options.patience,
            trust_env=False,
        )
        return self.ending.enter_context(client)

    def indexed(self, side: Side) -> float:
        """Make the side's home ready for a server. Returns an epsilon that one row meets."""
        with killed_after(self.user(side)) as user:
            return (
                1.0 if self.model == PLAIN else _one_row(user("index", self.model, self.options.tolerance)[1])
            )

    def seconds(self, side: Side) -> float:
        given = self.options.base_seconds if side.name == "base" else None
        return self.options.seconds if given is None else given

    def record(self, side: Side, measure: str, **values: Any) -> None:
        line = {"case": self.name, "measure": measure, "side": side.name, "version": side.version}
        line |= {"run": self.options.run, "jobs": self.options.jobs}
        with _results_lock, self.options.results.open("a") as file:
            print(json.dumps(line | values), file=file)
        brief = (f"{key} {value:.4g}" for key, value in values.items() if isinstance(value, int | float))
        print(
            f"{self.name}, {side.name}, {measure}: {', '.join(brief)}", values.get("stopped", ""), flush=True
        )


def through_local(case: Case) -> None:
    """Builds, reads and single edges, at which the sides take turns. Then each side's batches."""
    users = {side: case.user(side) for side in case.sides}
    if case.model != PLAIN:
        tolerance = _builds(case, users)
        if case.options.reads:
            _reads(case, users, tolerance)
    ((way, edges),) = case.graph.batch(0).items()
    singles = [("change", (), {way: edges[at : at + 1]}) for at in range(300)]
    _in_turns(case, users, "one edge", singles, 1)
    for side, user in users.items():
        if case.seconds(side):
            _batches(case, side, user)
        user.kill()
        shutil.rmtree(case.homes[side])


def _builds(case: Case, users: dict[Side, User]) -> float:
    """Returns the tolerance."""
    turns: list[list[tuple[float, float]]] = []
    while not turns or (
        case.options.reads and len(turns) < 9 and np.sum(turns, (0, 1))[0] < _SECONDS_A_MEASURE
    ):
        turns.append([user("index", case.model, case.options.tolerance) for user in users.values()])
    for side, (seconds, tolerance) in zip(users, np.median(turns, axis=0), strict=True):
        case.record(side, "build", seconds=seconds, samples=len(turns), tolerance=tolerance)
    return max(tolerance for _, tolerance in turns[-1])


def _reads(case: Case, users: dict[Side, User], tolerance: float) -> None:
    graph, bare = case.graph, {"model": f"{case.model}-bare"}
    row, nodes = {"model": case.model, "epsilon": _one_row(tolerance)}, graph.nodes(4000, 0)

    def embeds(measure: str, asked: Iterable[Any], turn: int, **options: Any) -> None:
        _in_turns(case, users, measure, [("embed", (node,), options) for node in asked], turn)

    embeds("one row", nodes, 100, **row)
    batches = [("embed_many", (graph.nodes(1024, seed),), row) for seed in range(60)]
    _in_turns(case, users, "1,024 rows", batches, 2)
    embeds("exact", nodes[:400], 1, epsilon=0, **bare)
    if graph.name == MOVIELENS:
        options = {"model": case.model, "target_type": "movie", "top": 10, "exclude_neighbors": True}
        _in_turns(case, users, "top ten", [("score", (f"user:{at}",), options) for at in range(100)], 2)
    elif case.model.startswith("sage"):
        embeds("no index", nodes[400:800], 1, epsilon=10 * tolerance, **bare)
        embeds("top hub, no index", [graph.hub] * 100, 1, epsilon=10 * tolerance, **bare)
        embeds("top hub, a tenth of the tolerance", [graph.hub] * 200, 2, **row | {"epsilon": tolerance / 10})
        embeds("top hub, exact", [graph.hub] * 100, 1, epsilon=0, **bare)


def _one_row(tolerance: float) -> float:
    """Where rows carry their own bounds, those of a few hubs are far above the tolerance."""
    return 1e6 * tolerance or 1.0


def _in_turns(case: Case, users: dict[Side, User], measure: str, calls: Sequence[Any], turn: int) -> None:
    """The same calls for each side, so many at a turn, for a few seconds. The first turn only warms up."""
    spent, began = {side: list[float]() for side in users}, time.perf_counter()
    for number, start in enumerate(range(0, len(calls), turn)):
        for side in list(users)[:: -1 if number % 2 else 1]:
            seconds = users[side]("time", calls[start : start + turn], patience=case.options.patience)
            spent[side] += seconds if number else []
        if not number:
            began = time.perf_counter()
        elif time.perf_counter() - began > _SECONDS_A_MEASURE:
            break
    for side, seconds in spent.items():
        case.record(side, measure, seconds=np.median(seconds), samples=len(seconds))


def _batches(case: Case, side: Side, user: User) -> None:
    """An edge counts if it changed the graph. A batch that was stopped counts as if it had ended then."""
    edges, changed, spent, stopped = user("edges"), [], [], {}
    end = time.perf_counter() + case.seconds(side)
    while not stopped and (began := time.perf_counter()) < end:
        try:
            seconds, now = user("write", case.graph.batch(1 + len(spent)), patience=case.options.patience)
        except Stopped as error:
            seconds, now, stopped = time.perf_counter() - began, edges + BATCH, {"stopped": str(error)}
        spent.append(round(seconds, 6))
        changed.append(abs(now - edges))
        edges = now
    case.record(side, "batches", rate=sum(changed) / sum(spent), spent=spent, changed=changed, **stopped)


def hub_features(case: Case) -> None:
    """The top hub gets another node's features, for as long as a measure lasts and at least once."""
    for side in case.sides:
        with killed_after(case.user(side)) as user:
            if case.model != PLAIN:
                user("index", case.model, case.options.tolerance)
            spent = list[float]()
            while len(spent) < 5 and sum(spent) < _SECONDS_A_MEASURE:
                changes = {"upsert_nodes": {case.graph.hub: np.array(case.graph.features[-1 - len(spent)])}}
                spent.append(user("write", changes, patience=case.options.patience)[0])
        case.record(side, "new features for the top hub", seconds=np.median(spent), samples=len(spent))


def over_http(case: Case) -> None:
    """Reads from 16 callers, in turns. Then single edges from one caller and from many, beside one reader."""
    body = {"model": case.model, "epsilon": max(map(case.indexed, case.sides))}
    reads = [callers.post(f"/embed/{node}", body) for node in case.graph.nodes(20_000, 0)]
    servers = {side: case.server(side) for side in case.sides}
    turns = [[callers.start(each.port, reads, 16, 1)().rate for each in servers.values()] for _ in range(4)]
    for side, rate in zip(servers, np.median(turns[1:], axis=0), strict=True):
        case.record(side, "one row over HTTP, 16 callers", seconds=1 / rate, samples=3)
    for side, server in servers.items():
        seconds, port = case.seconds(side), server.port
        singles = (
            callers.post("/graphs/default/changes", {way: [edge]})
            for number in count()
            for way, edges in _as_json(case.graph.batch(number)).items()
            for edge in edges
        )
        few, many = (
            list(islice(singles, BATCH)),
            list(islice(singles, int(seconds * _MOST_REQUESTS_A_SECOND))),
        )
        idle = callers.start(port, reads, 1, min(seconds, 5), _READERS_PAUSE)()
        callers.start(port, few[:10], 1, seconds)()
        alone = callers.start(port, few[10:], 1, min(seconds, 2))()
        writers = callers.start(port, many, CALLERS, seconds)
        busy, together = callers.start(port, reads, 1, seconds, _READERS_PAUSE)(), writers()
        server.kill()
        case.record(
            side,
            "callers",
            one=alone.rate,
            many=together.rate,
            refused=together.refused + busy.refused,
            idle_p99=np.percentile(idle.waits, 99),
            busy_p99=np.percentile(busy.waits, 99),
        )


def rows_changed(case: Case) -> None:
    """From the server's metrics. A batch is the same share of every graph, and 1,000 make a hundredth."""
    size = max(1, len(case.graph.features) // (10 * _BATCHES_COUNTED))
    for side in case.sides:
        user, numbers = case.user(side), count()
        client = case.client(case.server(side))
        for model in case.models:
            row = {"model": model, "epsilon": _one_row(user("index", model, case.options.tolerance)[1])}
            nodes = [case.graph.hub] * 500
            read = np.median(user("time", [("embed", (node,), row) for node in nodes]))
            rows, edges = _metric(client, "index_rows_sum"), user("edges")
            for number in islice(numbers, case.options.batches):
                _write(client, case.graph.batch(number, size))
            each = (_metric(client, "index_rows_sum") - rows) / (user("edges") - edges)
            case.record(side, f"rows {model}", nodes=len(case.graph.features), rows=each, read=read)
            user("time", [("drop_index", (), {"model": model})])


def heap_and_disk(case: Case) -> None:
    """Two workers take batches, and answer between them. The disk is held to what a compaction leaves."""
    for side in case.sides:
        body = {"model": case.model, "epsilon": case.indexed(side)}
        client, home = case.client(server := case.server(side, workers=2)), case.homes[side]
        before, growth, disk, began = dict[int, int](), [], [], time.perf_counter()
        for number in range(case.options.edges // BATCH):
            _write(client, case.graph.batch(number))
            if case.model != PLAIN:
                client.post(f"/embed/{case.graph.nodes(1, number)[0]}", json=body).raise_for_status()
            if number == 20:  # both workers have loaded their kernels by now
                before = server.heaps()
            if number >= 20 and number % 10 == 0:
                heaps = server.heaps()
                growth.append(max(heaps[pid] - before[pid] for pid in before.keys() & heaps.keys()))
                disk.append(_disk(home / "graphs"))
        seconds = time.perf_counter() - began
        server.kill()
        line = [sys.executable, "-m", "constgnn", "compact", "--home", str(home)]
        subprocess.run(line, env=side.variables, cwd=WORK, check=True, capture_output=True)
        sizes = {"heap": growth[-1], "peak_heap": max(growth), "disk": disk[-1], "peak_disk": max(disk)}
        case.record(
            side, "heap", edges=case.options.edges, took=seconds, **sizes, compacted=_disk(home / "graphs")
        )


def _as_json(batch: Batch) -> Batch:
    return {way: np.asarray(edges).astype(str).tolist() for way, edges in batch.items()}


def _write(client: httpx.Client, batch: Batch) -> None:
    client.post("/graphs/default/changes", json=_as_json(batch)).raise_for_status()


def _metric(client: httpx.Client, name: str) -> float:
    return float(re.findall(rf"^constgnn_{name} (\S+)", client.get("/metrics").text, re.MULTILINE)[0])


def _disk(folder: Path) -> int:
    """The bytes that its files take up. A file with several names counts once."""
    sizes = {}
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(place, name).stat()
                sizes[status.st_ino] = 512 * status.st_blocks
    return sum(sizes.values())


class Kind(NamedTuple):
    run: Callable[[Case], None]
    one_core: bool
    """Whether it may run beside another case."""
    compares: bool = True
    """Whether the revision runs it too."""


KINDS = {
    "local": Kind(through_local, True),
    "hub": Kind(hub_features, True),
    "http": Kind(over_http, False),
    "redis": Kind(through_local, False),
    "redis-http": Kind(over_http, False),
    "rows": Kind(rows_changed, True, compares=False),
    "heap": Kind(heap_and_disk, True, compares=False),
}
