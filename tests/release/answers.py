"""What a release answered, asked through the names that its manual shows."""

import json
import subprocess
import zipfile
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import constgnn
from constgnn_models.answers import Ask
from constgnn_models.gradients import gradient
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.memory import MemoryGraph
from support.processes import service

NODES = ["0", "7", "150", "19999", "alone"]
GRAPHS = {"default": {}, "plain": {"neighbor_means": False}, "directed": {"directed": True}}
MODELS = {
    "one": ([8, 4], {}),
    "two": ([8, 8, 4], {}),
    "three": ([8, 6, 6, 4], {"activation": "sigmoid"}),
    "tanh": ([8, 6, 4], {"activation": "tanh", "final_activation": "tanh"}),
    "gcn": ([8, 6, 4], {"aggregator": "gcn", "activation": "tanh"}),
    "pool": ([8, 6, 4], {"aggregator": "pool"}),
    "symmetric": ([8, 6, 4], {"aggregator": "symmetric"}),
    "unit": ([8, 6, 4], {"normalize": "last", "final_activation": "tanh"}),
    "units": ([8, 6, 4], {"normalize": "all", "normalize_at": "after"}),
    "classes": ([8, 6, 4], {"classes": ["no", "maybe", "yes"]}),
}
PAIRS = [
    (graph, model) for graph in GRAPHS for model in (MODELS if graph != "directed" else ("two", "symmetric"))
]
ASKS = {
    "sampled": {"epsilon": 0.25},
    "seeded": {"epsilon": 0.5, "delta": 0.01, "seed": 2**64 - 1},
    "capped": {"epsilon": 0.02, "max_queries": 4000},
    "best effort": {"epsilon": 0.02, "max_queries": 40_000, "best_effort": True},
}
REQUESTS = [
    ("POST", "/embed/0", {"model": "two", "epsilon": 0.25}),
    ("POST", "/embed/0", {"model": "two", "epsilon": 0, "max_queries": 10}),
    ("POST", "/embed/nobody", {"model": "two"}),
    ("POST", "/embed/0", {"eps": 1}),
    ("POST", "/embed", {"model": "two", "nodes": [7, "nobody", "alone"]}),
    ("POST", "/embed", {"model": "two", "nodes": []}),
    ("POST", "/plan", {"model": "three"}),
    ("POST", "/classify-node/0", {"model": "classes"}),
    ("POST", "/classify-node/0", {"model": "rbs"}),
    ("POST", "/classify-graph", {"epsilon": 0.3}),
    ("POST", "/classify-graph", {"epsilon": 0.3, "nodes": list(range(30))}),
    ("POST", "/classify-graph", {"epsilon": 0.3, "edges": [[1, 2], [2, 3]]}),
    ("POST", "/classify-graph", {"max_queries": 2000}),
    ("POST", "/estimate/local-clustering", {"epsilon": 0.05}),
    ("POST", "/estimate/diameter", {}),
    ("PUT", "/graphs/new", {"features": 1, "seed": 1}),
    ("POST", "/graphs/new/changes", {"upsert_nodes": [{"id": 1, "features": [2]}], "add_edges": [[1, 1]]}),
    ("PATCH", "/graphs/new", {"radius_limit": 3}),
    ("GET", "/graphs/new/examples", None),
    ("DELETE", "/graphs/new", None),
    ("GET", "/graphs", None),
    ("GET", "/models", None),
    ("GET", "/nowhere", None),
]
SINCE_THE_INDEX = [
    ("POST", "/embed/0", {"model": "two", "graph": "indexed", "epsilon": 0.05}),
    ("POST", "/embed/7", {"model": "two", "assume": {"add_edges": [[7, "alone"]]}}),
    ("POST", "/plan", {"model": "two", "graph": "indexed"}),
    ("POST", "/classify-node", {"model": "classes", "nodes": [7, "nobody"], "label": "no", "threshold": 0.5}),
    ("POST", "/score", {"model": "two", "source": 7, "targets": [150, 19999], "top": 1}),
    ("GET", "/graphs/default/neighbors/0?limit=2", None),
]


def has_index():
    return hasattr(constgnn.Local, "index")


