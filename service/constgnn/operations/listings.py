"""What is said of a stored graph or model."""

from typing import Any

from constgnn_models.bounds.approximability import obstacle
from constgnn_models.registry import Registry, kind_of
from constgnn_models.steps.sage import Sage
from constgnn_storage.stores.store import Store


def describe_graph(store: Store, name: str) -> dict[str, Any]:
    info = store.open(name).info
    return {
        "name": name,
        "version": info.version,
        "nodes": info.nodes,
        "edges": info.edges,
        "directed": info.directed,
        "features": info.width,
        "feature_radius": info.ball.radius,
        "radius_limit": info.radius_limit,
        "neighbor_means": info.mean_threshold is not None,
    }


def describe_model(registry: Registry, reference: str) -> dict[str, Any]:
    model_id = registry.resolve(reference)
    model = registry.load(model_id)
    entry = {
        "name": model_id.name,
        "version": model_id.version,
        "versions": registry.versions(model_id.name),
        "kind": kind_of(model),
    }
    if isinstance(model, Sage):
        return entry | {
            "aggregator": model.aggregator,
            "widths": model.widths,
            "activations": [layer.activation for layer in model.layers],
            "normalize": [layer.normalize for layer in model.layers],
            "classes": list(model.classes),
            "not_approximable": obstacle(model),
        }
    return entry | {
        "radius": model.shape.radius,
        "branching": model.shape.branching,
        "balls": model.shape.balls,
        "inputs": model.inputs.kind,
        "features": model.inputs.width,
        "classes": list(model.classes),
    }


def model_line(model: dict[str, Any]) -> str:
    """What `describe_model` says, as a sentence."""
    if model["kind"] == "sage":
        family = "GCN" if model["aggregator"] == "symmetric" else f"GraphSAGE-{model['aggregator']}"
        parts = [family, f"widths {' > '.join(map(str, model['widths']))}"]
        parts += [f"activations {', '.join(model['activations'])}"]
        parts += [f"layer {n} normalised" for n, kind in enumerate(model["normalize"], 1) if kind != "none"]
        parts += [f"{len(model['classes'])} classes"] if model["classes"] else []
        return f"model {model['name']}@{model['version']}: {', '.join(parts)}."
    return (
        "model {name}@{version}: {form}RBS-GNN, {balls} balls of radius {radius} and branching {branching}, "
        "inputs {inputs}, {count} classes."
    ).format(**model, form="" if model["kind"] == "rbs" else "rooted ", count=len(model["classes"]))
