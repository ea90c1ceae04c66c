"""In-process latency, throughput and error, beside PyG in the same run on the same threads."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_storage.arrays import Doubles, Floats, Ints
from pyg_peer import PygPeer
from workload import arguments, prepare, print_row, processor, tenth_of_the_norm

Side = Callable[[Ints], Floats]


@dataclass(frozen=True)
class Measured:
    milliseconds: Doubles
    errors: Doubles


def race(
    sides: dict[str, Side], requests: Sequence[Ints], truth: Floats, turns: int, threads: int
) -> dict[str, Measured]:
    """The sides take turns, so that a drift in the machine's speed falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    values: dict[str, list[Floats]] = {name: [] for name in sides}
    for turn in np.array_split(np.arange(len(requests)), turns):
        for name, side in sides.items():
            torch.set_num_threads(threads if "PyG" in name else 1)  # constgnn runs its own pool of as many
            for index in turn:
                start = time.perf_counter()
                values[name].append(side(requests[index]))
                times[name].append(1000 * (time.perf_counter() - start))
    return {
        name: Measured(np.array(times[name]), np.linalg.norm(np.concatenate(values[name]) - truth, axis=1))
        for name in sides
    }


def report(case: str, results: dict[str, Measured], norm: float) -> None:
    """Speeds are ratios to the faster of PyG's runs, with and without trimming."""
    peer = min(np.median(result.milliseconds) for name, result in results.items() if "PyG" in name)
    for name, result in results.items():
        p50, p99 = np.percentile(result.milliseconds, [50, 99])
        errors = (f"{error / norm:.2%}" for error in np.percentile(result.errors, [50, 99, 100]))
        print_row(case, name, f"{p50:,.3f}", f"{p99:,.3f}", f"{peer / p50:,.2f}x", *errors)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    workload = prepare(options.nodes)
    engine = workload.engine(threads=options.threads)
    ask = tenth_of_the_norm(engine)
    means, plain = (engine.estimator(graph, "default")[0] for graph in ("default", "plain"))
    files = (np.load(workload.folder / name) for name in ("edges.npy", "features.npy"))
    peer, random = PygPeer(*files, means.network.model), np.random.default_rng(0)

    def ours(estimator: Estimator, ask: Ask, vertices: Ints) -> Floats:
        """From text ids to certified values, with a fresh seed each time."""
        batch = estimator.embed(list(map(str, vertices.tolist())), ask, next(seeds))
        assert not batch.errors
        return batch.values

    def run(requests: Sequence[Ints], sides: dict[str, Side], turns: int) -> dict[str, Measured]:
        truth = ours(means, Ask(0, max_queries=10**9), np.concatenate(requests))
        return race(sides, requests, truth, turns, options.threads)

    def pyg(fan_out: str) -> dict[str, Side]:
        return {
            f"PyG {fan_out}{', trimmed' * trim}": partial(peer.embed, fan_out=fan_out, trim=trim)
            for trim in (False, True)
        }

    seeds = iter(range(10**9))
    with_means: dict[str, Side] = {"constgnn": partial(ours, means, ask)}
    both = with_means | {"constgnn, no means": partial(ours, plain, ask)}
    for side in (both | pyg("25 x 10")).values():  # compile, and bring the mapped pages in
        for _ in range(8):
            side(random.choice(options.nodes, 1024, replace=False))

    hub, norm = np.array([0]), 10 * ask.epsilon
    print(f"{processor()}, {options.threads} thread(s), torch {torch.__version__}, epsilon {ask.epsilon:.4f}")
    print(f"top degree {means.graph.degree(hub)[0]:,}; errors are shares of the typical norm")
    print_row("case", "side", "p50 ms", "p99 ms", "speed", "error p50", "error p99", "largest")
    singles = list(random.choice(options.nodes, (4000, 1)))
    report("random node", run(singles, both | pyg("25 x 10"), 8), norm)
    batches = [random.choice(options.nodes, 1024, replace=False) for _ in range(60)]
    report("1,024 nodes", run(batches, with_means | pyg("25 x 10"), 4), norm)
    exact = ours(means, Ask(0, max_queries=10**9), hub)
    report(
        "top hub",
        race(both, [hub] * 200, exact, 4, options.threads)
        | race(pyg("full"), [hub] * 3, exact, 3, options.threads),
        norm,
    )


if __name__ == "__main__":
    main()
