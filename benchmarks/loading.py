"""`constgnn load`: seconds and peak memory at two sizes, ten times apart, and their ratios."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

WORK = Path(__file__).parent / ".work"
FORMATS = ("csv", "parquet", "npy")
WIDTH = 16
ROWS_AT_ONCE = 1 << 22


def write_graph(folder: Path, edges: int, formats: list[str]) -> None:
    """A tenth as many nodes as edges, in random order. One end is uniform, the other has weight rank^-0.9."""
    random, nodes = np.random.default_rng(0), edges // 10
    ends = np.empty((2, edges), np.int32)
    for start in range(0, edges, ROWS_AT_ONCE):
        sources, targets = ends[:, start : start + ROWS_AT_ONCE]
        sources[:] = random.integers(nodes, size=len(sources))
        targets[:] = (1 + random.random(len(targets)) * (nodes**0.1 - 1)) ** 10 - 1
    np.save(folder / "features.npy", random.random((nodes, WIDTH), np.float32))
    table = pa.table({"source": ends[0], "target": ends[1]})
    if "csv" in formats:
        pyarrow.csv.write_csv(table, folder / "edges.csv")
    if "parquet" in formats:
        pq.write_table(table, folder / "edges.parquet", use_dictionary=False)
    if "npy" in formats:
        np.save(folder / "edges.npy", ends)


def load(edges: Path) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB, mapped files included. Linux counts it in KiB."""
    with tempfile.TemporaryDirectory(dir=WORK) as home, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "constgnn", "load", str(edges), "--home", home]
        command += ["--features", str(edges.with_name("features.npy"))]
        os.sync()
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def measure(edges: int, formats: list[str], runs: int) -> dict[str, tuple[float, float]]:
    """The fastest of `runs` for each format."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        # In a process of its own, since a child's peak starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_graph, (Path(folder), edges, formats))
        return {name: min(load(Path(folder, f"edges.{name}")) for _ in range(runs)) for name in formats}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10**7, help="of the smaller graph")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    start_up, memory = measure(1000, ["csv"], 2)["csv"]  # the first run compiles the kernels
    print(f"1,000 edges take {start_up:.1f} s and {memory:,.0f} MB, which every row below includes")
    print("| format | edges | seconds | peak MB | time ratio | memory ratio | ratios without start-up |")
    small = measure(options.edges, options.formats, 1)
    for name, (seconds, peak) in small.items():
        print(f"| {name} | {options.edges:,} | {seconds:.1f} | {peak:,.0f} | | | |", flush=True)
    for name, (seconds, peak) in measure(10 * options.edges, options.formats, 1).items():
        before, low = small[name]
        print(
            f"| {name} | {10 * options.edges:,} | {seconds:.1f} | {peak:,.0f} | {seconds / before:.1f} | "
            f"{peak / low:.1f} | {(seconds - start_up) / (before - start_up):.1f}, "
            f"{(peak - memory) / (low - memory):.1f} |"
        )


if __name__ == "__main__":
    main()
