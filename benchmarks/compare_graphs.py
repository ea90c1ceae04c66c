"""The graphs of `compare.py`: the changes that arrive, and the loaded homes that each case copies."""

import os
import shutil
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import inputs
from compare_sides import Side, User, killed_after
from constgnn_storage.arrays import Ints
from workload import WORK

BATCH, MOVIELENS, PLAIN = 1000, "movielens", "plain"
Batch = dict[str, Any]
"""Keywords for `Local.change`."""


class Graph:
    """Nine tenths of its edges are loaded."""

    def __init__(self, name: str, data: Path | None) -> None:
        self.name, self.data, self.folder = name, data, inputs.graph_folder(name, data)
        self.edges, self.features = (np.load(self.folder / f"{n}.npy", "r") for n in ("edges", "features"))
        self.loaded = len(self.edges) * 9 // 10

    @cached_property
    def hub(self) -> Any:
        return int(np.bincount(self.edges[: 10**6].ravel()).argmax())

    def nodes(self, count: int, seed: int) -> list[Any]:
        total = len(self.features)
        return np.random.default_rng(seed).choice(total, count, replace=count > total).tolist()

    def batch(self, number: int, size: int = BATCH) -> Batch:
        """The last tenth arrives first. Then a generated graph goes on growing by its own rule.

        A real graph has no more edges, so it loses a tenth, gains it again, loses the next, and so on.
        """
        tenth = (len(self.edges) - self.loaded) // size
        if number < tenth:
            return {"add_edges": self._part(self.loaded + number * size, size)}
        if self.name in inputs.REAL:
            phase, place = divmod(number - tenth, tenth)
            start = (phase // 2 % 9 * tenth + place) * size
            return {"add_edges" if phase % 2 else "remove_edges": self._part(start, size)}
        random = np.random.default_rng(number)
        skewed = self._shares.searchsorted(random.random(size) * self._shares[-1])
        return {"add_edges": np.column_stack([random.integers(len(self.features), size=size), skewed])}

    def load(self, user: User) -> None:
        user("load", self.folder, self.loaded)

    def add_models(self, user: User, models: Iterable[str]) -> None:
        for model, weights in inputs.trained(self.name, models, self.data).items():
            sizes = self.features.shape[1], inputs.width_of(self.name)
            user("add_model", model, tuple(inputs.KINDS[model]), *sizes, weights)

    def warm_up(self, user: User, model: str) -> None:
        user("warm_up", model, self.features.shape[1])

    def _part(self, start: int, size: int) -> Ints:
        return np.array(self.edges[start : start + size], np.int64)

    @cached_property
    def _shares(self) -> Any:
        return np.cumsum(np.arange(1, len(self.features) + 1) ** -0.9)


class MovieLens(Graph):
    """With the model of PyG's link-prediction example, which is named `typed`. Random ratings arrive."""

    _USERS, _MOVIES = 600, 9000

    def __init__(self) -> None:
        self.name = MOVIELENS

    def nodes(self, count: int, seed: int) -> list[Any]:
        return [
            f"movie:{at}" for at in np.random.default_rng(seed).choice(self._MOVIES, count, replace=False)
        ]

    def batch(self, number: int, size: int = BATCH) -> Batch:
        pairs = np.random.default_rng(number).integers([self._USERS, self._MOVIES], size=(size, 2))
        return {"add_edges": [(f"user:{user}", f"movie:{movie}") for user, movie in pairs]}

    def load(self, user: User) -> None:
        (WORK / "trained").mkdir(parents=True, exist_ok=True)
        user("load_movielens", WORK / "trained" / "movielens-typed.pt")

    def add_models(self, user: User, models: Iterable[str]) -> None:
        """It comes with the graph."""

    def warm_up(self, user: User, model: str) -> None:
        user("index", model)


def graph_named(name: str, data: Path | None) -> Graph:
    return MovieLens() if name == MOVIELENS else Graph(name, data)


def loaded_home(side: Side, graph: str) -> Path:
    return WORK / "homes" / f"{side.name}-{side.version}" / graph


def prepare(side: Side, graph: Graph, models: set[str], start: Callable[[Path], User]) -> None:
    """Load and import whatever an earlier run of this code has not. Homes of an older tree are deleted."""
    home = loaded_home(side, graph.name)
    for stale in set((WORK / "homes").glob("tree-*")) - {home.parent} if side.name == "tree" else ():
        shutil.rmtree(stale)
    done = {path.stem for path in home.glob("*.done")}
    if missing := (models | {PLAIN}) - done:
        with killed_after(start(home)) as user:
            if PLAIN in missing:
                graph.load(user)
            graph.add_models(user, sorted(missing - {PLAIN}))
        for model in missing:
            (home / f"{model}.done").touch()


def copy_synced(source: str, target: str) -> None:
    """So that writing the copy back does not count against the case that uses it."""
    shutil.copy2(source, target)
    with Path(target).open("rb") as file:
        os.fsync(file.fileno())
