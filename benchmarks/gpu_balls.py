"""Random balls on a GPU beside the same code on the CPU, and beside the whole graph in PyG on that GPU.

It needs only the storage and models packages, torch and torch_geometric.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from constgnn_models.answers import Ask
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.families import family_collection, family_graph
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, train
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.stores.embedded import EmbeddedStore
from gin_peer import whole_graph_seconds

LINKS, REQUESTS, WARM_UP, ASK = 5, 20, 3, Ask(0.1, 0.05)


def measure(classifier: Classifier, graph: Graph) -> tuple[float, np.ndarray]:
    times, rows = [], []
    for seed in range(WARM_UP + REQUESTS):
        start = time.perf_counter()
        rows.append(list(classifier.classify(Meter(graph, 1), ASK, seed).probabilities.values()))
        times.append(time.perf_counter() - start)
    return float(np.median(times[WARM_UP:])), np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model = train(
        Examples.of_graphs(family_collection(192)), Shape(), "degree", RbsRecipe(10, batch=32)
    ).model
    with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
        store.publish("graph", family_graph("hubs", options.nodes, LINKS), mean_threshold=None, seed=1)
        graph = store.open("graph")
        base, wanted = measure(Classifier(model), graph)
        seconds, found = measure(Classifier(model, options.device), graph)
        peer = whole_graph_seconds(model, graph, options.device)
    print("| side | ms | speed against our CPU |")
    for side, each in ("cpu", base), (options.device, seconds), (f"PyG, whole graph, {options.device}", peer):
        print(f"| {side} | {1000 * each:.1f} | {base / each:.2f}x |")
    print(f"The two devices' probabilities differ by at most {np.abs(found - wanted).max():.1e}.")


if __name__ == "__main__":
    main()
