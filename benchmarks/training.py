"""`train sage`: its accuracy beside PyG, the time of a step as the graph grows, and what a weight bound buys.

It needs only the storage and models packages, torch, torch_geometric, numpy and scipy.
"""

import argparse
import math
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim import Adam

from constgnn_models.answers import Ask
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.device import pick_device
from constgnn_models.model.model import Model
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import Trainer
from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import GraphData, no_progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.stores.embedded import EmbeddedStore
from workload import WORK, print_row, read_set

LABELLED, VALIDATION = 0.6, 1 / 6
PYG_EPOCHS, PYG_DECAYS = 200, (5e-4, 0.0)
BOUNDS = (0.5, 1.0, 2.0, None, math.inf)
HUBS, LINKS, WIDTH, ROUNDS = 100, 5, 64, 200


@contextmanager
def stored(folder: Path, name: str, plain: bool = False) -> Iterator[EmbeddedStore]:
    """A store with this set. With `plain`, it is there without neighbour means too."""
    edges, features, labels = read_set(folder, name)
    data = GraphData(counting_ids(len(labels)), edges[0], edges[1], features.toarray(), False)
    with tempfile.TemporaryDirectory() as place, EmbeddedStore(Path(place)) as store:
        store.publish(name, data, seed=1)
        if plain:
            store.publish("plain", data, mean_threshold=None, seed=1)
        yield store


def fit(graph: Graph, labels: Ints, recipe: Recipe, device: str) -> tuple[Model, Ints, Ints, Ints]:
    """The model, and the nodes that it learnt from, that chose its step, and that it never saw labelled."""
    known, test = np.split(
        np.random.default_rng(recipe.seed).permutation(len(labels)), [int(LABELLED * len(labels))]
    )
    trainer = Trainer(lambda: graph, {str(node): str(labels[node]) for node in known}, recipe, device)
    nodes = np.array(trainer.objective.nodes).astype(np.int64)
    return trainer.run(no_progress).model, nodes[trainer.objective.fit], nodes[trainer.objective.held], test


def served_accuracy(graph: Graph, model: Model, labels: Ints, test: Ints) -> float:
    embeddings = Estimator(graph, Network(model)).embed(graph.ids(test), Ask(0))
    assert not embeddings.errors
    chosen = np.array(model.classes).astype(np.int64)[Head(model).logits(embeddings.values).argmax(axis=1)]
    return float((chosen == labels[test]).mean())


class SparseProduct(torch.autograd.Function):
    """A fixed sparse matrix times a dense one. torch's own would transpose it again in every epoch."""

    @staticmethod
    def forward(context, matrix: Tensor, transposed: Tensor, dense: Tensor) -> Tensor:
        context.transposed = transposed
        return matrix @ dense

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.transposed @ gradient


