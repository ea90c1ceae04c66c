"""Reads from an index after writes, beside PyG, a cache and an earlier revision."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import callers
import inputs
import pyg_process
from compare_sides import Side, User, killed_after
from constgnn import Local
from constgnn_storage.arrays import Floats
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.redis import RedisStore
from pyg_process import WIDTH
from servers import bare, port_of, redis_server
from trained import Case, seconds
from workload import WORK, print_row, processor

_MODELS = {2: "sage", 3: "sage3"}
_KEY = "a-read-key-for-the-benchmark"
_CLIENT = """
import constgnn, sys, time
client = constgnn.Client(sys.argv[1], sys.argv[2])
for line in sys.stdin:
    nodes, began = line.split(), time.perf_counter()
    client.embed_many(nodes, epsilon=float(sys.argv[3])).matrix
    print(time.perf_counter() - began, flush=True)
"""
TABLES: dict[str, list[dict[str, str]]] = defaultdict(list)
Timer = Callable[[list[Any]], list[float]]
"""From some requests to the seconds of each."""


def race(sides: dict[str, Timer], requests: Any, turns: int) -> dict[str, Any]:
    """Microseconds by side. They take turns, after one to warm up. PyG counts with trimming or without."""
    spent = defaultdict(list)
    for turn in np.array_split(requests, turns + 1):
        for name, side in sides.items():
            spent[name].append(side(turn))
    times = {name: 1e6 * np.concatenate(each[1:]) for name, each in spent.items()}
    return times | ({"PyG": min(times["PyG"], times["trimmed"], key=np.median)} if "PyG" in times else {})


def timer(action: Callable[[Any], object]) -> Timer:
    return lambda turn: [seconds(action, request) for request in turn.astype(str).tolist()]


class Bench:
    """One graph and model. The revision has a home of its own, which is loaded once the writes are done."""

    def __init__(self, label: str, case: Case, peer: Callable[..., Any], layers: int, base: Side) -> None:
        self.label, self.case, self.peer, self.base = label, case, peer, base
        self.layers = layers
        self.random, self.base_home = np.random.default_rng(0), WORK / "changed-base"
        self.writer, self.reader = case.load(self.outputs), Local(case.home, device="cpu")
        self.tolerance = self.writer.index().tolerance
        self.cache: Floats = self.reader.embed_many(range(len(case.features)), epsilon=self.tolerance).matrix
        self.places = {str(node): node for node in range(len(self.cache))}
        case.arrive_all(self.writer)
        case.churn(self.writer)
        self.writer.close()  # it waits for any compaction, which would take a core from the readers
        peer("graph", case.edges, case.features)
        shutil.rmtree(self.base_home, ignore_errors=True)
        with killed_after(User(base, self.base_home, "", 16e9, None)) as user:
            flags = {"source": "pyg", "aggregator": "mean", "activation": "relu"}
            steps = ("load", (case.edges, case.features), {}), ("import_state_dict", (case.weights,), flags)
            user("time", [*steps, ("index", (), {"tolerance": self.tolerance})])

    def outputs(self, edges: Any) -> Floats:
        self.peer("graph", edges, self.case.features)
        self.peer("model", "GraphSAGE", self.layers, self.case.weights)
        return self.peer("whole_graph")[0]

    def add(self, table: str, **cells: str) -> None:
        TABLES[table].append({"graph": self.label} | {k.replace("_", " "): v for k, v in cells.items()})
        print(table, TABLES[table][-1], file=sys.stderr, flush=True)

    def errors(self) -> None:
        nodes, truth = self.case.nodes, self.peer("whole_graph")[0]
        rows, norm = self.reader.embed_many(nodes, epsilon=self.tolerance), np.sqrt((truth**2).sum(1).mean())
        ours, stale = (
            np.linalg.norm(each - truth[nodes], axis=1) for each in (rows.matrix, self.cache[nodes])
        )
        self.add(
            "errors, as shares of the typical norm",
            worst=f"{ours.max() / norm:.2%}",
            over_its_bound=f"{(ours / rows.error_bounds).max():.4f}",
            the_caches_worst=f"{stale.max() / norm:.0%}",
            cached_rows_past_the_tolerance=f"{np.mean(stale > self.tolerance):.0%}",
        )

    def in_process(self) -> None:
        embed, many, options = self.reader.embed, self.reader.embed_many, {"epsilon": self.tolerance}
        with killed_after(User(self.base, self.base_home, "", 16e9, None)) as user:

            def others(method: str) -> dict[str, Timer]:
                return {
                    "base": lambda turn: user(
                        "time", [(method, (r,), options) for r in turn.astype(str).tolist()]
                    ),
                    "PyG": lambda turn: self.peer("seconds", list(turn.reshape(len(turn), -1)), False),
                    "trimmed": lambda turn: self.peer("seconds", list(turn.reshape(len(turn), -1)), True),
                }

            user("time", [("embed_many", (self.case.nodes,), options)])  # both sides have read every row once
            sides = {
                "": timer(partial(embed, **options)),
                "cache": timer(lambda n: self.cache[self.places[n]]),
            }
            one = race(sides | others("embed"), self.random.choice(self.case.nodes, 6000), 5)
            sides = {
                "": timer(lambda nodes: many(nodes, **options).matrix),
                "cache": timer(lambda nodes: self.cache[[self.places[node] for node in nodes]]),
            }
            count = 40 if len(self.case.edges) < 10**6 and self.case.features.shape[1] < 1000 else 12
            batch = race(sides | others("embed_many"), self.batches(count), 1)
        p50, p99 = ({name: np.percentile(times, at) for name, times in one.items()} for at in (50, 99))
        self.add(
            "one node",
            p50_us=f"{p50['']:.0f}",
            p99_us=f"{p99['']:.0f}",
            revision=f"{p50['base'] / p50['']:.1f}x",
            PyG_at_p50=f"{p50['PyG'] / p50['']:.0f}x",
            at_p99=f"{p99['PyG'] / p99['']:.0f}x",
            cache_us=f"{p50['cache']:.1f}",
        )
        p50 = {name: np.median(times) for name, times in batch.items()}
        self.add(
            "1,024 nodes",
            us=f"{p50['']:.0f}",
            revision=f"{p50['base'] / p50['']:.1f}x",
            PyG=f"{p50['PyG'] / p50['']:,.0f}x",
            time_over_the_caches=f"{p50[''] / p50['cache']:.1f}",
        )

    def batches(self, count: int) -> Any:
        return np.array([self.random.choice(self.case.nodes, 1024, replace=False) for _ in range(count)])

    def over_http(self) -> None:
        """With a key, and the server's defaults, so requests are logged, counted and audited."""
        nodes, body = self.random.choice(self.case.nodes, 20_000).tolist(), {"epsilon": self.tolerance}
        requests = [callers.post(f"/embed/{node}", body, _KEY) for node in nodes]
        with (
            killed_after(Serving(Side.of_tree(), self.case.home)) as ours,
            killed_after(Serving(self.base, self.base_home)) as old,
            bare(len(self.cache), WIDTH) as bare_port,
        ):

            def turn(connections: int) -> list[float]:
                return [
                    callers.start(port, requests, connections, 1)().rate for port in (ours.port, bare_port)
                ]

            turn(16)
            rates = [np.median([turn(count) for _ in range(3)], axis=0) for count in (1, 16, 64)]
            clients = {"": ours.client(self.tolerance), "base": old.client(self.tolerance)}
            batch = {name: np.median(times) for name, times in race(clients, self.batches(120), 3).items()}
        self.add(
            "HTTP, at 1, 16 and 64 connections",
            answers_a_second=" / ".join(f"{rate:,.0f}" for rate, _ in rates),
            share_of_the_bare_route=" / ".join(f"{rate / theirs:.0%}" for rate, theirs in rates),
            Client_1024_nodes_ms=f"{batch[''] / 1000:.1f}",
            revision=f"{batch['base'] / batch['']:.1f}x",
        )

    def on_redis(self) -> None:
        with redis_server() as (url, client), EmbeddedStore(self.case.home / "graphs") as store:
            store.copy("default", RedisStore(url))
            client.mset({node: row.tobytes() for node, row in zip(self.places, self.cache, strict=True)})
            with Local(self.case.home, store=url, device="cpu") as gnn:
                sides = {"": timer(partial(gnn.embed, epsilon=self.tolerance)), "GET": timer(client.get)}
                times = race(sides, self.random.choice(self.case.nodes, 6000), 5)
        ours, get = np.median(times[""]), np.median(times["GET"])
        self.add("Redis", p50_us=f"{ours:.0f}", GET_us=f"{get:.0f}", time_over_a_GET=f"{ours / get:.1f}")

    def top_ten(self) -> None:
        """Epsilon is a twentieth of the square of the typical norm, which is a hundred tolerances."""
        nodes, spent, certified = self.case.nodes, [], []
        for source in self.random.choice(nodes, 41).tolist():
            self.writer.change(add_edges=self.random.choice(nodes, (1, 2)))
            began = time.perf_counter()
            reply = self.reader.score(source, top=10, epsilon=500 * self.tolerance**2)
            ours = time.perf_counter() - began
            spent.append(
                (ours, seconds(lambda at: np.argpartition(self.cache @ self.cache[at], -10), source))
            )
            certified.append(reply.top_certified)
        ours, theirs = 1000 * np.median(spent[1:], axis=0)
        self.add(
            "a top ten over all nodes, after a write",
            first_ms=f"{1000 * spent[0][0]:.0f}",
            ms=f"{ours:.1f}",
            numpy_ms=f"{theirs:.1f}",
            time_over_numpys=f"{ours / theirs:.1f}",
            certified=f"{np.mean(certified):.0%}",
        )

    def starting(self) -> None:
        """The revision's graph was loaded whole, so ours is compacted: neither has a log to replay."""
        with EmbeddedStore(self.case.home / "graphs") as store:
            store.compact("default")
        for side, home in (Side.of_tree(), self.case.home), (self.base, self.base_home):
            line = [sys.executable, "-m", "constgnn", "embed", "0", "--home", home]
            run = partial(subprocess.run, line, env=side.variables, cwd=WORK, capture_output=True, check=True)
            command, starts = np.median([seconds(run) for _ in range(5)]), []
            with tempfile.TemporaryDirectory(dir=WORK) as empty:
                for variables in [{}] * 3 + [{"NUMBA_CACHE_DIR": empty}]:
                    with killed_after(Serving(side, home, variables)) as server:
                        starts.append((server.answered, server.ready, server.resident()))
            (answered, ready, resident), cold = np.median(starts[:3], axis=0), starts[3]
            self.add(
                "starting",
                side=side.name,
                embed_s=f"{command:.2f}",
                first_answer_s=f"{answered:.2f}",
                ready_s=f"{ready:.2f}",
                worker_MB=f"{resident / 1e6:.0f}",
                with_no_kernels_first_answer_s=f"{cold[0]:.1f}",
                with_no_kernels_ready_s=f"{cold[1]:.1f}",
            )


