"""A batch of changes as a user states it, and what can be checked without reading the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES


@dataclass(frozen=True)
class Changes:
    """Applied in the order of the fields. An edge is (source, target)."""

    upsert_nodes: Sequence[tuple[str, ArrayLike]] = ()
    """Ids and their features. Of two entries for one id, the later wins."""
    add_edges: Sequence[tuple[str, str]] = ()
    remove_edges: Sequence[tuple[str, str]] = ()
    remove_nodes: Sequence[str] = ()
    batch_id: str | None = None
    """A batch is ignored if one with this id was applied before."""


def check_id(text: str, kind: str) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        size = 0
    if not 0 < size <= MAX_ID_BYTES:
        raise InvalidRequest(f"{text[:80]!r} cannot be a {kind}: use 1 to {MAX_ID_BYTES} bytes of UTF-8")
    return text


def checked_upserts(changes: Changes, width: int) -> dict[str, Floats]:
    rows = {}
    for node, features in changes.upsert_nodes:
        check_id(node, "node id")
        with np.errstate(over="ignore"):
            row = rows[node] = np.asarray(features, np.float32)
        if row.shape != (width,):
            raise InvalidRequest(f"node {node!r} has {row.size} features, and the graph's nodes have {width}")
        if not np.isfinite(row).all():
            column = np.argmin(np.isfinite(row))
            raise InvalidRequest(f"feature {column} of node {node!r} is not a finite float32 number")
    return rows
