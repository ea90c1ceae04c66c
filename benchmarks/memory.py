"""The memory that loading and serving take. Needs Linux."""

import os
import re
import sys
import time
from pathlib import Path

from constgnn import Client
from servers import running
from workload import Workload, arguments, prepare, processor, tenth_of_the_norm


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


def main() -> None:
    workload = prepare(arguments(__doc__).parse_args().nodes)
    print(processor())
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
