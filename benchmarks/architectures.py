"""Trained GCN, GIN and GAT through an index, beside PyG: bounds, one-row answers and the top hub."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import inputs
import pyg_process
from constgnn import Local
from constgnn_storage.arrays import Floats, Ints
from trained import seconds
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import support.pyg  # noqa: F401 (it lets PyG import on a torch without TorchScript)

_BATCHES = 4
"""Each brings a thousandth of the edges, so that the rows are no longer those of the build."""


def measure(
    kind: inputs.Kind, weights: Path, graph: tuple[Ints, Floats], peer: Callable[..., Any], share: float
) -> list[str]:
    edges, features = graph
    peer("model", *kind, weights)
    truth, _ = peer("whole_graph")
    norms, hub = np.linalg.norm(truth, axis=1), int(np.bincount(edges.ravel()).argmax())
    typical, peer_seconds = float(np.sqrt(np.mean(norms.astype(float) ** 2))), peer("whole_neighborhood", hub)
    module = pyg_process.make(kind.name, features.shape[1], kind.layers)
    module.load_state_dict(torch.load(weights))
    early, *late = np.split(edges, len(edges) - len(edges) // 1000 * np.arange(_BATCHES, 0, -1))

    with tempfile.TemporaryDirectory(dir=WORK) as home, Local(home, device="cpu") as gnn:
        gnn.load(early, features, seed=1)
        gnn.import_module(module)
        build = seconds(gnn.index, tolerance=share * typical)
        size = gnn.graphs()["default"].indexes[0].bytes / len(features)
        for part in late:
            gnn.change(add_edges=part)
        rows = gnn.embed_many(range(len(features)), epsilon=1e30, batch_size=4096)
        scales, bounds = np.maximum(norms, typical), rows.error_bounds
        errors = np.linalg.norm(rows.matrix - truth, axis=1)
        ours = np.median([seconds(gnn.embed, hub, epsilon=scales[hub] / 10) for _ in range(200)])
        queries = gnn.embed(hub, epsilon=scales[hub] / 10).queries.total
    return [
        f"{np.mean(bounds <= scales / 10):.2%}",
        f"{np.mean(bounds <= share * scales):.2%}",
        f"{np.max((errors - bounds) / scales):.1g}",
        f"{1e6 * ours:.0f} ({queries})",
        f"{peer_seconds / ours:,.0f}x",
        f"{build:.1f}",
        f"{size:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real graphs")
    parser.add_argument("--graphs", nargs="+", default=[*inputs.REAL, inputs.GENERATED])
    parser.add_argument("--models", nargs="+", choices=inputs.KINDS, default=["gcn", "gin", "gat"])
    parser.add_argument("--share", type=float, default=0.01, help="the tolerance over the typical norm")
    options = parser.parse_args()
    print(processor())
    print_row(
        *("", "one row at a tenth", "at the tolerance", "worst error less its bound", "top hub µs (queries)"),
        *("against PyG", "build s", "bytes a node"),
    )
    for name in options.graphs:
        graph = inputs.read_graph(name, options.data)
        for model, weights in inputs.trained(name, options.models, options.data).items():
            with pyg_process.start() as peer:
                peer("graph", *graph)
                print_row(
                    f"{model}, {name}", *measure(inputs.KINDS[model], weights, graph, peer, options.share)
                )


if __name__ == "__main__":
    main()
