"""`constgnn embed --all`: rows a second and memory, by format and threads, and the price of --joint."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from constgnn.export.threads import cores
from workload import WORK, arguments, prepare, print_row, processor, tenth_of_the_norm


def run(command: list[str]) -> tuple[float, float]:
    """Seconds, and the most anonymous memory seen in MB. Mapped files are the system's to evict."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.split("RssAnon:")[1].split()[0]))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1000


def main() -> None:
    nodes = arguments(__doc__).parse_args().nodes
    workload, every = prepare(nodes), cores()
    epsilon = tenth_of_the_norm(workload.engine()).epsilon
    embed = [sys.executable, "-m", "constgnn", "embed", "--home", str(workload.home), "--device", "cpu"]
    embed += ["--epsilon", str(epsilon)]
    run([*embed, "0", "1"])  # compiles the kernels
    start_up, memory = run([*embed, "0", "1"])
    print(
        f"{processor()}; two nodes take {start_up:.1f} s and {memory:,.0f} MB, which every row below includes"
    )
    print_row("output", "options", "rows", "seconds", "rows a second", "peak MB", "queries")
    cases = [
        ("z.parquet", "--threads 1"),
        ("z.parquet", f"--threads {every}"),
        ("z.parquet", f"--threads {every} --joint"),
        ("z.parquet", f"--threads {every} --shard 10/10"),
        ("z.npy", f"--threads {every}"),
    ]
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        for name, options in cases:
            output = Path(folder) / name
            seconds, memory = run([*embed, "--all", "--output", str(output), *options.split()])
            rows, queries = nodes, ""
            if output.suffix == ".parquet":
                spent = pq.read_table(output, columns=["queries"])["queries"].to_numpy()
                rows, queries = len(spent), f"{spent.sum():,}"
            rate = f"{rows / seconds:,.0f}"
            print_row(name, options, f"{rows:,}", f"{seconds:.1f}", rate, f"{memory:,.0f}", queries)


if __name__ == "__main__":
    main()
