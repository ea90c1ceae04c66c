"""Figure 1 of Sato, Yamada and Kashima, with our bound beside theirs. docs/design/paper.md has the method.

It is seeded and measures no time, so every machine draws the same picture.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.stack import Stack, Stage, stack_of
from constgnn_models.network import Network
from constgnn_models.sampler import concentration as bounds
from constgnn_models.sampler.network import PlacedStack
from constgnn_models.sampler.paper import paper_samples
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.oracles import Ball
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.readers.ids import counting_ids

DELTA, SIZES, TRIALS, CLIQUE, SERVED = 0.01, (5, 10, 50, 100), 5000, 1000, 0.1
NODES = np.unique(np.geomspace(10, 10_000, 13).round().astype(int))


def clique(features: Floats, asked: int) -> MemoryGraph:
    """The lists of the first `asked` nodes of a clique with self-loops. One layer reads no others."""
    targets, sources = np.indices((asked, len(features)), np.int32).reshape(2, -1)
    return MemoryGraph("clique", GraphData(counting_ids(len(features)), sources, targets, features, True))


def one_layer(graph: MemoryGraph, weight: Doubles, activation: str, normalize: str = "none") -> Estimator:
    """With self-loops and no root weight, the mean aggregator is the paper's layer, draw for draw."""
    matrix = weight.astype(np.float32)
    layer = Stage.of("mean", 0 * matrix, matrix, np.zeros(2, np.float32), activation, normalize)
    return Estimator(graph, Network(Stack((layer,)).model()))


def errors(estimator: Estimator, vertices: Ints, draws: int) -> Doubles:
    """Algorithm 2, once for each entry. It draws with replacement even from a shorter list."""
    graph, count = estimator.graph, len(vertices)
    degrees = graph.degree(vertices)
    slots = np.random.default_rng(draws).integers(degrees[:, None], size=(count, draws))
    drawn = graph.feature(graph.neighbor(np.repeat(vertices, draws), slots.ravel()))
    block = np.hstack([graph.feature(vertices), drawn.reshape(count, draws, -1).mean(axis=1)])
    exact = estimator.embed(["0"], Ask(0))[0].value  # the same at every node of a clique
    stack = stack_of(estimator.network.model)
    assert stack
    return np.asarray(np.linalg.norm(PlacedStack(stack).updates[1](block) - exact, axis=1))


def constants(estimator: Estimator, longest: float) -> tuple[float, float]:
    """The paper's bound and Bound 1, each times the root of the sample size."""
    sampler, tiny = estimator.sampler, 1e-6
    assert sampler
    counts = paper_samples(sampler.view.stack, sampler.view.gains, Ball(np.zeros(2), longest), tiny, DELTA)
    assert counts
    radius = sampler.view.gains[0].slope * sampler.radii.messages[0]
    return tiny * math.sqrt(counts[0]), bounds.mean_constant(radius, -math.log(DELTA))


def needle(nodes: int) -> MemoryGraph:
    features = np.tile(np.array([0, 1 / nodes], np.float32), (nodes, 1))
    features[-1] = 1, 0
    return clique(features, 1)


def against_nodes(axes: Axes, title: str, estimators: list[Estimator]) -> None:
    for number, draws in enumerate(SIZES):
        means = [errors(estimator, np.zeros(TRIALS, np.int64), draws).mean() for estimator in estimators]
        axes.plot(NODES, means, color=f"C{number}", label=f"r = {draws}")
        print(f"{title[:3]} r = {draws}: mean error {means[-1]:.2g} at n = {NODES[-1]}")
    axes.set(title=title, xscale="log", xlabel="nodes n", ylabel="mean error")


def panel_a(axes: Axes) -> None:
    estimators = [one_layer(needle(nodes), np.eye(2), "relu", "after") for nodes in NODES]
    against_nodes(axes, "(a) ReLU, normalised: no sample is enough", estimators)
    served = [estimator.embed(["0"] * 20, Ask(SERVED, DELTA), range(20)) for estimator in estimators]
    widest = [answers.bounds.max() for answers in served]
    axes.plot(NODES, widest, "k--", label=f"our bound, asked for {SERVED}: exact")
    axes.legend(loc=(0.36, 0.09), fontsize="small")
    print(f"(a) served: {sum(answers.exact.sum() for answers in served)} of {20 * len(served)} exact")


def panel_b(axes: Axes) -> None:
    estimators = [one_layer(needle(nodes), np.eye(2), "sigmoid") for nodes in NODES]
    against_nodes(axes, "(b) sigmoid: bounded at any n", estimators)
    paper, ours = np.array([constants(estimator, 1) for estimator in estimators]).T
    for number, draws in enumerate(SIZES):
        axes.plot(
            NODES, paper / math.sqrt(draws), ":", NODES, ours / math.sqrt(draws), "--", color=f"C{number}"
        )
    axes.plot([], [], "k:", label="the paper's bound")
    axes.plot([], [], "k--", label="our bound")
    axes.set_yscale("log")
    axes.legend(loc="lower left", fontsize="small")
    print(f"(b) bounds times sqrt(r) at n = {NODES[-1]}: paper {paper[-1]:.3g}, ours {ours[-1]:.3g}")


def panel_c(axes: Axes) -> None:
    random, sizes = np.random.default_rng(0), np.arange(1, 501)
    graph = clique(random.choice(np.array([-1, 1], np.float32), (CLIQUE, 2)), CLIQUE)
    weights = random.normal(size=(len(sizes), 2, 2))
    estimators = [one_layer(graph, weight / np.linalg.norm(weight, 2), "sigmoid") for weight in weights]
    worst = np.array(
        [np.percentile(errors(estimators[draws - 1], np.arange(CLIQUE), draws), 99) for draws in sizes]
    )
    paper, ours = constants(estimators[0], math.sqrt(2))
    served = [estimators[0].embed(["0"], Ask(epsilon, DELTA))[0] for epsilon in (0.2, 0.15, 0.1, 0.08, 0.07)]
    points = np.array([(answer.queries.neighbor, answer.error_bound) for answer in served])
    axes.plot(sizes, paper / np.sqrt(sizes), "k:", label="the paper's bound")
    axes.plot(sizes, ours / np.sqrt(sizes), "k--", label="our bound")
    axes.plot(*points.T, "o", color="C3", label="error_bound of served answers")
    axes.plot(sizes, worst, color="C0", label="99th percentile of the error")
    axes.set(title="(c) sigmoid, n = 1000", xlabel="samples r", ylabel="error", ylim=(0, 0.5))
    axes.legend(fontsize="small")
    scaled = worst * np.sqrt(sizes)
    print(f"(c) times sqrt(r): paper {paper:.3g}, ours {ours:.3g}, 99th percentile {np.median(scaled):.3g}")
    print(
        f"(c) the 99th percentile passes our bound at {np.count_nonzero(scaled > ours)} of {len(sizes)} sizes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/images/figure1.png")
    output = parser.parse_args().output
    figure = Figure(figsize=(13.5, 4.2), layout="constrained")
    for panel, axes in zip((panel_a, panel_b, panel_c), figure.subplots(1, 3), strict=True):
        panel(axes)
    figure.savefig(output, dpi=100)
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
