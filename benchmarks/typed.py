"""A MovieLens top ten against PyG, and indexed answers against the degree in each relation.

It reads MovieLens as the tests do, from the folder in CONSTGNN_TEST_DATA.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from constgnn import Local
from trained import seconds
from workload import print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import typed

USERS, DEGREES = 100, (10, 1000, 100_000)


def top_tens(gnn: Local) -> None:
    graph = typed.movielens()
    module = typed.recommender(graph, steps=60).requires_grad_(False)
    gnn.load(graph)
    gnn.import_module(module)

    def peer(user: int) -> None:
        z = module.embed(graph)
        (z["movie"] @ z["user"][user]).topk(10)

    def ours(user: int) -> None:
        replies.append(gnn.score(f"user:{user}", target_type="movie", top=10, exclude_neighbors=True))

    print_row("", "p50 ms", "mean ms", "PyG's ms", "speed at p50", "queries", "certified", "a rating: ms")
    random, replies = np.random.default_rng(0), list[Any]()
    for tolerance, live in product((None, 0), (False, True)):
        used = gnn.index(tolerance=tolerance).tolerance
        ours(0)
        times, writes, replies = [], [], []
        for user in random.permutation(graph["user"].num_nodes)[:USERS].tolist():
            rating = f"user:{user}", f"movie:{random.integers(graph['movie'].num_nodes)}"
            writes += [seconds(gnn.change, add_edges=[rating])] if live else []
            times.append((seconds(ours, user), seconds(peer, user)))
        (middle, theirs), (mean, _) = 1e3 * np.median(times, axis=0), 1e3 * np.mean(times, axis=0)
        print_row(
            f"tolerance {used:g}" + ", each after a new rating" * live,
            *(f"{each:.1f}" for each in (middle, mean, theirs)),
            f"{theirs / middle:.1f}x",
            f"{np.median([reply.queries.total for reply in replies]):,.0f}",
            f"{np.mean([reply.top_certified for reply in replies]):.0%}",
            f"{1e3 * np.mean(writes):.1f}" if live else "",
        )


def against_degree(gnn: Local) -> None:
    """In each relation, node i of its target type has `DEGREES[i]` neighbours."""
    torch.manual_seed(0)
    graph, count = typed.small(), max(DEGREES) + 10
    for name in graph.node_types:
        graph[name].x, graph[name].num_nodes = torch.randn(count, 8), count
        del graph[name].node_id
    hubs = np.repeat(np.arange(len(DEGREES)), DEGREES)
    others = 10 + np.concatenate([np.arange(degree) for degree in DEGREES])
    graph[typed.FOLLOWS].edge_index = torch.tensor(np.stack([others, hubs + 3]))
    graph[typed.RATES].edge_index = torch.tensor(np.block([[others, hubs], [hubs, others]]))
    gnn.load(typed.with_reverses(graph, typed.RATES), graph="hubs")
    gnn.import_module(typed.hetero_sage(graph, 64, 64), graph="hubs", model="hubs")
    where = {"graph": "hubs", "model": "hubs"}
    where["epsilon"] = 10 * gnn.index(**where).tolerance
    print_row("µs (queries) at degree", *(f"{degree:,}" for degree in DEGREES))
    for relation, kind, first in ("rates", "movie", 0), ("rev_rates", "user", 0), ("follows", "user", 3):
        nodes = [f"{kind}:{first + at}" for at in range(len(DEGREES))]
        answers = [gnn.embed(node, **where) for node in nodes]
        assert tuple(each.degree for each in answers) == DEGREES
        times = np.median([[seconds(gnn.embed, node, **where) for node in nodes] for _ in range(500)], axis=0)
        pairs = zip(times, answers, strict=True)
        print_row(relation, *(f"{1e6 * time:.0f} ({each.queries.total})" for time, each in pairs))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(processor())
    with tempfile.TemporaryDirectory() as home, Local(home, device="cpu") as local:
        top_tens(local)
        against_degree(local)
