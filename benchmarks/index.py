"""The index on trained models, through `Local`, beside PyG: building, writes, errors, speed and HTTP."""

import argparse
import os
import shutil
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyg_process
from constgnn import Local
from constgnn_storage.arrays import Doubles, Floats, Ints
from pyg_process import WIDTH
from servers import bare, redis_server, requests_a_second, running
from trained import BATCH, GENERATED, Case, read_graph, seconds
from workload import print_row, processor

Peer = Callable[..., Any]
TABLES = {
    "building": "tolerance | build s | PyG's pass s | ratio | bytes a node",
    "writes": "edges a second | without an index | share | slowest batch ms | one edge ms | without",
    "errors": "worst error over bound | tenth: median queries | largest | misses",
    "speed": "p50 us | p99 us | PyG p50 us | at p50 | at p99 | hub over median | 1,024: ms | PyG ms | speed",
    "without an index": "median queries | p50 us | against PyG | top hub: queries | ms | nodes sampled",
    "HTTP, at 1, 16 and 64 connections": "a second | of the bare route | without an index | of /healthz",
}
REDIS_TABLES = {"Redis": TABLES["writes"] + " | build s | one node: p50 us"}


def writes(case: Case, gnn: Local) -> list[str]:
    """The first of the edges that were held back arrive."""
    case.arrive(gnn, 1, 10)
    singles, batches = case.arrive(gnn, 200, 1), case.arrive(gnn, 40, BATCH)
    ours, plain = (BATCH / batches[graph].mean() for graph in ("default", "plain"))
    one = (f"{1000 * np.median(singles[graph]):.2f}" for graph in ("default", "plain"))
    return [
        f"{ours:,.0f}",
        f"{plain:,.0f}",
        f"{ours / plain:.2f}",
        f"{1000 * batches['default'].max():,.0f}",
        *one,
    ]


def errors(case: Case, gnn: Local, truth: Floats, hubs: Ints, tolerance: float) -> list[str]:
    rows = gnn.embed_many(case.nodes, epsilon=tolerance)
    assert rows[0].queries.total == gnn.embed(hubs[0], epsilon=tolerance).queries.total == 1
    worst = (np.linalg.norm(rows.matrix - truth[case.nodes], axis=1) / rows.error_bounds).max()
    fine = [
        gnn.embed_many(hubs, epsilon=tolerance / 10, seed=seed)
        for seed in range(10 if case.layers < 3 else 1)
    ]
    spent = [answer.queries.total for batch in fine for answer in batch]
    # An exact answer's bound is 0, and float32 rounding is no miss.
    floor = 1e-5 * np.linalg.norm(truth[hubs], axis=1)
    misses = sum(
        (np.linalg.norm(b.matrix - truth[hubs], axis=1) > b.error_bounds + floor).sum() for b in fine
    )
    return [f"{worst:.4f}", f"{np.median(spent):,.0f}", f"{max(spent):,}", f"{misses} of {len(spent)}"]


def race(
    sides: dict[str, Callable[[Ints], object]], peer: Peer, requests: Ints, turns: int
) -> dict[str, Doubles]:
    """Seconds by side. They take turns, after one to warm up. PyG counts with trimming or without."""
    spent = defaultdict(list)
    for turn in np.array_split(requests, turns + 1):
        for name, side in sides.items():
            spent[name].append([seconds(side, vertices) for vertices in turn.tolist()])
        for trim in (False, True):
            spent[f"PyG {trim}"].append(peer("seconds", list(turn), trim))
    times = {name: np.concatenate(each[1:]) for name, each in spent.items()}
    return times | {"PyG": min(times["PyG False"], times["PyG True"], key=np.median)}


def speed(case: Case, gnn: Local, peer: Peer, hub: int, tolerance: float) -> tuple[list[str], list[str]]:
    """With the index, and then without one at ten times the tolerance: a tenth of the typical norm."""
    random, coarse = (
        np.random.default_rng(0),
        {"graph": "plain", "epsilon": 10 * tolerance, "max_queries": 10**9},
    )
    sides = {
        "node": lambda nodes: gnn.embed(nodes[0], epsilon=tolerance),
        "hub": lambda nodes: gnn.embed(hub, epsilon=tolerance),
    }
    one = race(sides, peer, random.choice(case.nodes, (3300, 1)), 10)
    batches = np.array([random.choice(case.nodes, 1024, replace=False) for _ in range(12)])
    many = race({"": lambda nodes: gnn.embed_many(nodes, epsilon=tolerance).matrix}, peer, batches, 3)
    (p50, p99), (peer50, peer99) = (1e6 * np.percentile(one[side], [50, 99]) for side in ("node", "PyG"))
    batch, peer_batch = (1000 * np.median(many[side]) for side in ("", "PyG"))
    indexed = [f"{p50:.0f}", f"{p99:.0f}", f"{peer50:,.0f}", f"{peer50 / p50:.1f}x", f"{peer99 / p99:.1f}x"]
    indexed += [
        f"{1e6 * np.median(one['hub']) / p50:.2f}",
        f"{batch:.2f}",
        f"{peer_batch:,.0f}",
        f"{peer_batch / batch:.0f}x",
    ]

    answers: list[Any] = []
    plain = race(
        {"": lambda nodes: answers.append(gnn.embed(nodes[0], **coarse))}, peer, batches[0, :200, None], 3
    )
    top, ours = gnn.embed(hub, **coarse), np.median(plain[""])
    return indexed, [
        f"{np.median([answer.queries.total for answer in answers]):,.0f}",
        f"{1e6 * ours:,.0f}",
        f"{np.median(plain['PyG']) / ours:.2f}x",
        f"{top.queries.total:,}",
        f"{1000 * seconds(gnn.embed, hub, **coarse):,.1f}",
        f"{np.mean([not answer.exact for answer in answers]):.0%}",
    ]


