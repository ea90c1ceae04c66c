"""What is said of a stored graph or model."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn.operations.schemas.problems import problem
from constgnn_models.codec import kind_of
from constgnn_models.model.model import Model
from constgnn_models.model.steps.activations import Identity
from constgnn_models.model.steps.kinds import STEPS
from constgnn_models.model.steps.linear import Linear, Scale
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.step import MapStep
from constgnn_models.random_balls.model import Rbs
from constgnn_models.registry import ModelId, Registry
from constgnn_models.sampler.approximability import obstacle
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.graph.fields import Fields, names_of
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo, sample_vertices
from constgnn_storage.graph.relations import list_degrees

_LOOKED_AT, _SHOWN = 1024, 48


def graphs(home: Home) -> dict[str, Any]:
    """The stored graphs."""
    entries = _entries(home.store.names(), lambda name: describe_graph(home.store.open(name).info))
    return {"graphs": entries, "home": str(home.folder.absolute())}


def models(home: Home) -> dict[str, Any]:
    """The stored models, each in the version that is served."""
    return {"models": _entries(home.registry.names(), lambda name: describe_model(home.registry, name))}


def examples(home: Home, graph: str) -> dict[str, Any]:
    """A few nodes to try, from hubs down to leaves. They are found by sampling, the same each time."""
    handle = home.store.open(graph)
    if not handle.info.nodes:
        return {"nodes": []}
    uniform = sample_vertices(handle, _LOOKED_AT)
    degrees = handle.degree(lists := handle.info.lists_of(uniform))
    # A uniform vertex is rarely a hub, but its neighbour often is.
    slots = np.random.default_rng(0).integers(degrees[degrees > 0])
    vertices = np.union1d(uniform, handle.neighbor(lists[degrees > 0], slots) // handle.info.relation_count)
    degrees = list_degrees(handle, vertices).sum(axis=1)
    bands = np.rint((_SHOWN - 1) * np.log1p(degrees) / np.log1p(max(degrees.max(), 1)))
    chosen = np.unique(-bands, return_index=True)[1]
    pairs = zip(handle.ids(vertices[chosen]), degrees[chosen].tolist(), strict=True)
    return {"nodes": [{"node": node, "degree": degree} for node, degree in pairs]}


def describe_graph(info: GraphInfo) -> dict[str, Any]:
    events, of_edges = {}, info.events.fields if info.events else ()
    if own := info.events:
        events = {
            "edge_features": own.width,
            "times": any(own.timed),
            "clock": own.clock,
            "window": own.window,
        }
        events["drop_idle"] = own.drop_idle
    return {
        "name": info.name,
        "version": info.version,
        "nodes": info.nodes,
        "edges": info.edge_count,
        "directed": info.directed,
        "features": info.width,
        "feature_radius": info.ball.radius,
        "radius_limit": info.radius_limit,
        "neighbor_means": info.mean_threshold is not None,
        "indexes": [describe_index(info, index) for index in info.indexes],
        "weighted": info.weighted,
        "duplicates": "count" if info.counted else "merge",
        "feature_names": [] if info.types else _names(info.fields, 0),
        "edge_feature_names": [] if info.types else _names(of_edges, 0),
        "types": [
            each._asdict() | {"feature_names": _names(info.fields, at)} for at, each in enumerate(info.types)
        ],
        "relations": [
            each._asdict()
            | {"reverse": None if each.reverse is None else info.relations[each.reverse].name}
            | {"feature_names": _names(of_edges, at)}
            for at, each in enumerate(info.relations)
        ],
        **events,
    }


def _names(every: tuple[Fields, ...], number: int) -> list[str]:
    return names_of(every[number]) if every else []


def describe_index(info: GraphInfo, index: Index) -> dict[str, Any]:
    owner = {"model": index.model, "model_version": index.model_version}
    return owner | {
        "tolerance": index.tolerance,
        "bytes": info.index_bytes(index),
        "outdated": index.outdated,
    }


def describe_model(registry: Registry, reference: str) -> dict[str, Any]:
    model_id = registry.resolve(reference)
    model = registry.load(model_id)
    entry = {
        "name": model_id.name,
        "version": model_id.version,
        "versions": registry.versions(model_id.name),
        "history": history(registry, model_id.name),
        "kind": kind_of(model),
    }
    if not isinstance(model, Rbs):
        names, bends = dict.fromkeys(step.name for step in model.aggregations), _bends(model)
        return entry | {
            "kind": "sage" if names.keys() <= {"mean", "gcn", "pool"} else "gnn",
            "aggregator": "+".join(names),
            "widths": model.widths,
            "activations": [
                "+".join(name for name in each if name != "normalize") or "none" for each in bends
            ],
            "normalize": [
                "none" if "normalize" not in each else "after" if each.index("normalize") else "before"
                for each in bends
            ],
            "classes": list(model.classes),
            "edge_classes": list(model.decoder.classes if model.decoder else ()),
            "not_approximable": obstacle(model),
            "verified": registry.verified(model_id),
        }
    return entry | {
        "radius": model.shape.radius,
        "branching": model.shape.branching,
        "balls": model.shape.balls,
        "inputs": model.inputs.kind,
        "features": model.inputs.width,
        "classes": list(model.classes),
    }


def history(registry: Registry, name: str) -> list[dict[str, Any]]:
    """A model's versions, oldest first."""
    served, every = registry.served(name), [ModelId(name, version) for version in registry.versions(name)]
    return [
        {"version": each.version, "saved": datetime.fromtimestamp(time, UTC).isoformat("T", "seconds")}
        | {"served": each == served, "verified": registry.verified(each)}
        for time, each in sorted(zip(map(registry.saved_at, every), every, strict=True))
    ]


