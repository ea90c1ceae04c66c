"""The Redis store on a server of its own, with appendfsync always: answers beside PyG, writes, and memory."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import redis

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.stores.store import Store
from constgnn_storage.writes import Changes
from embed import Side, race, report
from pyg_peer import PygPeer
from servers import redis_server
from workload import WIDTHS, arguments, prepare, print_row, processor, tenth_of_the_norm

BATCH = 1000


def milliseconds(store: Store, graph: str, changes: Changes) -> float:
    start = time.perf_counter()
    store.apply(graph, changes)
    return 1000 * (time.perf_counter() - start)


def loads(store: Store, client: redis.Redis, data: GraphData) -> None:
    bare = replace(data, features=data.features[:, :0])
    print_row("load", "seconds", "MB", "bytes an edge", "bytes a node")
    for case, graph, threshold in (
        ("directed, no features", replace(bare, directed=True), None),
        ("undirected, no features", bare, None),
        (f"undirected, {WIDTHS[0]} features and means", data, 32),
    ):
        client.flushall()
        before, start = client.info("memory")["used_memory"], time.perf_counter()
        info = store.publish("default", graph, mean_threshold=threshold, seed=1).info
        seconds, used = time.perf_counter() - start, client.info("memory")["used_memory"] - before
        print_row(
            case, f"{seconds:.1f}", f"{used / 1e6:,.0f}", round(used / info.edges), round(used / info.nodes)
        )


def answers(store: Store, embedded: Estimator, data: GraphData, ask: Ask) -> None:
    peer = PygPeer(
        np.stack([data.sources, data.targets]).astype(np.int64), data.features, embedded.network.model
    )
    random, seeds = np.random.default_rng(0), iter(range(10**9))

    def ours(vertices: Ints) -> Floats:
        """With a new handle each time, as a request has."""
        estimator = Estimator(store.open("default"), embedded.network)
        return estimator.embed(list(map(str, vertices.tolist())), ask, next(seeds)).values

    sides: dict[str, Side] = {"constgnn on Redis": ours}
    for trim in False, True:
        sides[f"PyG 25 x 10{', trimmed' * trim}"] = partial(peer.embed, fan_out="25 x 10", trim=trim)
    singles = list(random.choice(len(data.ids), (2000, 1)))
    for side in sides.values():
        for vertices in [np.array([0]), *singles[:50]]:
            side(vertices)
    truth = embedded.embed([str(vertex) for [vertex] in singles], Ask(0, max_queries=10**9)).values
    print_row("case", "side", "p50 ms", "p99 ms", "speed", "error p50", "error p99", "largest")
    report("random node", race(sides, singles, truth, 8, 1), 10 * ask.epsilon)


def batches(store: Store, data: GraphData) -> None:
    """New edges are drawn as the graph's were, so many of them move a hub's sum."""
    more = hub_graph(len(data.ids), 10 * BATCH, 1, seed=1)
    edges = list(zip(map(str, more.sources.tolist()), map(str, more.targets.tolist()), strict=True))
    parts = [edges[start : start + BATCH] for start in range(0, len(edges), BATCH)]
    print_row(f"batches of {BATCH:,}", "edges a second")
    for field in "add_edges", "remove_edges":
        spent = np.median([milliseconds(store, "default", Changes(**{field: part})) for part in parts])
        print_row(field, f"{1000 * BATCH / spent:,.0f}")

    graph = store.open("default")
    print_row("new features for a node", "degree", "sums changed", "ms")
    for vertex in len(data.ids) - 1, 100, 0:
        neighbors = graph.in_lists(np.array([vertex]))[1]
        changes = [Changes([(str(vertex), data.features[other])]) for other in range(1, 6)]
        spent = np.median([milliseconds(store, "default", change) for change in changes])
        print_row(vertex, f"{len(neighbors):,}", f"{(graph.degree(neighbors) > 32).sum():,}", f"{spent:,.1f}")


def hubs(store: Store, client: redis.Redis, network: Network, ask: Ask, top: int) -> None:
    """Stars with leaves of their own, so that only the degree differs."""
    degrees = [10, top // 100, top // 10, top]
    centres = np.repeat(np.arange(len(degrees), dtype=np.int32), degrees)
    leaves = np.arange(len(centres), dtype=np.int32) + len(degrees)
    data = hub_graph(len(centres) + len(degrees), 1, WIDTHS[0])
    store.publish("stars", replace(data, sources=leaves, targets=centres), seed=1)

    added, removed = np.empty((2, len(degrees), 100))
    for turn in range(100):
        for hub in range(len(degrees)):
            edge = [(str(hub), str(len(degrees) + sum(degrees[:hub]) + turn % 10))]
            removed[hub, turn] = milliseconds(store, "stars", Changes(remove_edges=edge))
            added[hub, turn] = milliseconds(store, "stars", Changes(add_edges=edge))
    added, removed = np.median(added, axis=1), np.median(removed, axis=1)
    print_row("degree", "add ms", "ratio", "remove ms", "ratio", "commands an answer", "kB an answer")
    for hub, degree in enumerate(degrees):
        client.config_resetstat()
        for seed in range(10):
            Estimator(store.open("stars"), network).embed([str(hub)], ask, seed)
        stats = client.info("stats")
        moved = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
        times = (
            cell for row in (added, removed) for cell in (f"{row[hub]:.2f}", f"{row[hub] / row[0]:.2f}x")
        )
        print_row(
            f"{degree:,}", *times, f"{stats['total_commands_processed'] / 10:,.0f}", f"{moved / 1e4:,.0f}"
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.set_defaults(nodes=100_000)
    nodes = parser.parse_args().nodes
    engine, data = prepare(nodes).engine(), hub_graph(nodes, 10 * nodes, WIDTHS[0])
    ask, embedded = tenth_of_the_norm(engine), engine.estimator("default", "default")[0]
    with redis_server() as (url, client), RedisStore(url) as store:
        print(f"{processor()}, Redis {client.info()['redis_version']} on loopback, epsilon {ask.epsilon:.4f}")
        loads(store, client, data)
        answers(store, embedded, data, ask)
        batches(store, data)
        hubs(store, client, embedded.network, ask, 10 * nodes)


if __name__ == "__main__":
    main()