def over_http(case: Case, tolerance: float) -> list[str]:
    """With the server's defaults, so requests are logged and audited. The four sides take turns."""
    nodes = np.random.default_rng(0).choice(case.nodes, 20_000).tolist()
    with running(case.home, "--device", "cpu") as (_, port), bare(len(case.features), WIDTH) as bare_port:
        sides = [
            partial(requests_a_second, port, body={"epsilon": tolerance}, nodes=nodes),
            partial(requests_a_second, bare_port, body={"epsilon": tolerance}, nodes=nodes),
            partial(requests_a_second, port),
            partial(requests_a_second, port, body={"epsilon": 10 * tolerance, "graph": "plain"}, nodes=nodes),
        ]

        def turn(connections: int) -> list[float]:
            rates = [side(connections=connections, seconds=1) for side in sides]
            time.sleep(0.5)  # for the work that `wrk` left behind
            return rates

        turn(16)
        ours, theirs, health, plain = np.median([[turn(n) for _ in range(3)] for n in (1, 16, 64)], axis=1).T
    cells = (ours, ",.0f"), (ours / theirs, ".0%"), (plain, ",.0f"), (plain / health, ".1%")
    return [" / ".join(format(value, form) for value in values) for values, form in cells]


def on_redis(case: Case, peer: Peer, labels: Ints) -> list[list[str]]:
    with redis_server() as (url, _), train_and_load(case, peer, labels, url) as gnn:
        build = seconds(gnn.index)
        written, tolerance = writes(case, gnn), gnn.graphs()["default"].indexes[0].tolerance
        spent = [seconds(gnn.embed, node, epsilon=tolerance) for node in case.nodes[:1000].tolist()]
    return [[*written, f"{build:.1f}", f"{1e6 * np.median(spent):.0f}"]]


def train_and_load(case: Case, peer: Peer, labels: Ints, store: str | None = None) -> Local:
    case.weights.parent.mkdir(parents=True, exist_ok=True)
    peer("graph", case.edges[: len(case.edges) * 9 // 10], case.features)
    peer("model", case.layers, labels, case.weights)
    return case.load(store)


def against_tolerance_zero(case: Case, gnn: Local, rate: str) -> None:
    gnn.index("plain", tolerance=0)
    pairs = np.random.default_rng(2).choice(case.edges.ravel(), (3, BATCH, 2))
    zero = BATCH / np.mean([seconds(gnn.change, "plain", add_edges=part) for part in pairs])
    print(f"tolerance 0 takes {zero:,.0f} edges a second: {float(rate.replace(',', '')) / zero:.0f}x fewer")
    gnn.drop_index("plain")
    print(
        f"a change to the top hub's features: {seconds(gnn.change, upsert_nodes={0: case.features[1]}):.1f} s"
    )


def measure(case: Case, peer: Peer, labels: Ints) -> list[list[str]]:
    """A row for each of `TABLES`."""
    with (
        train_and_load(case, peer, labels) as writer,
        Local(case.home, device="cpu", max_queries=10**9) as reader,
    ):
        turns = [(seconds(writer.index), peer("whole_graph")[1]) for _ in range(3)]
        (build, whole), (index,) = np.median(turns, axis=0), writer.graphs()["default"].indexes
        building = [index.tolerance, f"{build:.2f}", f"{whole:.2f}", f"{build / whole:.2f}x"]
        written = writes(case, writer)
        case.arrive_all(writer)
        case.churn(writer)
        writer.close()  # it waits for any compaction, which would take a core from the readers
        peer("graph", case.edges, case.features)
        hubs = np.argsort(-np.bincount(case.edges.ravel()))[:10]
        rows = [
            [*building, f"{index.bytes // len(case.features):,}"],
            written,
            errors(case, reader, peer("whole_graph")[0], hubs, index.tolerance),
            *speed(case, reader, peer, int(hubs[0]), index.tolerance),
            over_http(case, index.tolerance),
        ]
        if case.name == GENERATED and case.layers == 2:
            against_tolerance_zero(case, writer, written[0])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds nodes/NAME.npz")
    parser.add_argument("--graphs", nargs="+", default=["tolokers", "github", "amazon_photo", GENERATED])
    parser.add_argument("--layers", nargs="+", type=int, default=[2, 3])
    parser.add_argument("--redis", action="store_true", help="measure writes and reads on Redis instead")
    options, rows = parser.parse_args(), {}
    run, tables = (on_redis, REDIS_TABLES) if options.redis else (measure, TABLES)
    assert os.environ.get("OMP_NUM_THREADS") == "1", "set OMP_NUM_THREADS=1, as `make bench-index` does"
    warnings.simplefilter("ignore")
    print(f"{processor()}, torch {torch.__version__}")
    with pyg_process.start() as peer:
        for name in options.graphs:
            edges, features, labels = read_graph(name, options.data)
            for layers in options.layers:
                rows[name, layers] = run(case := Case(name, layers, edges, features), peer, labels)
                shutil.rmtree(case.home)
                print(name, layers, rows[name, layers], file=sys.stderr)
    for at, (title, columns) in enumerate(tables.items()):
        print(f"\n{title}")
        print_row("graph", "layers", columns)
        for key, measured in rows.items():
            print_row(*key, *measured[at])


if __name__ == "__main__":
    main()