def _bends(model: Model) -> list[list[str]]:
    """The names of each layer's activations and normalisations. A pooling layer's projection is left out."""
    bends: list[list[str]] = [[] for _ in model.widths[1:]]
    pooled = {inputs[0] for step, inputs in model.steps if isinstance(step, Maximum)}
    for value, (step, inputs) in enumerate(model.steps, 1):
        projects = (
            value in pooled and inputs and inputs[0] and isinstance(model.steps[inputs[0] - 1].step, Linear)
        )
        if isinstance(step, MapStep) and not (isinstance(step, Linear | Scale | Identity) or projects):
            bends[max(model.depths[value] - 1, 0)].append(step.name)
    return bends


def model_line(model: dict[str, Any]) -> str:
    """What `describe_model` says, as a sentence."""
    if "widths" in model:
        first, *others = names = model["aggregator"].split("+")
        family = (
            f"a GNN that aggregates by {' and '.join(names)}"
            if others
            else getattr(STEPS[first], "title", first)
        )
        parts = [family, f"widths {' > '.join(map(str, model['widths']))}"]
        parts += [f"activations {', '.join(model['activations'])}"]
        parts += [f"layer {n} normalised" for n, kind in enumerate(model["normalize"], 1) if kind != "none"]
        parts += [f"{len(model['classes'])} classes"] if model["classes"] else []
        return f"model {model['name']}@{model['version']}: {', '.join(parts)}."
    return (
        "model {name}@{version}: {form}RBS-GNN, {balls} balls of radius {radius} and branching {branching}, "
        "inputs {inputs}, {count} classes."
    ).format(**model, form="" if model["kind"] == "rbs" else "rooted ", count=len(model["classes"]))


def _entries(names: Iterable[str], describe: Callable[[str], dict[str, Any]]) -> list[dict[str, Any]]:
    """One damaged entry does not hide the others."""
    entries = []
    for name in names:
        try:
            entries.append(describe(name))
        except ConstgnnError as error:
            entries.append({"name": name, "error": problem(error)})
    return entries
