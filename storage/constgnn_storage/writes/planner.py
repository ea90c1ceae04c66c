"""Validate a batch whole, and work out its effects in a number of reads that does not grow with it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.graph.columns import FEATURES, SUMS, Rows
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.graph.features import distances, enclosing_ball
from constgnn_storage.graph.oracles import Ball, GraphInfo, StoredGraph
from constgnn_storage.writes.changes import Changes, checked_upserts
from constgnn_storage.writes.draft import Arc, Draft, table
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.sums import NewFeatures, changed_sums

_LONGEST = 1e18
"""Not much farther out, a squared length overflows float32, and no model can be served."""


def plan_changes(graph: StoredGraph, changes: Changes) -> Effects | None:
    """None if the batch changes nothing. It only reads, so a refusal leaves the graph as it was."""
    info, leaving = graph.info, set(changes.remove_nodes)
    # What the batch itself removes is not written first. That keeps a repeat of the batch valid.
    upserts = {node: row for node, row in checked_upserts(changes, info.width).items() if node not in leaving}
    additions = [edge for edge in changes.add_edges if leaving.isdisjoint(edge)]
    ball = _grown_ball(info, upserts)
    vertex_of = _find(graph, chain(upserts, *additions, *changes.remove_edges, leaving))
    written = _differing(graph, {vertex_of[node]: upserts[node] for node in upserts if node in vertex_of})
    names = dict(enumerate((node for node in upserts if node not in vertex_of), info.nodes))
    for vertex, node in names.items():
        vertex_of[node], written[vertex] = vertex, upserts[node]
    for node in chain(*additions):
        if node not in vertex_of:
            raise UnknownNode(
                f"graph {info.name!r} has no node {node[:80]!r}: add it with upsert_nodes first"
            )
    removed_ids = sorted(leaving & vertex_of.keys())
    gaps = sorted(vertex_of[node] for node in removed_ids)
    nodes = info.nodes + len(names) - len(gaps)
    if info.nodes + len(names) > MAX_NODES:
        raise InvalidRequest(f"a graph holds at most {MAX_NODES:,} nodes")
    moves = dict(zip(sorted(set(range(nodes, nodes + len(gaps))).difference(gaps)), gaps, strict=False))

    draft, features = Draft(graph), NewFeatures(graph, written)
    added, removed = (_arcs(edges, vertex_of, info.directed) for edges in (additions, changes.remove_edges))
    draft.read_slots(added + removed)
    draft.link(added)
    draft.unlink(removed + draft.arcs_at(gaps))
    draft.read_degrees(chain(names, moves))
    arcs = draft.differences()
    summed, sums = changed_sums(graph, draft, arcs, features, list(moves))
    if moves:
        draft.renumber(moves)
        arcs = draft.differences()
    if not (len(arcs) or written or gaps):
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
    if len(movers):
        names.update(zip(movers.tolist(), graph.ids(movers), strict=True))
    names = {moves.get(vertex, vertex): node for vertex, node in names.items()}
    degrees = [(v, d) for v, d in draft.degree.items() if v < nodes and (d != before[v] or v in names)]
    gain = (arcs[:, 3] < 0).astype(np.int64) - (arcs[:, 2] < 0)
    edges = info.edges + int(gain.sum() if info.directed else gain[arcs[:, 0] <= arcs[:, 1]].sum())
    return Effects(
        info=replace(info, version=info.version + 1, nodes=nodes, edges=edges, ball=ball),
        old_nodes=info.nodes,
        named=np.array(list(names), np.int64),
        ids=list(names.values()),
        removed_ids=removed_ids,
        degrees=table(degrees, 2),
        placed=arcs[arcs[:, 2] >= 0, :3],
        unlinked=arcs[arcs[:, 2] < 0, :2],
        rows=rows,
    )


def _find(graph: StoredGraph, ids: Iterable[str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(ids))
    found = graph.find(distinct).tolist() if distinct else []
    return {node: vertex for node, vertex in zip(distinct, found, strict=True) if vertex >= 0}


def _differing(graph: StoredGraph, rows: Mapping[int, Floats]) -> dict[int, Floats]:
    stored = graph.feature(np.array(list(rows), np.int64)) if rows else ()
    return {v: row for (v, row), old in zip(rows.items(), stored, strict=True) if (row != old).any()}


def _arcs(edges: Iterable[tuple[str, str]], vertex_of: Mapping[str, int], directed: bool) -> list[Arc]:
    arcs = [(vertex_of[v], vertex_of[u]) for u, v in edges if u in vertex_of and v in vertex_of]
    return arcs if directed else [arc for v, u in arcs for arc in ((v, u), (u, v))]


def _grown_ball(info: GraphInfo, upserts: Mapping[str, Floats]) -> Ball:
    """The centre stays, except that the first nodes of an empty graph choose it."""
    if not upserts:
        return info.ball
    rows = np.array(list(upserts.values()))
    if (lengths := distances(rows, np.zeros(info.width))).max() > max(_LONGEST, info.ball.extent):
        raise InvalidRequest(
            f"the features of node {list(upserts)[lengths.argmax()]!r} have a length of {lengths.max():.3g}, "
            f"and past {_LONGEST:g} a model could overflow float32: correct them, or scale them down"
        )
    ball = info.ball if info.nodes else enclosing_ball(rows)
    reach = distances(rows, ball.centre)
    radius = float(reach.max())
    if info.radius_limit is not None and radius > max(info.radius_limit, info.ball.radius):
        raise InvalidRequest(
            f"the features of node {list(upserts)[reach.argmax()]!r} lie {radius:.6g} from the centre of "
            f"graph {info.name!r}, beyond its radius limit of {info.radius_limit:.6g}: correct them, or "
            "raise the limit with `constgnn limit`, which lets every sampled answer grow dearer"
        )
    return Ball(ball.centre, radius) if radius > ball.radius else ball
