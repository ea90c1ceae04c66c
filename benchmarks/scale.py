"""What the top hub's embedding costs as the graph grows, on a trained model. It draws the manual's plot."""

import argparse
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import inputs
from constgnn import Local
from constgnn_storage.arrays import Floats
from trained import Case, seconds
from workload import print_row, processor

RUNS = 50
SIDES = {
    "exact": "#888888",
    "no index, epsilon 10% of the norm": "#c8501b",
    "index, epsilon 0.1%": "#1f6feb",
    "index, epsilon 1%": "#12855c",
}


def cost(gnn: Local, truth: Floats, runs: int, **options: Any) -> tuple[float, float, int]:
    """Median queries, median milliseconds, and misses. Every run has its own seed."""
    answers = [gnn.embed(0, seed=seed, **options) for seed in range(runs)]
    spent = [seconds(gnn.embed, 0, seed=runs + seed, **options) for seed in range(runs)]
    rounding = 1e-5 * np.linalg.norm(truth)
    misses = sum(np.linalg.norm(each.embedding - truth) > each.error_bound + rounding for each in answers)
    return np.median([each.queries.total for each in answers]), 1000 * np.median(spent), misses


def measure(case: Case) -> tuple[int, list[tuple[float, float, int]]]:
    """The hub's degree, and its cost on each of `SIDES`, once the graph has changed under the index."""
    with case.load() as gnn:
        tolerance = gnn.index().tolerance
        case.arrive_all(gnn)
        case.churn(gnn)
    with Local(case.home, device="cpu", max_queries=10**9) as gnn:
        exact = gnn.embed(0, epsilon=0)
        indexed = [cost(gnn, exact.embedding, RUNS, epsilon=each) for each in (tolerance / 10, tolerance)]
        gnn.drop_index()
        plain = [cost(gnn, exact.embedding, 3, epsilon=each) for each in (0, 10 * tolerance)]
    shutil.rmtree(case.home)
    return exact.degree, plain + indexed


def draw(sizes: list[int], costs: np.ndarray, path: Path) -> None:
    """`costs` is indexed by size, side, and queries or time."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, title, panel in zip(figure.subplots(1, 2), ("queries", "milliseconds"), costs.T, strict=True):
        for (name, colour), line in zip(SIDES.items(), panel, strict=True):
            axes.loglog(sizes, line, "o-", color=colour, label=name)
        axes.set(title=f"The top hub's embedding: {title}", xlabel="nodes in the graph")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, ncols=4, loc="outside lower center")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10**4, 10**5, 10**6, 10**7])
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs/images/scale.png")
    options, costs = parser.parse_args(), []
    warnings.simplefilter("ignore")
    weights = inputs.trained("narrow", ["sage"])["sage"]
    print(processor())
    print_row("nodes", "degree", *(f"{side}: queries | ms" for side in SIDES), "misses")
    for nodes in options.nodes:
        degree, sides = measure(Case(weights, *inputs.read_graph(f"narrow-{nodes}"), graphs=("default",)))
        cells = (f"{queries:,.0f} | {spent:,.3f}" for queries, spent, _ in sides)
        print_row(f"{nodes:,}", f"{degree:,}", *cells, sum(misses for *_, misses in sides))
        costs.append([side[:2] for side in sides])
    draw(options.nodes, np.array(costs), options.plot)


if __name__ == "__main__":
    main()