def times(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    return partial(SparseProduct.apply, matrix.to_sparse_csr(), matrix.t().to_sparse_csr())


def pyg_accuracy(folder: Path, name: str, split: list[Ints], seed: int, device: str) -> float:
    """Full batch, two layers of 64, dropout 0.5, Adam at 0.01. Validation picks the epoch and the decay.

    Each layer projects before it averages, which is several times faster. The logits and the gradients are
    held to those of the module's own `forward`.
    """
    warnings.simplefilter("ignore")
    if not hasattr(torch.jit, "script"):  # PyG scripts some unused classes on import
        torch.jit.script = lambda definition: definition
    from torch_geometric.nn.models import GraphSAGE
    from torch_geometric.utils import degree, to_torch_csr_tensor, to_undirected

    where, (edges, features, labels) = pick_device(device), read_set(folder, name)
    x, y = torch.from_numpy(features.toarray()).to(where), torch.from_numpy(labels).to(where)
    pairs = to_undirected(torch.from_numpy(edges).long()).to(where)
    average = times(torch.sparse_coo_tensor(pairs, 1 / degree(pairs[0])[pairs[0]], (len(y),) * 2))
    project = times(x.to_sparse()) if features.nnz < 0.05 * x.numel() else x.matmul
    train, validation, test = split

    def convolve(layer: torch.nn.Module, inputs_times: Callable[[Tensor], Tensor]) -> Tensor:
        messages, own = inputs_times(torch.cat([layer.lin_l.weight, layer.lin_r.weight]).T).chunk(2, dim=1)
        return average(messages.contiguous()) + own + layer.lin_l.bias

    def outcome(module: GraphSAGE, logits: Tensor) -> list[Tensor]:
        return [logits, *torch.autograd.grad(cross_entropy(logits, y), list(module.parameters()))]

    best, accuracy = -1.0, 0.0
    for decay in PYG_DECAYS:
        torch.manual_seed(seed)
        module = GraphSAGE(x.shape[1], 64, 2, int(labels.max()) + 1, dropout=0.5).to(where)
        (first, second), optimizer = module.convs, Adam(module.parameters(), 0.01, weight_decay=decay)
        hidden = convolve(first, project).relu()
        for _ in range(PYG_EPOCHS):
            optimizer.zero_grad()
            cross_entropy(convolve(second, module.dropout(hidden).matmul)[train], y[train]).backward()
            optimizer.step()
            hidden = convolve(first, project).relu()
            right = ((logits := convolve(second, hidden.matmul)).argmax(dim=1) == y).float()
            if (score := right[validation].mean().item()) > best:
                best, accuracy = score, right[test].mean().item()
    theirs = module.eval()(x, to_torch_csr_tensor(pairs, size=(len(y),) * 2))
    torch.testing.assert_close(outcome(module, logits), outcome(module, theirs), atol=1e-3, rtol=1e-3)
    return accuracy


def compare(options: argparse.Namespace, graph: Graph, seed: int) -> tuple[float, float]:
    name = graph.info.name
    labels = read_set(options.data, name)[2]
    model, *split = fit(graph, labels, Recipe(validation=VALIDATION, seed=seed), options.device)
    ours = served_accuracy(graph, model, labels, split[-1])
    theirs = pyg_accuracy(options.data, name, split, seed, options.device)
    print(f"{name}, seed {seed}: {ours:.2%} against {theirs:.2%}", file=sys.stderr)
    return ours, theirs


def accuracy(options: argparse.Namespace) -> None:
    print_row("set", "constgnn %", "PyG, full batch %", "difference", "by seed")
    for name in options.sets or ["cora", "amazon_photo", "github"]:
        with stored(options.data, name) as store:
            scores = 100 * np.array([compare(options, store.open(name), n) for n in range(options.seeds)])
        gaps = scores[:, 0] - scores[:, 1]
        cells = (f"{column.mean():.1f} ± {column.std():.1f}" for column in scores.T)
        print_row(name, *cells, f"{gaps.mean():+.2f}", ", ".join(f"{gap:+.1f}" for gap in gaps))


def bounded(options: argparse.Namespace, store: EmbeddedStore, name: str, bound: float | None) -> list[str]:
    graph, labels = store.open(name), read_set(options.data, name)[2]
    model, *_, test = fit(graph, labels, Recipe(validation=VALIDATION, max_norm=bound), options.device)
    cells = [name, f"{bound or 'default'}", f"{100 * served_accuracy(graph, model, labels, test):.1f}"]
    hubs = graph.ids(np.argsort(graph.degree(np.arange(len(labels))), kind="stable")[-HUBS:])
    estimators = [Estimator(store.open(each), Network(model)) for each in (name, "plain")]
    norm = np.sqrt((estimators[0].embed(graph.ids(test[:500]), Ask(0)).values ** 2).sum(axis=1).mean())
    cells.append(f"{estimators[0].sampler.radii.messages[-1] / norm:.1f}")
    cells.append(f"{estimators[0].sampler.plan(norm / 10, 0.05).budget:,}")
    for estimator, ask in product(estimators, (Ask(norm / 10), Ask(0.1, gain=Head(model).gain))):
        exact, certified = (estimator.embed(hubs, each).counts.sum() for each in (Ask(0), ask))
        cells.append(f"{certified / HUBS:,.0f} ({certified / exact:.0%})")
    return cells


def trade(options: argparse.Namespace) -> None:
    print(f"Mean queries of the {HUBS} largest hubs, and their share of an exact answer's, at delta 0.05.")
    print("Embeddings are within a tenth of their typical norm, and probabilities within 0.1.")
    asked = (f"{what}, {how}" for how in ("means", "no means") for what in ("embedding", "probabilities"))
    print_row("set", "max norm", "accuracy %", "radius / typical norm", "budget of an embedding", *asked)
    for name in options.sets or ["amazon_photo"]:
        with stored(options.data, name, plain=True) as store:
            for bound in BOUNDS:
                print_row(*bounded(options, store, name, bound))


def scale(options: argparse.Namespace) -> None:
    store, trainers = EmbeddedStore(WORK / "training"), {}
    for power in range(4, options.largest + 1):
        if (name := f"hubs{power}") not in store.names():
            store.publish(name, hub_graph(10**power, LINKS * 10**power, WIDTH), seed=1)
        graph, vertices = store.open(name), np.arange(0, 10**power, 10)
        signs = (graph.feature(vertices)[:, 0] > 0).astype(str).tolist()
        for source, labels in ("labels", dict(zip(graph.ids(vertices), signs, strict=True))), ("edges", None):
            trainers[source, power] = Trainer(partial(store.open, name), labels, Recipe(), options.device)
    rows = {key: list[tuple[float, int]]() for key in trainers}
    for _ in range(ROUNDS):  # the sizes take turns, and a step waits for the device when it reads its loss
        for key, trainer in trainers.items():
            start, before = time.perf_counter(), trainer.queries
            trainer.step()
            rows[key].append((time.perf_counter() - start, trainer.queries - before))
    print(f"{options.device}, 1 thread, {LINKS} edges and {WIDTH} features a node, a tenth of nodes labelled")
    print_row("from", "nodes", "step, p50 ms", "against 10^4", "queries")
    medians = {key: np.median(values, axis=0) for key, values in rows.items()}
    for (source, power), (seconds, queries) in sorted(medians.items()):
        ratio = seconds / medians[source, 4][0]
        print_row(source, f"10^{power}", f"{1000 * seconds:.1f}", f"{ratio:.2f}x", f"{queries:,.0f}")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, scale, trade)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds nodes/NAME.npz")
    parser.add_argument("--sets", nargs="+", help="for accuracy and trade")
    parser.add_argument("--seeds", type=int, default=5, help="for accuracy")
    parser.add_argument("--largest", type=int, default=7, help="for scale: 10^4 to 10^LARGEST nodes")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.part != "scale" and not options.data:
        parser.error(f"{options.part} needs the data folder")
    torch.set_num_threads(1)
    parts[options.part](options)


if __name__ == "__main__":
    main()
