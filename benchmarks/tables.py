"""Tables 2 and 3 of Maehara and NT, by the method in docs/reference/random-balls.md. It needs no
service package.
"""

import argparse
import json
import multiprocessing
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

from constgnn_models.answers import Ask
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, predict, train
from constgnn_storage.arrays import Doubles, Ints, Ints32
from constgnn_storage.graph.collection import Collection
from constgnn_storage.graph.data import GraphData
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.readers import read_collection
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.sampling.meter import Meter

SHAPES = {"COLLAB": Shape(2, 5, 3), "REDDIT-MULTI-5K": Shape(3, 5, 3), "REDDIT-BINARY": Shape(3, 5, 3)}
FOLDS, QUANTILES = 10, 5


@dataclass(frozen=True)
class Run:
    """`number` is the test fold in Table 2, and the seed in Table 3."""

    name: str
    target: str
    number: int
    options: argparse.Namespace


@cache
def load(folder: Path, name: str, graphs: int | None) -> tuple[Collection, Examples, list[Ints]]:
    """The set, ready to train on, and each graph's edges. An .npz has `edge_index`, `graph_ptr` and `y`."""
    if (folder / name).is_dir():
        whole = read_collection(folder / name, "degree")[0]
        ends, offsets, labels = (
            np.stack([whole.data.sources, whole.data.targets]),
            whole.offsets,
            whole.labels,
        )
    else:
        with np.load(folder / f"{name}.npz") as file:
            ends, offsets, labels = file["edge_index"], file["graph_ptr"], list(map(str, file["y"]))
    ends = ends[:, np.argsort(ends[0], kind="stable")]
    cuts = np.searchsorted(ends[0], offsets)
    kept = np.sort(np.random.default_rng(0).permutation(len(labels))[:graphs])
    edges = [ends[:, cuts[i] : cuts[i + 1]] - np.int32(offsets[i]) for i in kept]
    offsets = np.append(0, np.cumsum(np.diff(offsets)[kept]))
    ends = np.hstack([part + np.int32(first) for part, first in zip(edges, offsets, strict=False)])
    collection = Collection(plain(ends, offsets[-1]), offsets, [labels[i] for i in kept])
    return collection, Examples.of_graphs(collection), edges


def plain(ends: Ints | Ints32, nodes: int) -> GraphData:
    sources, targets = np.ascontiguousarray(ends, np.int32)
    return GraphData(counting_ids(nodes), sources, targets, np.empty((nodes, 0), np.float32), False)


def statistic(target: str, ends: Ints, nodes: int) -> float:
    matrix = scipy.sparse.coo_array((np.ones(ends.shape[1], np.float32), tuple(ends)), (nodes, nodes)).tocsr()
    matrix = (matrix + matrix.T).astype(bool).astype(np.float32)
    degrees = matrix.sum(axis=1, dtype=np.float64)
    if target == "max degree":
        return float(degrees.max())
    if matrix.nnz > nodes**2 / 20:
        matrix = matrix.toarray()
    return float(((matrix @ matrix) * matrix).sum(dtype=np.float64) / max((degrees * (degrees - 1)).sum(), 1))


def measure(run: Run) -> tuple[str, str, dict[str, float]]:
    torch.set_num_threads(1)
    options = run.options
    collection, examples, edges = load(options.data, run.name, options.graphs)
    sizes, random = examples.sizes, np.random.default_rng(0)
    if run.target == "label":
        shuffled = random.permutation(len(sizes))
        by_class = shuffled[np.argsort(np.array(collection.labels)[shuffled], kind="stable")]
        test = by_class[run.number :: FOLDS]
    else:
        values = np.array(
            [statistic(run.target, *graph) for graph in zip(edges, sizes.tolist(), strict=True)]
        )
        classes = np.searchsorted(np.quantile(values, np.arange(1, QUANTILES) / QUANTILES), values)
        examples = Examples(examples.graph, examples.firsts, sizes, None, list(map(str, classes)))
        test = np.argsort(sizes, kind="stable")[len(sizes) // 2 :]
    recipe = RbsRecipe(epochs=options.epochs, seed=run.number, draws=options.draws)
    among = np.setdiff1d(np.arange(len(sizes)), test)
    trained = train(examples, SHAPES[run.name], options.inputs, recipe, options.device, among=among)
    classifier = Classifier(trained.model, options.device)
    truth = np.array([trained.model.classes.index(examples.labels[i]) for i in test])

    def score(probabilities: Doubles) -> float:
        return float(100 * (probabilities.argmax(axis=1) == truth).mean())

    result = {
        "validation": 100 * (trained.accuracy or 0),
        "one draw": score(predict(classifier, examples, test, 1, run.number)),
    }
    if run.target != "label":
        result["30 draws"] = score(predict(classifier, examples, test, 30, run.number))
        result["commonest class"] = 100 * np.bincount(truth).max() / len(truth)
        return run.name, run.target, result
    graphs = [MemoryGraph(run.name, plain(edges[i], sizes[i])) for i in test]
    answers = [classifier.classify(Meter(graph, 1), Ask(), seed) for seed, graph in enumerate(graphs)]
    draws, _ = examples.draw(trained.model, test, random)
    read = np.diff(draws.starts[draws.offsets]) / 2 / np.array([max(graph.info.edges, 1) for graph in graphs])
    result["served"] = score(np.array([list(answer.probabilities.values()) for answer in answers]))
    result["certified"] = 100 * float(np.mean([answer.label_certified for answer in answers]))
    result["draws"] = float(np.mean([answer.draws for answer in answers]))
    result["edges in a draw"] = 100 * float(read.mean())
    return run.name, run.target, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds each set as a TUDataset folder or an .npz")
    parser.add_argument("--table", type=int, choices=(2, 3), default=2)
    parser.add_argument("--sets", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--runs", type=int, help="folds of Table 2 (10), or seeds of Table 3 (3)")
    parser.add_argument("--graphs", type=int, help="use only so many graphs of each set")
    parser.add_argument("--epochs", type=int, default=RbsRecipe.epochs)
    parser.add_argument("--draws", type=int, default=RbsRecipe.draws)
    parser.add_argument("--inputs", choices=("none", "degree"), default="degree")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    targets = ["label"] if options.table == 2 else ["global clustering", "max degree"]
    count = options.runs or (FOLDS if options.table == 2 else 3)
    runs = [
        Run(name, target, n, options) for n in range(count) for target in targets for name in options.sets
    ]
    results = defaultdict(list)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for name, target, result in pool.imap_unordered(measure, runs):
            print(json.dumps([name, target, result]), flush=True)
            results[name, target].append(result)
    for (name, target), rows in sorted(results.items()):
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        cells = (f"{key} {np.mean(values):.1f} ± {np.std(values):.1f}" for key, values in columns.items())
        print(" | ".join([name, target, *cells]))


if __name__ == "__main__":
    main()
