"""What is said of a stored graph or model."""

from typing import Any

from constgnn_models.registry import Registry
from constgnn_storage.store import Store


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
    return {
        "name": model_id.name,
        "version": model_id.version,
        "versions": registry.versions(model_id.name),
        "kind": "sage",
        "aggregator": model.aggregator,
        "widths": model.widths,
        "activations": [layer.activation for layer in model.layers],
    }
