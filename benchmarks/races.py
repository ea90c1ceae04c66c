"""How many answers lose their bound while 20 batches a second write to what they do not read.

Needs Redis, Java 17, Maven and the `dev` extra.
"""

import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from constgnn import Client, ConstgnnError, Local
from constgnn.operations.home import Home
from constgnn.settings import Settings
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from servers import redis_server, running
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.neo4j_server import Server

NODES, WIDTH, SECONDS, RATE = 10_000, 8, 60, 20


def write(gnn: Local, done: threading.Event) -> float:
    """New features for an isolated node, and at times a new node. Returns the batches a second."""
    start, turn = time.monotonic(), 0
    while not done.wait(start + turn / RATE - time.monotonic()):
        turn += 1
        nodes = ["loner"] if turn % 10 else ["loner", f"new {time.time()}"]
        gnn.change(upsert_nodes={node: [turn % 7 / 100] * WIDTH for node in nodes})
    return turn / (time.monotonic() - start)


def measure(title: str, url: str, home: Path) -> None:
    with Home(Settings(home=home, store=url)).store as store:
        store.publish("default", hub_graph(NODES, 10 * NODES, WIDTH), seed=1)
    with (
        Local(home, store=url, device="cpu") as writer,
        running(home, "--store", url, "--device", "cpu") as (_, port),
        Client(f"http://127.0.0.1:{port}") as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        writer.change(upsert_nodes={"loner": [0] * WIDTH})
        asks = {
            "the top hub": lambda: reader.embed(0),
            "an estimate": lambda: reader.estimate("local-clustering", epsilon=0.02),
        }
        for name, ask in asks.items():
            ask()
            done, outcomes, end = threading.Event(), Counter[str](), time.monotonic() + SECONDS
            rate = pool.submit(write, writer, done)
            while time.monotonic() < end:
                try:
                    answer = ask()
                    outcomes[
                        "lost" if not answer.consistent else "again" if answer.delta > 0.05 else "first"
                    ] += 1
                except ConstgnnError:
                    outcomes["refused"] += 1
            done.set()
            counts = (outcomes[kind] for kind in ("again", "lost", "refused"))
            print_row(f"{title}, {name}", f"{rate.result():.1f}", outcomes.total(), *counts)


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    print(processor())
    print_row("", "batches a second", "answers", "read again", "inconsistent", "refused")
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        home = Path(folder)
        Registry(home / "models").save("default", random_sage([WIDTH, 32, 32]))
        with redis_server() as (url, _):
            measure("Redis", url, home)
        with Server(home / "neo4j") as server:
            measure("Neo4j", server.url, home)


if __name__ == "__main__":
    main()
