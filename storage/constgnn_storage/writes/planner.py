"""Validate a batch whole, and work out its effects in a number of reads that does not grow with it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.graph.columns import FEATURES, SUMS, Rows
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.graph.oracles import Ball, GraphInfo, StoredGraph
from constgnn_storage.graph.types import type_of
from constgnn_storage.writes.changes import Changes, Checked, checked_edges, checked_removals, checked_upserts
from constgnn_storage.writes.draft import Arc, Draft, table
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.feature_ball import with_grown_balls
from constgnn_storage.writes.records import changed_records
from constgnn_storage.writes.sums import NewFeatures, changed_sums


def plan_changes(graph: StoredGraph, changes: Changes) -> Effects | None:
    """None if the batch changes nothing. It only reads, so a refusal leaves the graph as it was."""
    info, leaving = graph.info, checked_removals(changes, graph.info)
    # What the batch itself removes is not written first. That keeps a repeat of the batch valid.
    upserts = {node: row for node, row in checked_upserts(changes, info).items() if node not in leaving}
    additions, removals = (checked_edges(edges, info) for edges in (changes.add_edges, changes.remove_edges))
    additions = [edge for edge in additions if leaving.isdisjoint(edge[:2])]
    after, ends = with_grown_balls(info, upserts), [node for edge in additions for node in edge[:2]]
    vertex_of = _find(graph, chain(upserts, ends, *(edge[:2] for edge in removals), leaving))
    written = _differing(graph, {vertex_of[node]: upserts[node] for node in upserts if node in vertex_of})
    names = dict(enumerate((node for node in upserts if node not in vertex_of), info.nodes))
    for vertex, node in names.items():
        vertex_of[node], written[vertex] = vertex, upserts[node]
    for node in ends:
        if node not in vertex_of:
            raise UnknownNode(
                f"graph {info.name!r} has no node {node[:80]!r}: add it with upsert_nodes first"
            )
    removed_ids = sorted(leaving & vertex_of.keys())
    gaps = sorted(vertex_of[node] for node in removed_ids)
    nodes = info.nodes + len(names) - len(gaps)
    if (info.nodes + len(names)) * info.relation_count > MAX_NODES:
        raise InvalidRequest(f"this graph holds at most {MAX_NODES // info.relation_count:,} nodes")
    after = replace(_with_nodes(after, list(names.values()), removed_ids), removed=info.removed + len(gaps))
    moves = dict(zip(sorted(set(range(nodes, nodes + len(gaps))).difference(gaps)), gaps, strict=False))

    def lists(vertices: Iterable[int]) -> list[int]:
        return [
            vertex * info.relation_count + relation
            for vertex in vertices
            for relation in range(info.relation_count)
        ]

    draft, features = Draft(graph), NewFeatures(graph, written)
    weighed, moved = (
        _arcs(additions, vertex_of, info),
        dict(zip(lists(moves), lists(moves.values()), strict=True)),
    )
    added, removed = ([arc for arc, _ in each] for each in (weighed, _arcs(removals, vertex_of, info)))
    draft.read_slots(added + removed)
    draft.link(added)
    draft.unlink(removed + draft.arcs_at(lists(gaps)))
    draft.read_degrees(lists(chain(names, moves)))
    arcs = draft.differences()
    summed, sums = changed_sums(graph, draft, arcs, features, list(moves))
    recorded, records = changed_records(graph, draft, weighed, moved)
    if moves:
        draft.renumber(moved)
        arcs = draft.differences()
    if not (len(arcs) or len(recorded) or written or gaps):
        return None

    def renumbered(vertices: Iterable[int]) -> Ints:
        return np.array([moves.get(vertex, vertex) for vertex in vertices], np.int64)

    movers = np.array([vertex for vertex in moves if vertex < info.nodes], np.int64)
    featured, before = np.array(sorted({*written, *moves}), np.int64), draft.stored_degree
    shrunk = [vertex for vertex, degree in draft.degree.items() if degree <= info.hub_degree < before[vertex]]
    rows = {
        FEATURES: Rows(renumbered(featured.tolist()), features.of(featured)),
        SUMS: Rows(renumbered(summed.tolist()), sums, np.array(shrunk, np.int64)),
    }
    # In any other column a row follows its node, and a new node has none. Indexes are left to the store.
    for name in (column.name for column in info.without(info.indexes).extra_columns):
        rows[name] = Rows(renumbered(movers.tolist()), graph.rows(name, movers), renumbered(names))
    if not (nodes or info.types):  # the centre may be the last node's features
        after = replace(after, ball=Ball(np.zeros(info.width), 0.0))
    if len(movers):
        names.update(zip(movers.tolist(), graph.ids(movers), strict=True))
    names = {moves.get(vertex, vertex): node for vertex, node in names.items()}
    degrees = [
        (at, degree)
        for at, degree in draft.degree.items()
        if (vertex := at // info.relation_count) < nodes and (degree != before[at] or vertex in names)
    ]
    return Effects(
        info=replace(_with_edges(after, arcs), version=info.version + 1, nodes=nodes),
        old_nodes=info.nodes,
        named=np.array(list(names), np.int64),
        ids=list(names.values()),
        removed_ids=removed_ids,
        degrees=table(degrees, 2),
        placed=arcs[arcs[:, 2] >= 0, :3],
        unlinked=arcs[arcs[:, 2] < 0, :2],
        rows=rows,
        recorded=recorded,
        records=records,
    )


def _find(graph: StoredGraph, ids: Iterable[str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(ids))
    found = graph.find(distinct).tolist() if distinct else []
    return {node: vertex for node, vertex in zip(distinct, found, strict=True) if vertex >= 0}


def _differing(graph: StoredGraph, rows: Mapping[int, Floats]) -> dict[int, Floats]:
    stored = graph.feature(np.array(list(rows), np.int64)) if rows else ()
    return {v: row for (v, row), old in zip(rows.items(), stored, strict=True) if (row != old).any()}


def _arcs(
    edges: Iterable[Checked], vertex_of: Mapping[str, int], info: GraphInfo
) -> list[tuple[Arc, float | None]]:
    """Each with its weight. An edge of a relation that has a reverse is two."""
    arcs, relation_count, reverses = [], info.relation_count, info.reverses
    for source, target, relation, weight in edges:
        if source in vertex_of and target in vertex_of:
            u, v, back = (
                vertex_of[source] * relation_count,
                vertex_of[target] * relation_count,
                reverses[relation],
            )
            arcs.append(((v + relation, u + relation), weight))
            if back >= 0 and (u, back) != (v, relation):
                arcs.append(((u + back, v + back), weight))
    return arcs


def _with_nodes(info: GraphInfo, new: Sequence[str], gone: Sequence[str]) -> GraphInfo:
    if not info.types:
        return info
    counts = Counter(type_of(node, info.types) for node in new)
    counts.subtract(type_of(node, info.types) for node in gone)
    types = (each._replace(nodes=each.nodes + counts[number]) for number, each in enumerate(info.types))
    return replace(info, types=tuple(types))


def _with_edges(info: GraphInfo, arcs: Ints) -> GraphInfo:
    """`arcs` is `Draft.differences()`."""
    gain = (arcs[:, 3] < 0).astype(np.int64) - (arcs[:, 2] < 0)
    edges = info.edges + int(gain.sum() if info.directed else gain[arcs[:, 0] <= arcs[:, 1]].sum())
    relations = tuple(
        each._replace(edges=each.edges + int(gain[arcs[:, 0] % info.relation_count == number].sum()))
        for number, each in enumerate(info.relations)
    )
    return replace(info, edges=edges, relations=relations)
