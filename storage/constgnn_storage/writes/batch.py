"""A batch that has passed every check which needs no read of the graph."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import Column
from constgnn_storage.graph.events import Event, Events
from constgnn_storage.graph.fields import Fields, row_of
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.types import LARGEST_WEIGHT, relation_of, type_of
from constgnn_storage.writes.changes import Changes, Edge, check_id

LATE = -math.inf
"""Stands for the time of an event that came too late. It still replaces any of its id."""


class Edges(NamedTuple):
    ends: list[str]
    """The source and the target of each."""
    relations: list[int]
    weights: list[float | None]
    """As float32 holds them."""

    def without(self, nodes: set[str]) -> "Edges":
        if nodes.isdisjoint(self.ends):
            return self
        pairs = list(zip(self.ends[::2], self.ends[1::2], strict=True))
        kept = list(map(nodes.isdisjoint, pairs))
        ends = list(chain.from_iterable(compress(pairs, kept)))
        return Edges(ends, list(compress(self.relations, kept)), list(compress(self.weights, kept)))


class Batch(NamedTuple):
    upserts: dict[str, Floats]
    """Padded to the width of the widest type."""
    additions: Edges
    removals: Edges
    leaving: set[str]
    events: Sequence[Event] = ()
    """In a graph with events, the `additions` in full."""
    dropped: Sequence[str] = ()
    """The ids of edges to remove."""
    after: Events | None = None
    """The clock and the window that it leaves, once it has been `admitted`."""


def checked(changes: Changes, info: GraphInfo) -> Batch:
    for node in changes.remove_nodes if info.types else ():
        type_of(node, info.types)  # a node that is not there is no mistake, but one that could never be is
    upserts, edges = _checked_upserts(changes, info), (changes.add_edges, changes.remove_edges)
    additions, removals = (_checked_edges(each, info) for each in edges)
    events, dropped = _checked_events(changes, additions, info), changes.remove_ids
    return _pruned(Batch(upserts, additions, removals, set(changes.remove_nodes), events, dropped))


def edge_features(edges: Sequence[Edge], relations: Sequence[int], info: GraphInfo) -> Floats:
    """A row for each, padded to the widest relation's."""
    widths = info.events.widths if info.events else [0] * info.relation_count
    widest, rows = max(widths), []
    for edge, relation in zip(edges, relations, strict=True):
        row = () if edge.features is None else edge.features
        if isinstance(row, Mapping):
            row = _by_name(info.events.fields if info.events else (), relation, row, partial(_refusal, edge))
        if len(row) != widths[relation]:
            owner = f"relation {info.relations[relation].name!r}" if info.types else f"graph {info.name!r}"
            raise _refusal(edge, f"{len(row)} features, and the edges of {owner} have {widths[relation]}")
        rows.append(row if len(row) == widest else [*row, *[0] * (widest - len(row))])
    features = np.array(rows, float).reshape(len(edges), widest)
    for at, column in np.argwhere(~(np.abs(features) <= LARGEST_WEIGHT))[:1]:
        cause = f"the feature {features[at, column]}: use a number within {LARGEST_WEIGHT:g} of zero"
        raise _refusal(edges[at], cause)
    return features.astype("<f4")


def _checked_events(changes: Changes, additions: Edges, info: GraphInfo) -> list[Event]:
    if (changes.now is not None or changes.settings) and not (info.events and any(info.events.timed)):
        raise InvalidRequest(f"the edges of graph {info.name!r} have no times, so it has no clock or window")
    if not info.events:
        if changes.remove_ids or any(
            any(part is not None for part in each[4:]) for each in changes.add_edges if each[2:]
        ):
            raise InvalidRequest(
                f"the edges of graph {info.name!r} have no ids, features or times: make it with them"
            )
        return []
    for name in changes.remove_ids:
        check_id(name, "edge id")
    edges, out = [each if isinstance(each, Edge) else Edge(*each) for each in changes.add_edges], []
    rows = Column("features", "<f4", info.events.width).pack(edge_features(edges, additions.relations, info))
    for edge, relation, weight, row in zip(edges, additions.relations, additions.weights, rows, strict=True):
        if (timed := info.events.timed[relation]) == (edge.time is None):
            raise _refusal(
                edge,
                "no time, which this graph needs" if timed else "a time, and edges of its kind have none",
            )
        if edge.time is not None and not math.isfinite(edge.time):
            raise _refusal(edge, f"the time {edge.time}")
        time = math.nan if edge.time is None else edge.time
        name = "" if edge.id is None else check_id(edge.id, "edge id")
        out.append(
            Event(time, 1.0 if weight is None else weight, relation, row, name, edge.source, edge.target)
        )
    return out


