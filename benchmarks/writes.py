"""Writes to the embedded store: by degree, in batches, and what they cost the reads that follow."""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.embedded import store as embedded
from constgnn_storage.writes import Changes
from workload import WIDTHS, WORK, arguments, prepare, print_row, processor, tenth_of_the_norm

BATCH = 1000


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def by_degree(store: EmbeddedStore, top: int) -> None:
    """Stars of three sizes take turns. A removal empties a random slot, so the last neighbour moves."""
    degrees, random = (10, 100, top), np.random.default_rng(0)
    sources = np.concatenate([np.arange(3, 3 + degree, dtype=np.int32) for degree in degrees])
    ids = pa.array(np.arange(top + 3)).cast(pa.large_string())
    features = random.random((top + 3, WIDTHS[0]), np.float32)
    store.publish(
        "stars", GraphData(ids, sources, np.repeat(np.arange(3, dtype=np.int32), degrees), features, False)
    )
    times = np.empty((300, len(degrees), 2))
    for turn in times:
        for hub, degree in enumerate(degrees):
            edges = [(str(3 + random.integers(degree)), str(hub))]
            for way, changes in enumerate((Changes(remove_edges=edges), Changes(add_edges=edges))):
                turn[hub, way] = seconds(partial(store.apply, "stars", changes))
    medians = np.median(times, axis=0)
    print_row("degree", "remove an edge, ms", "add one, ms", "against degree 10")
    for degree, pair in zip(degrees, medians, strict=True):
        print_row(f"{degree:,}", *(f"{1000 * each:.3f}" for each in pair), f"{max(pair / medians[0]):.2f}x")
    store.drop("stars")


def churn(store: EmbeddedStore, graph: StoredGraph, batches: int) -> None:
    """Half the batches remove edges, chosen uniformly. The others add edges whose ends are as skewed."""
    random, degrees = np.random.default_rng(1), graph.degree(np.arange(graph.info.nodes))
    ends = random.choice(len(degrees), (batches, BATCH), p=degrees / degrees.sum())
    spent: dict[str, list[float]] = {"add_edges": [], "remove_edges": []}
    for number, targets in enumerate(ends):
        way = list(spent)[number % 2]
        sources = graph.neighbor(targets, random.integers(degrees[targets]))
        edges = list(zip(graph.ids(sources), graph.ids(np.roll(targets, way == "add_edges")), strict=True))
        spent[way].append(seconds(partial(store.apply, "default", Changes(**{way: edges}))))  # type: ignore[arg-type]
    print_row(f"batches of {BATCH:,}", "edges a second", "against 20,000")
    for way, times in spent.items():
        rate = BATCH * len(times) / sum(times)
        print_row(way, f"{rate:,.0f}", f"{rate / 20_000:.2f}x")


def reads(sides: list[Estimator], ask: Ask, nodes: int) -> None:
    random = np.random.default_rng(2)
    cases = {
        "random node": random.integers(nodes, size=(4000, 1)),
        "1,024 nodes": random.integers(nodes, size=(60, 1024)),
        "top hub": np.zeros((400, 1), int),
    }
    print_row("p50 ms", "fresh", "1% of the edges changed", "ratio")
    for case, requests in cases.items():
        times = np.empty((len(requests), len(sides)))
        for turn in [*np.array_split(np.arange(len(requests)), 8)] * 2:  # the first pass brings the pages in
            for number, side in enumerate(sides):
                for index in turn.tolist():
                    ids = list(map(str, requests[index].tolist()))
                    times[index, number] = seconds(partial(side.embed, ids, ask, index))
        fresh, changed = 1000 * np.median(times, axis=0)
        print_row(case, f"{fresh:.3f}", f"{changed:.3f}", f"{changed / fresh:.2f}x")


def feature_changes(store: EmbeddedStore) -> None:
    graph = store.open("default")
    print_row("new features for a node of degree", "means touched", "ms")
    for vertex in np.array([[graph.info.nodes - 1], [100], [0]]):
        means = np.count_nonzero(graph.degree(graph.out_lists(vertex)[1]) > graph.info.mean_threshold)  # type: ignore[operator]
        batches = [Changes([(graph.ids(vertex)[0], graph.feature(vertex)[0] / by)]) for by in (2, 3, 1)]
        spent = np.median([seconds(partial(store.apply, "default", changes)) for changes in batches])
        print_row(f"{graph.degree(vertex)[0]:,}", f"{means:,}", f"{1000 * spent:,.2f}")


def sizes(folder: Path, edges: int) -> None:
    kinds = {"edges": ("in_", "out_"), "means": ("sum",), "ids": ("id_",), "features": ("features",)}
    files = list(folder.glob("generation-*/*.npy"))
    print_row("bytes an undirected edge", *kinds)
    totals = (
        sum(path.stat().st_size for path in files if path.name.startswith(kind)) for kind in kinds.values()
    )
    print_row("generation", *(f"{total / edges:.1f}" for total in totals))


def main() -> None:
    nodes = arguments(__doc__).parse_args().nodes
    workload = prepare(nodes)
    engine = workload.engine()
    ask, network = tenth_of_the_norm(engine), engine.estimator("default", "default")[0].network
    embedded.COMPACT_ABOVE = (
        1 << 62
    )  # the reads are to meet every change in the log; compaction is timed apart
    print(processor())
    with tempfile.TemporaryDirectory(dir=WORK) as name, EmbeddedStore(Path(name)) as store:
        by_degree(store, nodes)
        folder = shutil.copytree(workload.home / "graphs" / "default", Path(name) / "default")
        fresh = store.open("default")
        sizes(folder, fresh.info.edges)
        batches = max(2, fresh.info.edges // (100 * BATCH) + 1)
        churn(store, fresh, batches)
        logged = sum(path.stat().st_size for path in folder.glob("log.sqlite*"))
        print(f"the log holds {logged / (batches * BATCH):,.0f} bytes a changed edge")
        reads([Estimator(graph, network) for graph in (fresh, store.open("default"))], ask, nodes)
        feature_changes(store)
        print(
            f"a new process opens it in {seconds(partial(EmbeddedStore(Path(name)).open, 'default')):.2f} s"
        )
        print(f"compaction takes {seconds(partial(store.compact, 'default')):.1f} s")


if __name__ == "__main__":
    main()