def state_dict(widths, aggregator, classes):
    """Weights in sixteenths, so that they are the same on any machine."""
    random, state = np.random.default_rng(len(widths)), {}
    for number, (inputs, outputs) in enumerate(pairwise(widths)):
        matrix, square = (outputs, inputs), (inputs, inputs)
        shapes = {"lin_l.weight": matrix, "lin_l.bias": (outputs,)}
        shapes |= {} if aggregator == "gcn" else {"lin_r.weight": matrix}
        shapes |= {"lin.weight": square, "lin.bias": (inputs,)} if aggregator == "pool" else {}
        shapes = {"lin.weight": matrix, "bias": (outputs,)} if aggregator == "symmetric" else shapes
        state |= {f"convs.{number}.{key}": shape for key, shape in shapes.items()}
    state |= {"head.weight": (len(classes), widths[-1]), "head.bias": (len(classes),)} if classes else {}
    return {key: torch.tensor(random.integers(-5, 6, shape) / 16) for key, shape in state.items()}


@contextmanager
def filled(home):
    """A `Local` with changed graphs and every kind of model."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "formats/format-1.zip") as sample:
        sample.extractall(home, [name for name in sample.namelist() if name.startswith("models/rbs/")])
    data = hub_graph(20_000, 100_000, 8)
    edges = np.unique(np.c_[data.sources, data.targets], axis=0)
    with constgnn.Local(home, store="", device="cpu") as gnn:
        for graph, options in (GRAPHS | {"indexed": {}}).items():
            gnn.load(edges, data.features, graph=graph, seed=1, **options)
            gnn.change(graph, upsert_nodes={"alone": [0.25] * 8}, add_edges=[(9, 7)], remove_nodes=[3])
        for model, (widths, options) in MODELS.items():
            flags = {"source": "pyg", "aggregator": "mean", "activation": "relu"} | options
            state = state_dict(widths, flags["aggregator"], flags.get("classes"))
            gnn.import_state_dict(state, model=model, **flags)
        if has_index():
            gnn.index("indexed", "two", 0.05)
        yield gnn


def serving(home):
    return service("--home", home, "--device", "cpu", stderr=subprocess.DEVNULL)


def exact(gnn):
    """These are the model's own outputs, which no release may change."""
    found = {
        f"{graph} {model}": gnn.embed_many(NODES, graph=graph, model=model, epsilon=0).matrix.tolist()
        for graph, model in PAIRS
    }
    found["classes"] = dict(gnn.classify_node(0, model="classes", epsilon=0).probabilities)
    found["gradient"] = gnn.gradient(1, [1, -1, 0, 2], model="tanh", epsilon=0).layers[-1].neighbor.tolist()
    graph, model = MemoryGraph("hubs", hub_graph(2000, 10_000, 4)), random_sage([4, 3, 2], "tanh")
    found["the manual's gradient"] = gradient(graph, model, "0", [1, -1], Ask(0)).layers[0].neighbor.tolist()
    return found


def answered(gnn):
    """The requests that were not refused."""
    return {
        f"{graph} {model}": {
            name: dict.fromkeys((node for node in NODES if node not in batch.errors), True)
            for name, ask in ASKS.items()
            for batch in [gnn.embed_many(NODES, graph=graph, model=model, **ask)]
        }
        for graph, model in PAIRS
    }


def replies(client):
    """Each reply's status, and the names and kinds of its fields. Of their values, only an error's code."""
    found = {}
    for method, path, body in REQUESTS + SINCE_THE_INDEX * has_index():
        reply = client.request(method, path, json=body)
        found[f"{method} {path} {json.dumps(body)}"] = {
            "status": reply.status_code,
            "type": reply.headers.get("content-type"),
            "body": _shape(reply.json()) if reply.content else None,
        }
    return found


def _shape(value):
    if isinstance(value, dict):
        return {
            name: each if name == "code" else _shape(each) for name, each in value.items() if each is not None
        }
    if isinstance(value, list):
        objects = [_shape(each) for each in value if isinstance(each, dict)]
        return {name: each for one in objects for name, each in one.items()} if objects else "list"
    return "text" if isinstance(value, str) else "flag" if isinstance(value, bool) else "number"