def _by_name(
    every: tuple[Fields, ...], number: int, given: Mapping[str, Any], refusal: Callable[[str], Exception]
) -> list[float]:
    try:
        return row_of(every[number] if every else (), given)
    except ValueError as cause:
        raise refusal(str(cause)) from None


def _node_refusal(node: str, cause: str) -> InvalidRequest:
    return InvalidRequest(f"node {node[:80]!r} has {cause}")


def _refusal(edge: Edge, cause: str) -> InvalidRequest:
    name = "" if edge.id is None else f" {edge.id[:80]!r}"
    return InvalidRequest(f"the edge{name} from {edge.source[:80]!r} to {edge.target[:80]!r} has {cause}")


def joined(batches: Sequence[Batch]) -> Batch:
    """None of them may add what an earlier one removes, and only the last may remove an edge by its id."""
    if len(batches) == 1:
        return batches[0]
    upserts = {node: row for batch in batches for node, row in batch.upserts.items()}
    additions, removals = (
        _joined(each.additions for each in batches),
        _joined(each.removals for each in batches),
    )
    leaving, last = set[str]().union(*(each.leaving for each in batches)), batches[-1]
    events = [event for batch in batches for event in batch.events]
    return _pruned(Batch(upserts, additions, removals, leaving, events, last.dropped, last.after))


def _joined(parts: Iterable[Edges]) -> Edges:
    return Edges._make(list(chain.from_iterable(field)) for field in zip(*parts, strict=True))


def _pruned(batch: Batch) -> Batch:
    """What the batch itself removes is not written first. That keeps a repeat of the batch valid."""
    if not batch.leaving:
        return batch
    upserts = {node: row for node, row in batch.upserts.items() if node not in batch.leaving}
    return batch._replace(upserts=upserts, additions=batch.additions.without(batch.leaving))


def _checked_upserts(changes: Changes, info: GraphInfo) -> dict[str, Floats]:
    rows = {}
    for node, features in changes.upsert_nodes:
        check_id(node, "node id")
        kind = info.types[number := type_of(node, info.types)] if info.types else None
        if isinstance(features, Mapping):
            features = _by_name(info.fields, number if kind else 0, features, partial(_node_refusal, node))
        with np.errstate(over="ignore"):
            row = np.asarray(features, np.float32)
        if row.shape != (width := kind.features if kind else info.width,):
            owner = f"nodes of type {kind.name!r}" if kind else "the graph's nodes"
            raise InvalidRequest(f"node {node!r} has {row.size} features, and {owner} have {width}")
        if not np.isfinite(row).all():
            column = np.argmin(np.isfinite(row))
            raise InvalidRequest(f"feature {column} of node {node!r} is not a finite float32 number")
        rows[node] = row if width == info.width else np.pad(row, (0, info.width - width))
    return rows


def _checked_edges(edges: Sequence[tuple[str, str] | Edge], info: GraphInfo) -> Edges:
    if not info.types and set(map(len, edges)) <= {2}:
        return Edges(list(chain.from_iterable(edges)), [0] * len(edges), [None] * len(edges))  # type: ignore[arg-type]
    whole = [edge if isinstance(edge, Edge) else Edge(*edge) for edge in edges]
    details = [_relation_and_weight(edge, info) for edge in whole]
    ends = [node for edge in whole for node in edge[:2]]
    return Edges(ends, [relation for relation, _ in details], [weight for _, weight in details])


def _relation_and_weight(edge: Edge, info: GraphInfo) -> tuple[int, float | None]:
    (source, target, name, weight), refusal = edge[:4], partial(_refusal, edge)
    if name is not None and not info.types:
        raise refusal(f"the relation {name[:80]!r}, and graph {info.name!r} has no types")
    if weight is not None and not info.weighted:
        raise refusal(f"a weight, and graph {info.name!r} was loaded without weights")
    if weight is not None and not abs(weight) <= LARGEST_WEIGHT:
        raise refusal(f"the weight {weight}: use a number within {LARGEST_WEIGHT:g} of zero")
    relation = relation_of(source, target, name, info.types, info.relations) if info.types else 0
    return relation, None if weight is None else float(np.float32(weight))
