"""The embedding workload that the benchmarks share: its files, its stored graphs and its model."""

import argparse
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse

from constgnn.operations.engine import Engine
from constgnn.settings import Settings
from constgnn_models.answers import MAX_QUERIES, Ask, survey
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.arrays import Ints
from constgnn_storage.graph.oracles import sample_vertices

WORK = Path(os.environ.get("BENCH_WORK") or Path(__file__).parent / ".work").absolute()
WIDTHS = [128, 64, 64]
GRAPHS = {"default": [], "plain": ["--no-neighbor-means"]}


@dataclass(frozen=True)
class Workload:
    nodes: int
    folder: Path

    @property
    def home(self) -> Path:
        return self.folder / "home"

    def load_command(self, graph: str) -> list[str]:
        files = [str(self.folder / "edges.npy"), "--features", str(self.folder / "features.npy")]
        options = ["--graph", graph, "--home", str(self.home), "--seed", "1", "--replace", *GRAPHS[graph]]
        return [sys.executable, "-m", "constgnn", "load", *files, *options]

    def engine(self, device: str = "cpu", threads: int = 1) -> Engine:
        return Engine(Settings(home=self.home, device=device, threads=threads))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the graph has ten times as many edges")
    return parser


def prepare(nodes: int) -> Workload:
    """Generate and load whatever is not there from an earlier run."""
    workload = Workload(nodes, WORK / f"embed-{nodes}")
    engine = workload.engine()
    if "default" not in engine.registry.names():
        workload.folder.mkdir(parents=True, exist_ok=True)
        data = hub_graph(nodes, 10 * nodes, WIDTHS[0])
        np.save(workload.folder / "edges.npy", np.stack([data.sources, data.targets]).astype(np.int64))
        np.save(workload.folder / "features.npy", data.features)
        for graph in GRAPHS:
            subprocess.run(workload.load_command(graph), check=True, capture_output=True)
        engine.registry.save("default", random_sage(WIDTHS))
    return workload


def tenth_of_the_norm(engine: Engine) -> Ask:
    estimator, _ = engine.estimator("default", "default")
    nodes = estimator.graph.ids(sample_vertices(estimator.graph, 2000))
    return Ask(survey.scale(estimator, nodes, MAX_QUERIES).typical_norm / 10, 0.05)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def read_set(folder: Path, name: str) -> tuple[Ints, scipy.sparse.csr_array, Ints]:
    with np.load(folder / "nodes" / f"{name}.npz") as file:
        if "x" in file:
            features = scipy.sparse.csr_array(file["x"].astype(np.float32))
        else:
            parts = np.ones(len(file["x_indices"]), np.float32), file["x_indices"], file["x_indptr"]
            features = scipy.sparse.csr_array(parts, shape=tuple(file["x_shape"]))
        return file["edge_index"].astype(np.int32), features, file["y"].astype(np.int64)
