"""The index on trained models, through `Local`, beside PyG: builds, finer answers, and no index."""

import argparse
import os
import shutil
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import callers
import inputs
import pyg_process
from constgnn import Local
from constgnn_storage.arrays import Doubles, Floats, Ints
from servers import running
from trained import Case, seconds
from workload import print_row, processor

Peer = Callable[..., Any]
_MODELS = {2: "sage", 3: "sage3"}
TABLES = {
    "building": "tolerance | build s | PyG's pass s | ratio | bytes a node",
    "errors": "worst error over bound | tenth: median queries | largest | misses",
    "without an index": "median queries | p50 us | against PyG | top hub: queries | ms | nodes sampled",
    "HTTP without an index, at 1, 16 and 64 connections": "a second | of /healthz",
}


def errors(case: Case, gnn: Local, truth: Floats, hubs: Ints, tolerance: float, seeds: int) -> list[str]:
    rows = gnn.embed_many(case.nodes, epsilon=tolerance)
    assert rows[0].queries.total == gnn.embed(hubs[0], epsilon=tolerance).queries.total == 1
    worst = (np.linalg.norm(rows.matrix - truth[case.nodes], axis=1) / rows.error_bounds).max()
    fine = [gnn.embed_many(hubs, epsilon=tolerance / 10, seed=seed) for seed in range(seeds)]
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


def speed(case: Case, gnn: Local, peer: Peer, hub: int, tolerance: float) -> list[str]:
    """Without an index, at ten times the tolerance: a tenth of the typical norm."""
    coarse = {"graph": "plain", "epsilon": 10 * tolerance, "max_queries": 10**9}
    nodes = np.random.default_rng(0).choice(case.nodes, (200, 1), replace=False)
    answers: list[Any] = []
    plain = race({"": lambda nodes: answers.append(gnn.embed(nodes[0], **coarse))}, peer, nodes, 3)
    top, ours = gnn.embed(hub, **coarse), np.median(plain[""])
    return [
        f"{np.median([answer.queries.total for answer in answers]):,.0f}",
        f"{1e6 * ours:,.0f}",
        f"{np.median(plain['PyG']) / ours:.2f}x",
        f"{top.queries.total:,}",
        f"{1000 * seconds(gnn.embed, hub, **coarse):,.1f}",
        f"{np.mean([not answer.exact for answer in answers]):.0%}",
    ]


def over_http(case: Case, tolerance: float) -> list[str]:
    """With the server's defaults, so requests are logged and audited. The two sides take turns."""
    nodes = np.random.default_rng(0).choice(case.nodes, 20_000).tolist()
    coarse = [callers.post(f"/embed/{node}", {"epsilon": 10 * tolerance, "graph": "plain"}) for node in nodes]
    with running(case.home, "--device", "cpu") as (_, port):

        def turn(connections: int) -> list[float]:
            sides = [callers.HEALTH] * len(nodes), coarse
            return [callers.start(port, side, connections, 1)().rate for side in sides]

        turn(16)
        health, plain = np.median([[turn(n) for _ in range(3)] for n in (1, 16, 64)], axis=1).T
    cells = (plain, ",.0f"), (plain / health, ".1%")
    return [" / ".join(format(value, form) for value in values) for values, form in cells]


def measure(case: Case, peer: Peer, layers: int) -> list[list[str]]:
    """A row for each of `TABLES`."""
    peer("graph", case.edges[: len(case.edges) * 9 // 10], case.features)
    peer("model", "GraphSAGE", layers, case.weights)
    with (
        case.load() as writer,
        Local(case.home, device="cpu", max_queries=10**9) as reader,
    ):
        turns = [(seconds(writer.index), peer("whole_graph")[1]) for _ in range(3)]
        (build, whole), (index,) = np.median(turns, axis=0), writer.graphs()["default"].indexes
        building = [index.tolerance, f"{build:.2f}", f"{whole:.2f}", f"{build / whole:.2f}x"]
        case.arrive_all(writer)
        case.churn(writer)
        writer.close()  # it waits for any compaction, which would take a core from the readers
        peer("graph", case.edges, case.features)
        hubs = np.argsort(-np.bincount(case.edges.ravel()))[:10]
        return [
            [*building, f"{index.bytes // len(case.features):,}"],
            errors(case, reader, peer("whole_graph")[0], hubs, index.tolerance, 10 if layers < 3 else 1),
            speed(case, reader, peer, int(hubs[0]), index.tolerance),
            over_http(case, index.tolerance),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds nodes/NAME.npz")
    parser.add_argument("--graphs", nargs="+", default=[*inputs.REAL, inputs.GENERATED])
    parser.add_argument("--layers", nargs="+", type=int, choices=_MODELS, default=list(_MODELS))
    options, rows = parser.parse_args(), {}
    assert os.environ.get("OMP_NUM_THREADS") == "1", "set OMP_NUM_THREADS=1, as `make bench-index` does"
    warnings.simplefilter("ignore")
    print(f"{processor()}, torch {torch.__version__}")
    with pyg_process.start() as peer:
        for name in options.graphs:
            edges, features = inputs.read_graph(name, options.data)
            for layers in options.layers:
                (weights,) = inputs.trained(name, [_MODELS[layers]], options.data).values()
                rows[name, layers] = measure(case := Case(weights, edges, features), peer, layers)
                shutil.rmtree(case.home)
                print(name, layers, rows[name, layers], file=sys.stderr)
    for at, (title, columns) in enumerate(TABLES.items()):
        print(f"\n{title}")
        print_row("graph", "layers", columns)
        for key, measured in rows.items():
            print_row(*key, *measured[at])


if __name__ == "__main__":
    main()
