"""The description of a whole graph, worked out from its ids, lists and features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Bools, Doubles, Floats
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows, Events
from constgnn_storage.graph.features import distances, enclosing_ball
from constgnn_storage.graph.lists import EdgeLists, Lists
from constgnn_storage.graph.oracles import RADIUS_LIMIT_FACTOR, Ball, GraphInfo
from constgnn_storage.graph.types import NodeType, spelt
from constgnn_storage.times import window_of


def describe(
    name: str, seed: int, data: GraphData, edges: EdgeLists, features: Floats, threshold: int | None
) -> GraphInfo:
    """As version 1. Only a graph that can be sampled keeps neighbour means."""
    ball = Ball(np.zeros(features.shape[1]), 0.0) if data.types else enclosing_ball(features)
    info = GraphInfo(
        name, 1, seed, data.directed, len(data.ids), edges.count, ball, _limit(ball.radius), None
    )
    info = replace(info, types=data.types, relations=data.relations, edge_columns=edges.columns)
    info = replace(info, weighted=data.weights is not None, counted=data.counted, adj_t=data.adj_t)
    info = replace(info, events=_events(data, data.events, edges.pairs) if data.events else None)
    named = tuple(
        data.fields.get(each.name, data.fields.get("", ())) for each in data.types or [NodeType("", 0)]
    )
    info = replace(info, fields=named if any(named) else ())
    if not data.types:
        return replace(info, mean_threshold=threshold if info.simple else None)
    info = recounted(info, data.ids, edges.incoming, features)
    return replace(info, types=tuple(each._replace(radius_limit=_limit(each.radius)) for each in info.types))


def _events(data: GraphData, rows: EventRows, pairs: int) -> Events:
    keys = [
        (each.key, data.relations[at if each.reverse is None else each.reverse].key)
        for at, each in enumerate(data.relations)
    ]

    def of_each(known: Mapping[Any, Any], usual: Any) -> tuple[Any, ...]:
        """A reverse has what its relation has."""
        return tuple(known.get(key, known.get(back, usual)) for key, back in keys) or (usual,)

    widths, timed = zip(*of_each(rows.shapes, (rows.features.shape[1], rows.timed)), strict=True)
    window, named = (
        None if rows.window is None else window_of(rows.window),
        of_each(rows.fields, rows.fields.get(None, ())),
    )
    rest = window, rows.clock, False, rows.maybe_weights, named if any(named) else ()
    return Events(widths, timed, len(data.sources), pairs, *rest)


def recounted(info: GraphInfo, ids: pa.LargeStringArray, incoming: Lists, features: Floats) -> GraphInfo:
    """Of a graph with types: their counts, the relations', and the smallest balls around zero."""
    lengths, types = distances(features, np.zeros(info.width)), []
    for each in info.types:
        own = lengths[_are_of(each, ids)]
        types.append(each._replace(nodes=len(own), radius=float(own.max(initial=0))))
    counts = np.diff(incoming.offsets).reshape(-1, info.relation_count).sum(axis=0).tolist()
    relations = tuple(each._replace(edges=count) for each, count in zip(info.relations, counts, strict=True))
    ball = Ball(np.zeros(info.width), float(lengths.max(initial=0)))
    return replace(info, ball=ball, types=tuple(types), relations=relations)


def radii(info: GraphInfo, ids: pa.LargeStringArray) -> Doubles:
    """How far from the ball's centre each node's features may lie."""
    found = np.full(len(ids), info.ball.radius)
    for each in info.types:
        found[_are_of(each, ids)] = min(each.radius, info.ball.radius)
    return found


def miscounts(stated: GraphInfo, true: GraphInfo) -> list[str]:
    """A sentence for each type or relation whose size is stated wrongly."""
    sizes = [
        (f"type {each.name!r}", "nodes", real.nodes, each.nodes)
        for each, real in zip(stated.types, true.types, strict=True)
    ] + [
        (f"relation {spelt(each.key)}", "edges", real.edges, each.edges)
        for each, real in zip(stated.relations, true.relations, strict=True)
    ]
    return [
        f"{what} has {real:,} {unit}, and its count says {said:,}"
        for what, unit, real, said in sizes
        if real != said
    ]


def type_lines(info: GraphInfo) -> list[str]:
    """What a report says of types, relations and weights."""
    lines = [
        f"type {each.name}: {each.nodes:,} nodes, {each.features or 'no'} features" for each in info.types
    ]
    for number, each in enumerate(info.relations):
        reverse = "" if each.reverse is None else f", the reverse of {info.relations[each.reverse].name}"
        reverse = ", both ways" if each.reverse == number else reverse
        lines.append(f"relation {spelt(each.key)}: {each.edges:,} edges{reverse}")
    lines += ["Edges have weights."] * info.weighted
    if not (events := info.events):
        return lines + ["A repeated edge counts each time."] * info.counted
    lines.append(
        f"Each edge is an event of its own, with {events.width or 'no'} feature{'s' * (events.width != 1)}."
    )
    if events.clock is not None:
        window = "no window" if events.window is None else f"a window of {events.window:.15g}"
        lines.append(f"The clock is at {events.clock:.15g}, with {window}.")
    return lines


def _are_of(kind: NodeType, ids: pa.LargeStringArray) -> Bools:
    return np.asarray(pc.starts_with(ids, f"{kind.name}:"))


def _limit(radius: float) -> float | None:
    return RADIUS_LIMIT_FACTOR * radius or None
