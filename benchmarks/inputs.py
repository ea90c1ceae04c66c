"""The benchmarks' graphs and the models trained on them. Each is made once, and kept in the work folder.

A graph is named `tolokers`, `github` or `amazon_photo`, which are real, or `generated`, or `generated-N` for
N nodes. `narrow-N` is a generated graph with 16 features, whose models have layers of 16.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

import pyg_process
from constgnn_models.synthetic import hub_graph
from constgnn_storage.arrays import Floats, Ints
from workload import WIDTHS, WORK, read_set

REAL, GENERATED = ("tolokers", "github", "amazon_photo"), "generated"
NARROW = 16
_NARROW_MODELS_LEARN_ON = "narrow-100000"


class Kind(NamedTuple):
    """A class of `torch_geometric.nn.models`, and its depth."""

    name: str
    layers: int


KINDS = {
    "sage": Kind("GraphSAGE", 2),
    "sage3": Kind("GraphSAGE", 3),
    "gcn": Kind("GCN", 2),
    "gin": Kind("GIN", 2),
    "gat": Kind("GAT", 2),
}


def graph_folder(name: str, data: Path | None = None) -> Path:
    """It has `edges.npy`, with distinct pairs in random order, `features.npy`, and any `labels.npy`."""
    folder = WORK / "graphs" / name
    if not folder.exists():
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        arrays = _real(name, data) if name in REAL else _generated(name)
        draft.mkdir(parents=True)
        for part, array in zip(("edges", "features", "labels"), arrays, strict=False):
            np.save(draft / part, array)
        draft.rename(folder)
    return folder


def read_graph(name: str, data: Path | None = None) -> tuple[Ints, Floats]:
    folder = graph_folder(name, data)
    return np.load(folder / "edges.npy").astype(np.int64), np.load(folder / "features.npy")


def width_of(graph: str) -> int:
    return NARROW if graph.startswith("narrow") else pyg_process.WIDTH


def trained(graph: str, models: Iterable[str], data: Path | None = None) -> dict[str, Path]:
    """The file of each model's `state_dict`. PyG trains those that are missing, on nine tenths of the edges.

    The narrow graphs share one set of models, so that only their size differs.
    """
    graph = _NARROW_MODELS_LEARN_ON if graph.startswith("narrow") else graph
    paths = {model: WORK / "trained" / f"{graph}-{model}.pt" for model in models}
    if missing := [model for model, path in paths.items() if not path.exists()]:
        (WORK / "trained").mkdir(parents=True, exist_ok=True)
        edges, features = read_graph(graph, data)
        file = graph_folder(graph) / "labels.npy"
        labels = np.load(file) if file.exists() else _labels_for(edges, features)
        with pyg_process.start() as peer:
            peer("graph", edges[: len(edges) * 9 // 10], features)
            del edges, features
            for model in missing:
                peer("train", *KINDS[model], width_of(graph), labels, paths[model])
    return paths


def _real(name: str, data: Path | None) -> tuple[Ints, Floats, Ints]:
    if data is None:
        raise SystemExit(f"{name} is a real graph: name the folder that holds nodes/{name}.npz with --data")
    edges, sparse, labels = read_set(data, name)
    return np.random.default_rng(0).permutation(edges.T), sparse.toarray(), labels


def _generated(name: str) -> tuple[Ints, Floats]:
    family, _, size = name.partition("-")
    nodes = int(size or 10**6)
    graph = hub_graph(nodes, 10 * nodes, {GENERATED: WIDTHS[0], "narrow": NARROW}[family])
    keys = np.minimum(graph.sources, graph.targets).astype(np.int64)
    keys <<= 32
    keys |= np.maximum(graph.sources, graph.targets)
    features = graph.features
    del graph
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    np.random.default_rng(0).shuffle(keys)
    return keys.astype("<i8", copy=False).view("<i4").reshape(-1, 2)[:, ::-1].copy(), features


def _labels_for(edges: Ints, features: Floats) -> Ints:
    """One of eight. It depends on a node's own features and, as much, on its neighbours'."""
    random, (nodes, width) = np.random.default_rng(0), features.shape
    matrix = scipy.sparse.coo_array((np.ones(len(edges), np.float32), edges.T), (nodes, nodes)).tocsr()
    matrix += matrix.T
    own, others = (features @ random.standard_normal((width, 8), np.float32) for _ in range(2))
    means = matrix @ others / np.maximum(matrix.sum(axis=1), 1)[:, None]
    return (own / own.std() + means / means.std()).argmax(axis=1)
