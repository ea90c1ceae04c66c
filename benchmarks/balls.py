"""Time to classify a graph as it grows, beside the same GIN over the whole graph in PyG."""

import argparse
import time
import warnings

import numpy as np
import torch
from torch_geometric.nn import GINConv

from constgnn_models.answers import Ask
from constgnn_models.balls.classifier import Classifier
from constgnn_models.balls.families import family_collection, family_graph
from constgnn_models.balls.gnn import RbsGnn, make_batch
from constgnn_models.balls.model import Rbs, Shape
from constgnn_models.balls.sampling import Draws
from constgnn_models.balls.training import Examples, Recipe, train
from constgnn_storage.embedded import EmbeddedStore
from constgnn_storage.graph import Graph
from constgnn_storage.meter import Meter
from constgnn_storage.reads import Reads
from workload import WORK, print_row, processor

LINKS, REQUESTS, ASK = 5, 30, Ask(0.1, 0.05)


@torch.inference_mode()
def whole_graph_seconds(model: Rbs, graph: Graph) -> float:
    """The faster of two runs, on a sparse matrix, which is PyG's quickest form. Building it is not timed."""
    vertices, module = np.arange(graph.info.nodes), RbsGnn(model).eval()
    degrees = graph.degree(vertices)
    starts, neighbors = graph.draw(Reads.whole(vertices, degrees))
    whole = Draws(np.array([0, len(vertices)]), vertices, degrees, starts, neighbors, vertices[:1])
    inputs = module.describe(make_batch(whole, np.empty((len(vertices), 0), np.float32), torch.device("cpu")))
    with warnings.catch_warnings(action="ignore"):
        lists = torch.from_numpy(starts), torch.from_numpy(neighbors)
        matrix = torch.sparse_csr_tensor(*lists, torch.ones(len(neighbors)), (len(vertices),) * 2)
    convolutions = [GINConv(torch.nn.Identity()) for _ in module.layers]
    for convolution, layer in zip(convolutions, module.layers, strict=True):
        convolution.nn = layer  # afterwards, since the constructor would reset its weights
    times = []
    for _ in range(2):
        start = time.perf_counter()
        hidden = module.embed(inputs)
        for convolution in convolutions:
            hidden = hidden + convolution(hidden, matrix)
        module.head(module.component(module.spread(hidden).sum(dim=0, keepdim=True).log1p()))
        times.append(time.perf_counter() - start)
    return min(times)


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
    model = train(Examples.of_graphs(family_collection(192)), Shape(), "degree", Recipe(10, batch=32)).model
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