class Serving:
    """`constgnn serve` of one side, with the seconds until its first answer and until it was ready."""

    def __init__(self, side: Side, home: Path, variables: dict[str, str] | None = None) -> None:
        line = [sys.executable, "-m", "constgnn", "serve", "--home", str(home), "--port", "0"]
        self._start = partial(subprocess.Popen, cwd=WORK, stdout=subprocess.PIPE, text=True)
        self._variables = side.variables | {"CONSTGNN_READ_KEYS": _KEY} | (variables or {})
        with httpx.Client(headers={"Authorization": f"Bearer {_KEY}"}, trust_env=False, timeout=None) as http:
            began = time.perf_counter()
            self._processes = [self._start(line, env=self._variables, stderr=subprocess.DEVNULL)]
            self.port = port_of(self._processes[0])
            self._url = f"http://127.0.0.1:{self.port}"
            http.post(f"{self._url}/embed/0").raise_for_status()
            self.answered = time.perf_counter() - began
            while not http.get(f"{self._url}/readyz").is_success:
                time.sleep(0.05)
            self.ready = time.perf_counter() - began

    def resident(self) -> int:
        status = Path(f"/proc/{self._processes[0].pid}/status").read_text()
        return 1024 * int(re.findall(r"VmRSS:\s+(\d+)", status)[0])

    def client(self, epsilon: float) -> Timer:
        """That side's own `Client`, in a process of its own."""
        line = [sys.executable, "-c", _CLIENT, self._url, _KEY, str(epsilon)]
        self._processes.append(process := self._start(line, env=self._variables, stdin=subprocess.PIPE))

        def ask(nodes: Any) -> float:
            print(*nodes, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        return lambda turn: list(map(ask, turn))

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
            with suppress(OSError):
                process.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [f"{name}/2" for name in (*inputs.REAL, inputs.GENERATED)] + [f"{inputs.GENERATED}/3"]
    parser.add_argument("cases", nargs="*", default=usual, help="GRAPH/LAYERS")
    parser.add_argument("--data", type=Path, help="the folder that holds nodes/NAME.npz")
    parser.add_argument("--revision", default="d9e027f", help="the commit to compare with")
    options = parser.parse_args()
    assert os.environ.get("OMP_NUM_THREADS") == "1", "set OMP_NUM_THREADS=1, as `make bench-index` does"
    warnings.simplefilter("ignore")
    print(processor())
    with pyg_process.start() as peer:
        for name, layers in (each.split("/") for each in options.cases):
            (weights,) = inputs.trained(name, [_MODELS[int(layers)]], options.data).values()
            case = Case(weights, *inputs.read_graph(name, options.data), graphs=("default",))
            bench = Bench(
                f"{name}, {layers} layers", case, peer, int(layers), Side.of_revision(options.revision)
            )
            parts = [bench.errors, bench.in_process, bench.over_http]
            parts += [bench.top_ten, bench.starting] * (name == inputs.GENERATED and layers == "2")
            for part in parts + [bench.on_redis] * (name != inputs.GENERATED):
                part()
            bench.writer.close()
    for title, rows in TABLES.items():
        print(f"\n{title}")
        for cells in rows[0], *(row.values() for row in rows):
            print_row(*cells)


if __name__ == "__main__":
    main()
