"""What a program can see of constgnn, gathered through its released names alone.

`python -m release.surface`, run in tests/ on a release, writes the pins that test_released.py reads.
"""

import dataclasses
import inspect
import json
import re
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import pydantic
import torch
import typer

import constgnn
from constgnn.cli import app
from constgnn_models.answers import Ask
from constgnn_models.gradients import gradient
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.memory import MemoryGraph
from support.processes import service

HERE = Path(__file__).parent
NODES = ["0", "7", "150", "19999", "alone"]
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
ASKS = {
    "sampled": {"epsilon": 0.25},
    "seeded": {"epsilon": 0.5, "delta": 0.01, "seed": 2**64 - 1},
    "exact": {"epsilon": 0},
    "refused": {"epsilon": 0.02, "max_queries": 4000},
    "best effort": {"epsilon": 0.02, "max_queries": 40_000, "best_effort": True},
}
REQUESTS = [
    ("POST", "/embed/0", {"model": "two", "epsilon": 0.25}),
    ("POST", "/embed/0", {"model": "two", "epsilon": 0.02, "max_queries": 4000}),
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
MANUAL_IMPORTS = {
    "constgnn_models.answers": ["Ask"],
    "constgnn_models.gradients": ["gradient"],
    "constgnn_models.synthetic": ["hub_graph", "random_sage"],
    "constgnn_storage.memory": ["MemoryGraph"],
    "constgnn": ["Client", "Interface", "Local", "Recipe"],
}
RESULTS = "Changed Embedding Embeddings Estimate GraphClassification GraphEntry ModelEntry NodeClassification"


def state_dict(widths, aggregator, classes):
    """Weights in sixteenths, so that a model's bytes are the same on any machine."""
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
    """A `Local` with three changed graphs and every kind of model."""
    with zipfile.ZipFile(HERE.parent / "formats/format-1.zip") as sample:
        sample.extractall(home, [name for name in sample.namelist() if name.startswith("models/rbs/")])
    data = hub_graph(20_000, 100_000, 8)
    edges = np.unique(np.c_[data.sources, data.targets], axis=0)
    graphs = {"default": {}, "plain": {"neighbor_means": False}, "directed": {"directed": True}}
    with constgnn.Local(home, store="", device="cpu") as gnn:
        for graph, options in graphs.items():
            gnn.load(edges, data.features, graph=graph, seed=1, **options)
            gnn.change(graph, upsert_nodes={"alone": [0.25] * 8}, add_edges=[(9, 7)], remove_nodes=[3])
        for model, (widths, options) in MODELS.items():
            flags = {"source": "pyg", "aggregator": "mean", "activation": "relu"} | options
            state = state_dict(widths, flags["aggregator"], flags.get("classes"))
            gnn.import_state_dict(state, model=model, **flags)
        yield gnn


def plain(value):
    """As JSON would hold it. A matrix is summed up by its norm and its first row."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        fields = value._asdict() if isinstance(value, tuple) else vars(value)
        return {name: plain(each) for name, each in fields.items()}
    if isinstance(value, np.ndarray):
        return [float(np.linalg.norm(value)), *np.atleast_2d(value)[0].tolist()]
    return list(map(plain, value)) if isinstance(value, tuple | list) else value


def outcome(function, *arguments, **options):
    try:
        return plain(function(*arguments, **options))
    except constgnn.ConstgnnError as error:
        return {"error": type(error).__name__, "message": str(error), **vars(error)}


def brief(answer):
    """Without the fields that repeat the request."""
    kept = ("embedding", "probabilities", "label_certified", "error_bound", "exact", "query_budget")
    if "error" in answer:
        return answer
    counts = [answer["queries"][oracle] for oracle in ("degree", "neighbor", "feature", "neighbor_mean")]
    return {name: answer[name] for name in kept if name in answer} | {
        "queries": [*counts, answer["queries"]["total"]]
    }


def answers(gnn):
    found = {}
    for graph in gnn.graphs():
        for model in MODELS if graph != "directed" else ("two", "symmetric"):
            where = {"graph": graph, "model": model}
            found[f"{graph} {model} plan"] = outcome(gnn.plan, **where)
            for name, ask in ASKS.items():
                batch = gnn.embed_many(NODES, **where, **ask)
                for index, node in enumerate(NODES if name == "sampled" else NODES[:1]):
                    found[f"{graph} {model} {name} {node}"] = brief(outcome(batch.__getitem__, index))
            found[f"{graph} {model} lone"] = brief(outcome(gnn.embed, 0, **where, **ASKS["sampled"]))
            found[f"{graph} {model} gradient"] = outcome(gnn.gradient, 1, [1, -1, 0, 2], epsilon=4, **where)
        for name, ask in ASKS.items():
            found[f"{graph} class {name}"] = brief(
                outcome(gnn.classify_node, 0, graph=graph, model="classes", **ask)
            )
    graph, model = MemoryGraph("hubs", hub_graph(20_000, 100_000, 4)), random_sage([4, 3, 2], "tanh")
    found["the manual's gradient"] = outcome(gradient, graph, model, "0", [1, -1], Ask(2, 0.05), seed=7)
    found["the manual's model"] = {
        name: plain(getattr(model, name)) for name in ("layers", "aggregator", "widths")
    }
    return found


def hashes(gnn):
    return {name: model.version for name, model in gnn.models().items()}


def replies(client):
    found = {}
    for method, path, body in REQUESTS:
        reply = client.request(method, path, json=body)
        found[f"{method} {path} {json.dumps(body)}"] = {
            "status": reply.status_code,
            "type": reply.headers.get("content-type"),
            "body": reply.json() if reply.content else None,
        }
    return found


def metrics(client):
    """Each metric's type and the names of its labels."""
    client.post("/embed/0", json={"model": "two"})
    text = client.get("/metrics").text
    return {
        name: [kind, *sorted(set(re.findall(r'(\w+)="', "".join(re.findall(rf"(?m)^{name}\w*{{.*", text)))))]
        for name, kind in re.findall(r"(?m)^# TYPE (\w+) (\w+)", text)
    }


def openapi(client):
    """Without its prose, which may be improved."""

    def contract(value, key=""):
        if not isinstance(value, dict):
            return [contract(each) for each in value] if isinstance(value, list) else value
        prose = () if key == "properties" else ("description", "summary", "examples", "example", "title")
        return {name: contract(each, name) for name, each in value.items() if name not in prose}

    document = contract(client.get("/openapi.json").json())
    return document["paths"] | document["components"]["schemas"] | {"security": document["security"]}


def commands(command=None, name="constgnn"):
    command = command or typer.main.get_command(app)
    found, arguments = {}, 0
    for each in command.params:
        arguments += each.param_type_name == "argument"
        flag = f"argument {arguments}" if each.param_type_name == "argument" else each.opts[0]
        found[f"{name} {flag}"] = {
            "also": each.secondary_opts,
            "default": each.default,
            "required": each.required,
            "many": each.multiple or each.nargs != 1,
            "variable": each.envvar,
        }
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def python():
    """Each released name, with its parameters, fields or base classes."""

    def parameters(function):
        return {
            each.name: [
                place if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name,
                each.default
                if isinstance(each.default, str | int | float | None)
                else each.default is not each.empty,
            ]
            for place, each in enumerate(inspect.signature(function).parameters.values())
        }

    found = {}
    for module, names in MANUAL_IMPORTS.items():
        for name in names:
            found[name] = parameters(value := getattr(import_module(module), name))
            for method, function in (
                inspect.getmembers(value, inspect.isfunction) if name != "MemoryGraph" else ()
            ):
                found |= {} if method.startswith("_") else {f"{name}.{method}": parameters(function)}
    for name in constgnn.__all__:
        if isinstance(kind := getattr(constgnn, name), type) and issubclass(kind, constgnn.ConstgnnError):
            found[name] = getattr(kind, "code", None)
    for name in [*RESULTS.split(), "Plan", "Queries", "Saved", "Trained"]:
        kind = getattr(constgnn.results, name)
        fields = getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", ())
        found[f"results.{name}"] = {field: True for field in fields if not field.startswith("_")}
    found["results.error_of"] = parameters(constgnn.results.error_of)
    return found


def serving(home):
    return service("--home", home, "--device", "cpu", stderr=subprocess.DEVNULL)


def write(name, found):
    """One entry a line, with floats cut to what another machine can repeat."""
    found = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (HERE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, filled(folder) as local, serving(folder) as (_, http):
        for gather, arguments in [(commands, ()), (python, ()), (answers, [local]), (hashes, [local])]:
            write(gather.__name__, gather(*arguments))
        for gather in (replies, metrics, openapi):
            write(gather.__name__, gather(http))
