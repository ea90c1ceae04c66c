"""What the top hub's embedding costs as the graph grows, sampled and exact. It draws the README's plot."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from constgnn_models.answers import Ask
from constgnn_models.inference.estimator import Estimator
from constgnn_models.inference.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.stores.embedded import EmbeddedStore
from workload import print_row, processor

WIDTHS = [32, 32, 32]
SIDES = {"exact": (Ask(0, max_queries=10**9), 3), "epsilon 0.1": (Ask(0.1), 50)}


def measure(estimator: Estimator, ask: Ask, runs: int) -> tuple[float, float, np.ndarray]:
    """Mean queries, median milliseconds, and each run's value. Every run has its own seed."""
    estimator.embed(["0"], ask)
    answers, seconds = [], []
    for seed in range(runs):
        start = time.perf_counter()
        answers.append(estimator.embed(["0"], ask, seed)[0])
        seconds.append(time.perf_counter() - start)
    queries = float(np.mean([answer.queries.total for answer in answers]))
    return queries, 1000 * float(np.median(seconds)), np.array([answer.value for answer in answers])


def draw(sizes: list[int], costs: np.ndarray, path: Path) -> None:
    """`costs` is indexed by size, side, and queries or time."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, title, panel in zip(figure.subplots(1, 2), ("queries", "milliseconds"), costs.T, strict=True):
        for name, colour, line in zip(SIDES, ("#888888", "#1f6feb"), panel, strict=True):
            axes.loglog(sizes, line, "o-", color=colour, label=name)
        axes.set(title=f"The top hub's embedding: {title}", xlabel="nodes in the graph")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10**4, 10**5, 10**6, 10**7])
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs/images/scale.png")
    options, network, costs = parser.parse_args(), Network(random_sage(WIDTHS)), []
    torch.set_num_threads(1)
    print(processor())
    print_row("nodes", "degree", "queries", "ms", "largest error", "exact: queries", "exact: ms")
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
            store.publish("graph", hub_graph(nodes, 10 * nodes, WIDTHS[0]), seed=1)
            estimator = Estimator(store.open("graph"), network)
            degree = estimator.graph.degree(estimator.graph.find(["0"]))[0]
            (*exact, truth), (*sampled, values) = (measure(estimator, *side) for side in SIDES.values())
        error = np.linalg.norm(values - truth[0], axis=1).max()
        ours, theirs = ((f"{queries:,.0f}", f"{time:,.2f}") for queries, time in (sampled, exact))
        print_row(f"{nodes:,}", f"{degree:,}", *ours, f"{error:.4f}", *theirs)
        costs.append([exact, sampled])
    draw(options.nodes, np.array(costs), options.plot)


if __name__ == "__main__":
    main()
