"""Creating, changing and dropping graphs."""

from contextlib import suppress
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn.operations.listings import describe_graph
from constgnn.operations.schemas.stores import ChangesBody, CreateBody, EdgeId, SettingsBody
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.scratch import sweep_scratch
from constgnn_storage.stores.line import Accepted
from constgnn_storage.stores.store import MEAN_THRESHOLD
from constgnn_storage.writes import Changes, Edge


def change_graph(home: Home, body: ChangesBody, graph: str) -> dict[str, Any]:
    """Apply a batch whole or not at all, in the order of its fields. It is safe to send twice.

    Where a repeated edge counts each time, that takes a `batch_id`.
    """
    return describe_change(home.store.accept(graph, changes_of(body)))


def describe_change(accepted: Accepted) -> dict[str, Any]:
    info, applied, expired, late, index_rows = accepted
    sizes = {"nodes": info.nodes, "edges": info.edge_count}
    sizes |= {"expired": expired, "late": late} if info.events else {}
    sizes |= {"index_rows": index_rows} if info.indexes else {}
    return {"graph": info.name, "graph_version": info.version, "applied": applied, **sizes}


def changes_of(body: ChangesBody) -> Changes:
    with np.errstate(over="ignore"):  # the planner names a number that is too large
        upserts = [(node.id, _row(node.features)) for node in body.upsert_nodes]
    removed: list[Any] = body.remove_edges
    by_ends, by_id = (
        [edge for edge in removed if isinstance(edge, EdgeId) == kind] for kind in (False, True)
    )
    edges, ids = map(edges_of, (body.add_edges, by_ends)), [edge.id for edge in by_id]
    return Changes(
        upserts, next(edges), next(edges), body.remove_nodes, body.batch_id, ids, body.create_nodes, body.now
    )


def _row(features: Any) -> Any:
    return features if isinstance(features, dict) else np.array(features, np.float32)


def edges_of(edges: list[Any]) -> list[tuple[str, str] | Edge]:
    return [edge if isinstance(edge, tuple) else Edge(**vars(edge)) for edge in edges]


def create_graph(home: Home, body: CreateBody, graph: str) -> dict[str, Any]:
    """Create an empty graph of any kind. One that exists is never replaced."""
    from constgnn.operations.creating import empty_graph

    threshold = MEAN_THRESHOLD if body.neighbor_means else None
    return describe_graph(
        home.store.publish(graph, empty_graph(body), mean_threshold=threshold, seed=body.seed).info
    )


def configure_graph(home: Home, body: SettingsBody, graph: str) -> dict[str, Any]:
    """Set the radius limit, the window or `drop_idle`. Edges that a shorter window leaves out go at once."""
    if not (settings := body.model_dump(exclude_unset=True)):
        raise InvalidRequest(f"give at least one of {', '.join(SettingsBody.model_fields)}")
    if "radius_limit" in settings:
        if len(settings) > 1:
            raise InvalidRequest("set the radius limit in a request of its own")
        return describe_graph(home.store.set_radius_limit(graph, body.radius_limit))
    return describe_graph(home.store.apply(graph, Changes(settings=settings)))


def drop_graph(home: Home, graph: str) -> dict[str, Any]:
    """Delete a graph. A later one of this name goes on from its version number."""
    sweep_scratch(home.folder)
    home.store.drop(graph)
    for ledger in home.ledgers.glob(f"{graph}-{'?' * 16}.parquet"):  # they hold hashes of its ids
        with suppress(OSError):  # the home of a remote store may be read-only
            ledger.unlink()
    return {}
