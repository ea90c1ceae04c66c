"""The server past its capacity, and with costly requests among cheap ones. All traffic stays on loopback.

Requests leave on a fixed schedule whatever the server's limits, and latency counts from the schedule.
"""

import asyncio
import gc
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import uvloop

from memory import status_megabytes
from servers import running
from workload import arguments, prepare, print_row, processor, tenth_of_the_norm

Request = tuple[str, int, float]
"""A kind, a node and an epsilon."""


class Outcome(NamedTuple):
    kind: str
    status: int
    milliseconds: float


class Traffic:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []

    async def send(self, request: Request, due: float) -> Outcome:
        kind, node, epsilon = request
        while self._idle and time.perf_counter() - self._idle[-1][2] > 2:  # the server closes idle ones
            self._idle.pop()[1].close()
        reader, writer = (
            self._idle.pop()[:2] if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        )
        body = json.dumps({"epsilon": epsilon})
        writer.write(
            f"POST /embed/{node} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        self._idle.append((reader, writer, time.perf_counter()))
        return Outcome(kind, int(head[9:12]), 1000 * (time.perf_counter() - due))

    async def at_rate(self, rate: float, seconds: float, pick: Callable[[int], Request]) -> list[Outcome]:
        start, sent = time.perf_counter(), []
        for number in range(int(rate * seconds)):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            # The timer is coarse, and may wake early.
            sent.append(asyncio.create_task(self.send(pick(number), min(due, time.perf_counter()))))
        return await asyncio.gather(*sent)

    async def capacity(self, pick: Callable[[int], Request]) -> float:
        async def client() -> int:
            answered = 0
            while time.perf_counter() < end:
                answered += (await self.send(pick(answered), 0)).status == 200
            return answered

        end = time.perf_counter() + 5
        return sum(await asyncio.gather(*(client() for _ in range(32)))) / 5


async def fairness(traffic: Traffic, nodes: int, epsilon: float) -> None:
    def cheap(number: int) -> Request:
        return "cheap", random.randrange(nodes), epsilon

    def mixed(number: int) -> Request:
        return ("costly", random.randrange(3), epsilon / 50) if number % 20 == 19 else cheap(number)

    await traffic.at_rate(1000, 5, cheap)
    print_row("200 requests a second", "kind", "statuses", "p50 ms", "p99 ms")
    tails = []
    for name, pick in (("quiet", cheap), ("one in twenty a top hub at epsilon / 50", mixed)):
        outcomes = await traffic.at_rate(200, 25, pick)
        for kind in sorted({outcome.kind for outcome in outcomes}, reverse=True):
            chosen = [outcome for outcome in outcomes if outcome.kind == kind]
            p50, p99 = np.percentile([outcome.milliseconds for outcome in chosen], [50, 99])
            print_row(
                name, kind, dict(Counter(outcome.status for outcome in chosen)), f"{p50:.2f}", f"{p99:.2f}"
            )
        tails.append(p99)
    print(f"the cheap requests' p99 grew {tails[1] / tails[0]:.1f}x")


async def overload(traffic: Traffic, pid: int, epsilon: float, minutes: float) -> None:
    def hubs(number: int) -> Request:
        return "hub", random.randrange(200), epsilon

    capacity = await traffic.capacity(hubs)
    print(f"capacity on the 200 top hubs: {capacity:,.0f} a second; offering twice that")
    print_row("minute", "statuses", "server MB beside mapped pages")
    for part in range(1, 11):
        outcomes = await traffic.at_rate(2 * capacity, 6 * minutes, hubs)
        statuses = dict(Counter(outcome.status for outcome in outcomes))
        print_row(f"{part * minutes / 10:g}", statuses, f"{status_megabytes(pid, 'RssAnon'):.0f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="at twice capacity; 0 skips that part")
    options = parser.parse_args()
    workload = prepare(options.nodes)
    epsilon = tenth_of_the_norm(workload.engine()).epsilon
    random.seed(0)
    gc.freeze()  # or this process's own pauses would count as latency
    print(processor())
    with running(workload.home, "--device", "cpu") as (pid, port):
        uvloop.run(fairness(Traffic(port), workload.nodes, epsilon))
        if options.minutes:
            uvloop.run(overload(Traffic(port), pid, epsilon, options.minutes))


if __name__ == "__main__":
    main()
