"""Trained GCN, GIN and GAT through a wired index: bounds, one-row answers, the top hub, and writes."""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyg_process
from constgnn import Local
from constgnn_storage.arrays import Floats, Ints
from trained import GENERATED, read_graph, seconds
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import support.pyg  # noqa: F401 (it lets PyG import on a torch without TorchScript)

LAYERS, BATCH, TIMED, TIMED_AT_ZERO = 2, 100, 30, 2
AGEING = 3
"""Batches that each bring a thousandth of the edges, so that no node is timed with a fresh allowance."""


def measure(
    kind: str, name: str, graph: tuple[Ints, Floats, Ints], peer: Callable[..., Any], share: float
) -> None:
    (edges, features, labels), weights = graph, WORK / "trained" / f"{name}-{kind}.pt"
    peer("model", LAYERS, labels, weights, pyg_process.WIDTH, kind)
    truth, _ = peer("whole_graph")
    norms, hub = np.linalg.norm(truth, axis=1), int(np.bincount(edges.ravel()).argmax())
    typical, peer_seconds = float(np.sqrt(np.mean(norms.astype(float) ** 2))), peer("whole_neighborhood", hub)
    module = pyg_process.make(kind, features.shape[1], LAYERS)
    module.load_state_dict(torch.load(weights))
    sizes = [len(edges) // 1000] * AGEING + [BATCH] * TIMED
    early, *late = np.split(edges, len(edges) - np.cumsum(sizes[::-1])[::-1])

    shutil.rmtree(home := weights.with_suffix(""), ignore_errors=True)
    with Local(home, device="cpu") as gnn:
        gnn.load(early, features, seed=1)
        gnn.import_module(module)
        build = seconds(gnn.index, tolerance=share * typical)
        size = gnn.graphs()["default"].indexes[0].bytes / len(features)
        spent = [seconds(gnn.change, add_edges=part) for part in late][AGEING:]
        rows = gnn.embed_many(range(len(features)), epsilon=1e30, batch_size=4096)
        scales, bounds = np.maximum(norms, typical), rows.error_bounds
        errors = np.linalg.norm(rows.matrix - truth, axis=1)
        ours = np.median([seconds(gnn.embed, hub, epsilon=scales[hub] / 10) for _ in range(200)])
        queries, at_zero = gnn.embed(hub, epsilon=scales[hub] / 10).queries.total, np.mean(spent)
        if bounds.any():
            gnn.index(tolerance=0)
            at_zero = np.mean([seconds(gnn.change, remove_edges=part) for part in late[-TIMED_AT_ZERO:]])
    shutil.rmtree(home)
    print_row(
        f"{kind}, {name}",
        f"{np.mean(bounds <= scales / 10):.2%}",
        f"{np.mean(bounds <= share * scales):.2%}",
        f"{np.max((errors - bounds) / scales):.1g}",
        f"{1e6 * ours:.0f} ({queries})",
        f"{peer_seconds / ours:,.0f}x",
        f"{BATCH / np.mean(spent):,.0f}",
        f"{at_zero / np.mean(spent):.1f}x",
        f"{build:.1f}",
        f"{size:,.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real graphs")
    parser.add_argument("--graphs", nargs="+", default=["tolokers", "amazon_photo", "github", GENERATED])
    parser.add_argument("--kinds", nargs="+", default=["GCN", "GIN", "GAT"])
    parser.add_argument("--share", type=float, default=0.01, help="the tolerance over the typical norm")
    options = parser.parse_args()
    (WORK / "trained").mkdir(parents=True, exist_ok=True)
    print(processor())
    print_row(
        *("", "one row at a tenth", "at the tolerance", "worst error less its bound", "top hub µs (queries)"),
        *("against PyG", "edges a second", "against tolerance 0", "build s", "bytes a node"),
    )
    for name in options.graphs:
        graph = read_graph(name, options.data)
        for kind in options.kinds:
            with pyg_process.start() as peer:
                peer("graph", *graph[:2])
                measure(kind, name, graph, peer, options.share)


if __name__ == "__main__":
    main()
