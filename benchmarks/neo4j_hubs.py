"""Hubs in Neo4j: 25 neighbours against ORDER BY rand(), and /embed by degree, attached and mirrored.

Needs Java 17, Maven and the `dev` extra. The first run builds its database, which later runs find again.
"""

import argparse
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import numpy as np

from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.neo4j import Neo4jStore, Source, read_source
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.neo4j_server import Server
from support.neo4j_user import User
from support.processes import service

WIDTHS = [8, 32, 32]
SOURCE = Source("Account", "PAID", "both", "uid", ("x",))
FEATURES = f"[j IN range(1, {WIDTHS[0]}) | sin(i * j * 0.37) / 2]"
PEER = "MATCH (:Account {uid: $hub})-[:PAID]-(other) RETURN other.uid ORDER BY rand() LIMIT 25"


def build(url: str, user: Any, home: Path, degrees: list[int]) -> None:
    """A star for each degree, made with plain Cypher, and then attached and mirrored with the defaults."""
    user("CREATE CONSTRAINT FOR (n:Account) REQUIRE n.uid IS UNIQUE")
    for degree in degrees:
        user(f"WITH $degree AS i CREATE (:Account {{uid: 'hub' + i, x: {FEATURES}}})", degree=degree)
        user(
            "MATCH (hub:Account {uid: 'hub' + $degree}) UNWIND range(1, $degree) AS i CALL (hub, i) { "
            f"CREATE (:Account {{uid: $degree + '-' + i, x: {FEATURES}}})-[:PAID]->(hub) }} "
            "IN TRANSACTIONS OF 20000 ROWS",
            degree=degree,
        )
    with Neo4jStore(url) as store, EmbeddedStore(home / "graphs") as mirror:
        store.attach("default", SOURCE, seed=1)
        mirror.publish("default", read_source(url, SOURCE), seed=1)
    Registry(home / "models").save("default", random_sage(WIDTHS))


def sample(store: Neo4jStore, hub: str, seed: int) -> list[str]:
    """From an id to the ids of 25 neighbours, with all the queries that a request would make."""
    graph = store.open("default")
    vertex = graph.find([hub])
    reads = Reads(vertex, graph.degree(vertex), np.array([25]), np.array([seed], np.uint64))
    return graph.ids(graph.draw(reads)[1])


def milliseconds(call: Callable[[int], object], seconds: float = 2) -> float:
    """The median of at least five calls, each with another seed, after a warm-up."""
    for least in (1, 5):
        times: list[float] = []
        while len(times) < least or sum(times) < seconds / 2:
            start = time.perf_counter()
            call(len(times))
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--degree", type=int, default=1_000_000, help="of the largest hub")
    parser.add_argument("--epsilon", type=float, default=0.1)
    options = parser.parse_args()
    if options.degree < 100:
        parser.error("--degree is at least 100")
    degrees = [10**power for power in range(2, 9) if 10**power < options.degree] + [options.degree]
    folder = WORK / f"neo4j-{options.degree}"
    home = folder / "home"
    if not (built := (home / "models" / "default").exists()):
        shutil.rmtree(folder, ignore_errors=True)
    print(f"{processor()}; Neo4j 5.26 Community on loopback; medians in ms\n")

    with Server(folder / "server", ("-Xmx3g",)) as server:
        with closing(User(server.url)) as user, Neo4jStore(server.url) as store:
            if not built:
                build(server.url, user, home, degrees)
            for seed in range(300):  # the JVM compiles what runs often
                sample(store, "hub100", seed)
                user(PEER, hub="hub100")
            print_row("degree", "25 neighbours", "ORDER BY rand()", "ratio")
            print_row(*["---:"] * 4)
            for degree in degrees:
                hub = f"hub{degree}"
                ours = milliseconds(partial(sample, store, hub))
                peer = milliseconds(lambda seed, hub=hub: user(PEER, hub=hub))  # type: ignore[misc]
                print_row(f"{degree:,}", f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x")

        cells: dict[int, list[str]] = {degree: [] for degree in degrees}
        serving = partial(service, stdout=DEVNULL, stderr=DEVNULL, CONSTGNN_AUDIT_SHARE="0")
        for place in (["--store", server.url], []):
            with serving("--home", home, *place) as (_, client):

                def embed(degree: int, seed: int) -> Any:
                    body = {"epsilon": options.epsilon, "seed": seed}
                    return client.post(f"/embed/hub{degree}", json=body).raise_for_status().json()

                for degree in degrees:
                    queries = embed(degree, 0)["queries"]["total"]
                    cells[degree] += [f"{milliseconds(partial(embed, degree)):.2f}", f"{queries:,}"]
        print(f"\n/embed at epsilon {options.epsilon}. Only the mirror keeps neighbour means.\n")
        print_row("degree", "attached", "oracle queries", "mirrored", "oracle queries")
        print_row(*["---:"] * 5)
        for degree in degrees:
            print_row(f"{degree:,}", *cells[degree])
        server.stop()


if __name__ == "__main__":
    main()
