"""One side of `compare.py`: a user's program, which runs on whichever constgnn comes first on the path.

It calls the methods of `User` that its connection names, and uses only what the manual promises.
"""

import signal
import sys
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

import constgnn

sys.path.append(str(Path(__file__).parents[1] / "tests"))
Call = tuple[str, tuple[Any, ...], dict[str, Any]]
"""A method of `Local`, with its arguments."""


class User:
    def __init__(self, home: str, store: str) -> None:
        self.gnn = constgnn.Local(home, store=store, device="cpu", max_queries=10**9)

    def source(self) -> str:
        return constgnn.__file__

    def time(self, calls: Sequence[Call]) -> list[float]:
        return [self._timed(*call)[0] for call in calls]

    def index(self, model: str, tolerance: float | None = None) -> tuple[float, float]:
        seconds, entry = self._timed("index", (), {"model": model, "tolerance": tolerance})
        return seconds, entry.tolerance

    def write(self, changes: dict[str, Any]) -> tuple[float, int]:
        """Its seconds, and how many edges the graph then has."""
        seconds, changed = self._timed("change", (), changes)
        return seconds, changed.edges

    def edges(self) -> int:
        return self.gnn.graphs()["default"].edges

    def load(self, folder: Path, count: int) -> None:
        edges, features = (np.load(folder / f"{part}.npy", "r") for part in ("edges", "features"))
        self.gnn.load(edges[:count], features, seed=1, replace=True)

    def add_model(self, name: str, kind: tuple[str, int], inputs: int, width: int, weights: Path) -> None:
        """Twice, since `NAME-bare` is to answer without an index."""
        import support.pyg  # noqa: F401 (it lets PyG import on a torch without TorchScript)
        from pyg_process import make

        module = make(kind[0], inputs, kind[1], width)
        module.load_state_dict(torch.load(weights))
        for each in (name, f"{name}-bare"):
            self.gnn.import_module(module.eval(), model=each)

    def load_movielens(self, weights: Path) -> None:
        from support import typed

        graph = typed.movielens()
        if not weights.exists():
            torch.save(typed.recommender(graph, steps=60).state_dict(), weights)
        module = typed.recommender(graph)
        module.load_state_dict(torch.load(weights))
        self.gnn.load(graph, seed=1, replace=True)
        for each in ("typed", "typed-bare"):
            self.gnn.import_module(module, model=each)

    def warm_up(self, model: str, inputs: int) -> None:
        """Load the kernels of a build and of writes, on a small graph with a hub."""
        random, gnn = np.random.default_rng(0), self.gnn
        edges, features = random.integers([300, 4], size=(1500, 2)), random.random((300, inputs), np.float32)
        gnn.load(edges[:500], features, graph="warm")
        if model != "plain":
            gnn.index("warm", model)
        for changes in {"add_edges": edges}, {"remove_edges": edges[:9]}, {"upsert_nodes": {0: features[1]}}:
            gnn.change("warm", **changes)
        gnn.drop("warm")

    def _timed(self, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[float, Any]:
        action, began = getattr(self.gnn, method), time.perf_counter()
        result = action(*arguments, **options)
        if method == "embed_many":
            result = result.matrix
        return time.perf_counter() - began, result


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    connection, user = Connection(int(sys.argv[1])), User(*sys.argv[2:])
    while True:
        method, arguments = connection.recv()
        connection.send(getattr(user, method)(*arguments))
