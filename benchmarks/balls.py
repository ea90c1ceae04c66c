"""Time to classify a graph as it grows, beside the same GIN over the whole graph in PyG."""

import argparse
import time

import numpy as np
import torch

from constgnn_models.answers import Ask
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.families import family_collection, family_graph
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, train
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.stores.embedded import EmbeddedStore
from gin_peer import whole_graph_seconds
from workload import WORK, print_row, processor

LINKS, REQUESTS, ASK = 5, 30, Ask(0.1, 0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=7, help="graphs have 10^4 to 10^LARGEST nodes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    store, graphs = EmbeddedStore(WORK / "balls"), {}
    for power in range(4, options.largest + 1):
        if (name := f"hubs{power}") not in store.names():
            store.publish(name, family_graph("hubs", 10**power, LINKS), mean_threshold=None, seed=1)
        graphs[power] = store.open(name)
    model = train(
        Examples.of_graphs(family_collection(192)), Shape(), "degree", RbsRecipe(10, batch=32)
    ).model
    classifier, rows = Classifier(model), {power: list[list[float]]() for power in graphs}
    for seed in range(-3, REQUESTS):  # the sizes take turns, and the first rounds only warm up
        for power, graph in graphs.items():
            meter, start = Meter(graph, 1), time.perf_counter()
            answer = classifier.classify(meter, ASK, seed + 3)
            if seed >= 0:
                rows[power].append([time.perf_counter() - start, answer.draws, meter.counts.sum()])
    print(f"{processor()}, 1 thread, torch {torch.__version__}, {model.shape}, {LINKS} edges a node")
    print_row(
        "nodes", "p50 ms", "against 10^4", "draws", "queries", "budget", "PyG, whole graph: ms", "speed"
    )
    medians = {power: np.median(values, axis=0) for power, values in rows.items()}
    for power, (seconds, draws, queries) in medians.items():
        cells = [
            f"{1000 * seconds:.1f}",
            f"{seconds / medians[4][0]:.2f}x",
            f"{draws:.0f}",
            f"{queries:,.0f}",
        ]
        peer = whole_graph_seconds(model, graphs[power]) if power <= 6 else None
        beside = [f"{1000 * peer:,.0f}", f"{peer / seconds:,.1f}x"] if peer else ["", ""]
        print_row(f"10^{power}", *cells, f"{answer.query_budget:,}", *beside)


if __name__ == "__main__":
    main()
