"""A batch of changes as a user states it, and what can be checked without reading the graph."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.types import LARGEST_WEIGHT, relation_of, type_of


class Edge(NamedTuple):
    source: str
    target: str
    relation: str | None = None
    """It may be left out where the two types allow only one."""
    weight: float | None = None
    """Without one, a new edge or copy weighs 1, and an edge that exists keeps its weight."""


@dataclass(frozen=True)
class Changes:
    """Applied in the order of the fields. An edge is (source, target), or an `Edge`."""

    upsert_nodes: Sequence[tuple[str, ArrayLike]] = ()
    """Ids and their features. Of two entries for one id, the later wins."""
    add_edges: Sequence[tuple[str, str] | Edge] = ()
    remove_edges: Sequence[tuple[str, str] | Edge] = ()
    remove_nodes: Sequence[str] = ()
    batch_id: str | None = None
    """The same batch is ignored if it comes again under this id, and any other is refused."""

    @cached_property
    def digest(self) -> str:
        """Of what the batch means, whatever the order of its nodes and of edges between different pairs."""
        with np.errstate(over="ignore"):
            rows = {node: np.asarray(row, "<f4").tobytes().hex() for node, row in self.upsert_nodes}
        edges = [
            sorted([(*edge, None, None)[:4] for edge in listed], key=itemgetter(0, 1))
            for listed in (self.add_edges, self.remove_edges)
        ]
        text = json.dumps([rows, *edges, sorted(set(self.remove_nodes))], sort_keys=True, default=float)
        return blake2b(text.encode(), digest_size=16).hexdigest()


def check_id(text: str, kind: str) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        size = 0
    if not 0 < size <= MAX_ID_BYTES:
        raise InvalidRequest(f"{text[:80]!r} cannot be a {kind}: use 1 to {MAX_ID_BYTES} bytes of UTF-8")
    return text


def checked_upserts(changes: Changes, info: GraphInfo) -> dict[str, Floats]:
    """Padded to the width of the widest type."""
    rows = {}
    for node, features in changes.upsert_nodes:
        check_id(node, "node id")
        with np.errstate(over="ignore"):
            row = np.asarray(features, np.float32)
        kind = info.types[type_of(node, info.types)] if info.types else None
        if row.shape != (width := kind.features if kind else info.width,):
            owner = f"nodes of type {kind.name!r}" if kind else "the graph's nodes"
            raise InvalidRequest(f"node {node!r} has {row.size} features, and {owner} have {width}")
        if not np.isfinite(row).all():
            column = np.argmin(np.isfinite(row))
            raise InvalidRequest(f"feature {column} of node {node!r} is not a finite float32 number")
        rows[node] = np.pad(row, (0, info.width - width)) if kind else row
    return rows


def checked_removals(changes: Changes, info: GraphInfo) -> set[str]:
    """A node that is not there is no mistake, but one that could never be is."""
    for node in changes.remove_nodes if info.types else ():
        type_of(node, info.types)
    return set(changes.remove_nodes)


Checked = tuple[str, str, int, float | None]
"""An edge's ends, the number of its relation, and its weight as float32 holds it."""


def checked_edges(edges: Sequence[tuple[str, str] | Edge], info: GraphInfo) -> list[Checked]:
    return [
        _checked_edge(Edge(*edge), info) if len(edge) > 2 or info.types else (edge[0], edge[1], 0, None)
        for edge in edges
    ]


def _checked_edge(edge: Edge, info: GraphInfo) -> Checked:
    source, target, name, weight = edge
    what = f"the edge from {source[:80]!r} to {target[:80]!r}"
    if name is not None and not info.types:
        raise InvalidRequest(f"{what} has the relation {name[:80]!r}, and graph {info.name!r} has no types")
    if weight is not None and not info.weighted:
        raise InvalidRequest(f"{what} has a weight, and graph {info.name!r} was loaded without weights")
    if weight is not None and not abs(weight) <= LARGEST_WEIGHT:
        raise InvalidRequest(
            f"{what} has the weight {weight}: use a number within {LARGEST_WEIGHT:g} of zero"
        )
    relation = relation_of(source, target, name, info.types, info.relations) if info.types else 0
    return source, target, relation, None if weight is None else float(np.float32(weight))
