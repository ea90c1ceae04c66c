"""Requests a second over HTTP against /healthz, and the memory that loading and serving take.

Needs Linux and `wrk`. All traffic stays on loopback.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from workload import Workload, arguments, prepare, print_row, processor, tenth_of_the_norm

_SCRIPT = """
wrk.method = "POST"
wrk.body = '{body}'
request = function() return wrk.format(nil, "/embed/" .. math.random(0, {last})) end
"""


@contextmanager
def running(workload: Workload, *options: str) -> Iterator[tuple[int, int]]:
    """A server's process id and port, once it answers."""
    command = [
        sys.executable,
        "-m",
        "constgnn",
        "serve",
        "--home",
        str(workload.home),
        "--port",
        "0",
        *options,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            port = int(re.findall(r":(\d+)", server.stdout.readline())[0])
            for _ in range(600):
                try:
                    post(port, "/plan", {})
                    break
                except ConnectionRefusedError:
                    time.sleep(0.2)
            yield server.pid, port
        finally:
            server.terminate()


def post(port: int, path: str, body: object) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST", path, json.dumps(body))
        reply = connection.getresponse()
        content = reply.read()
        assert reply.status == 200, content
    finally:
        connection.close()


def requests_a_second(port: int, connections: int, script: Path | None) -> float:
    command = ["wrk", "-t1", f"-c{connections}", "-d4s", *(["-s", str(script)] if script else [])]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{port}/healthz"], text=True)
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", output)[0])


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
    script = workload.folder / "embed.lua"
    script.write_text(_SCRIPT.format(body=json.dumps({"epsilon": epsilon}), last=workload.nodes - 1))
    with running(workload, "--device", "cpu") as (pid, port):
        requests_a_second(port, 64, script)
        print_row("connections", "/healthz a second", "/embed/{node} a second", "share")
        for connections in (1, 16, 64):
            turns = [[requests_a_second(port, connections, run) for run in (None, script)] for _ in range(3)]
            health, embed = np.median(turns, axis=0)
            print_row(connections, f"{health:,.0f}", f"{embed:,.0f}", f"{embed / health:.0%}")
        post(port, "/embed", {"nodes": list(range(4096)), "epsilon": epsilon})
        post(port, "/embed/0", {"epsilon": 0})
        mapped, peak = status_megabytes(pid, "RssFile"), status_megabytes(pid, "VmHWM")
        print(
            f"serve, after the 4,096 top hubs in one batch and the top one exactly: "
            f"{status_megabytes(pid, 'RssAnon'):,.0f} MB beside {mapped:,.0f} MB of mapped pages, "
            f"{peak - mapped:,.0f} MB at the peak"
        )


if __name__ == "__main__":
    main()
