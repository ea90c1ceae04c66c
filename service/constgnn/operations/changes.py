"""Creating, changing and dropping graphs."""

from contextlib import suppress
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn.operations.listings import describe_graph
from constgnn.operations.schemas.stores import ChangesBody, CreateBody, LimitBody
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
    info, applied = accepted
    sizes = {"nodes": info.nodes, "edges": info.edges}
    return {"graph": info.name, "graph_version": info.version, "applied": applied, **sizes}


def changes_of(body: ChangesBody) -> Changes:
    with np.errstate(over="ignore"):  # the planner names a number that is too large
        upserts = [(node.id, np.array(node.features, np.float32)) for node in body.upsert_nodes]
    added, removed = (
        [edge if isinstance(edge, tuple) else Edge(**dict(edge)) for edge in edges]
        for edges in (body.add_edges, body.remove_edges)
    )
    return Changes(upserts, added, removed, body.remove_nodes, body.batch_id)


def create_graph(home: Home, body: CreateBody, graph: str) -> dict[str, Any]:
    """Create an empty graph. One that exists is never replaced."""
    threshold = MEAN_THRESHOLD if body.neighbor_means else None
    info = home.store.create(
        graph, body.features, directed=body.directed, mean_threshold=threshold, seed=body.seed
    )
    return describe_graph(info)


def limit_radius(home: Home, body: LimitBody, graph: str) -> dict[str, Any]:
    """Set the radius limit, beyond which a write of features is refused."""
    return describe_graph(home.store.set_radius_limit(graph, body.radius_limit))


def drop_graph(home: Home, graph: str) -> dict[str, Any]:
    """Delete a graph. A later one of this name goes on from its version number."""
    sweep_scratch(home.folder)
    home.store.drop(graph)
    for ledger in home.ledgers.glob(f"{graph}-{'?' * 16}.parquet"):  # they hold hashes of its ids
        with suppress(OSError):  # the home of a remote store may be read-only
            ledger.unlink()
    return {}
