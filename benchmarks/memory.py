"""The memory that loading, serving and the largest writes take. Needs Linux."""

import os
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from constgnn import Client, Local
from servers import running
from workload import WORK, Workload, arguments, prepare, processor, tenth_of_the_norm


def status_megabytes(pid: int | str, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def measure_load(workload: Workload) -> None:
    start = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    pid = os.posix_spawn(sys.executable, workload.load_command("default"), os.environ, file_actions=quiet)
    _, status, usage = os.wait4(pid, 0)
    assert status == 0
    stored = sum(path.stat().st_size for path in (workload.home / "graphs/default").rglob("*.npy")) / 1e6
    peak = usage.ru_maxrss * 1024 / 1e6
    print(
        f"load: {time.perf_counter() - start:.1f} s, {stored:,.0f} MB stored, peak {peak:,.0f} MB "
        f"with mapped pages, {peak / stored:.2f}x"
    )


def measure_hub_writes(nodes: int = 10_000, width: int = 4096) -> None:
    """Every node keeps a mean that the hub is part of, so each write rewrites two thirds of the store."""
    random, done, peaks = np.random.default_rng(0), threading.Event(), np.zeros(2)
    edges = [(node, (node + step) % nodes) for node in range(1, nodes) for step in range(1, 18)]
    edges = sorted({*edges, *((node, 0) for node in range(1, nodes))})

    def stored() -> float:
        return sum(path.stat().st_size for path in Path(home).rglob("*") if path.is_file()) / 1e6

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(FileNotFoundError):
                np.maximum(peaks, [status_megabytes(pid, "RssAnon"), stored()], out=peaks)

    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        with Local(home, store="", device="cpu") as gnn:
            gnn.load(edges, random.random((nodes, width), np.float32))
        with running(Path(home), "--device", "cpu") as (pid, port), Client(f"http://127.0.0.1:{port}") as gnn:
            idle, size, start = status_megabytes(pid, "RssAnon"), stored(), time.perf_counter()
            threading.Thread(target=watch, daemon=True).start()
            for _ in range(10):
                gnn.change(upsert_nodes={0: random.random(width)})
            done.set()
    print(
        f"ten writes of a hub's features, {(time.perf_counter() - start) / 10:.1f} s each: files from "
        f"{size:,.0f} to {peaks[1]:,.0f} MB ({peaks[1] / size:.1f}x), memory beside mapped pages from "
        f"{idle:,.0f} to {peaks[0]:,.0f} MB ({(peaks[0] - idle) / size:.1f}x the files more)"
    )


def main() -> None:
    workload = prepare(arguments(__doc__).parse_args().nodes)
    print(processor())
    measure_hub_writes()
    measure_load(workload)
    epsilon = tenth_of_the_norm(workload.engine()).epsilon
    with running(workload.home, "--device", "cpu") as (pid, port), Client(f"http://127.0.0.1:{port}") as gnn:
        gnn.embed_many(range(4096), batch_size=4096, epsilon=epsilon)
        gnn.embed(0, epsilon=0)
        mapped, peak = status_megabytes(pid, "RssFile"), status_megabytes(pid, "VmHWM")
        print(
            f"serve, after the 4,096 top hubs in one batch and the top one exactly: "
            f"{status_megabytes(pid, 'RssAnon'):,.0f} MB beside {mapped:,.0f} MB of mapped pages, "
            f"{peak - mapped:,.0f} MB at the peak"
        )


if __name__ == "__main__":
    main()
