"""Validate a batch whole, and work out its effects in a number of reads that does not grow with it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from constgnn_storage.arrays import Bytes, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import FEATURES, SUMS, Rows
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.graph.oracles import Ball, GraphInfo, StoredGraph
from constgnn_storage.graph.types import type_of
from constgnn_storage.jit import kernel
from constgnn_storage.writes.admission import admitted
from constgnn_storage.writes.batch import Batch, Edges, checked
from constgnn_storage.writes.changes import Changes
from constgnn_storage.writes.draft import Draft
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.events import plan_events
from constgnn_storage.writes.feature_ball import with_grown_balls
from constgnn_storage.writes.keys import NONE, among, mapped, packed
from constgnn_storage.writes.records import changed_records
from constgnn_storage.writes.sums import NewFeatures, changed_sums


def plan_changes(graph: StoredGraph, changes: Changes) -> Effects | None:
    """None if the batch changes nothing. It only reads, so a refusal leaves the graph as it was."""
    batch = checked(changes, graph.info)
    vertex_of, absent = find_nodes(graph, [batch])
    return plan_batch(graph, admitted(batch, changes, absent, graph.info, graph.info.events), vertex_of)


def find_nodes(graph: StoredGraph, batches: Iterable[Batch]) -> tuple[dict[str, int], set[str]]:
    """The vertex of each id in the batches, or -1, and the ids that have none."""
    named = ((each.upserts, each.additions.ends, each.removals.ends, each.leaving) for each in batches)
    ids = list(dict.fromkeys(chain.from_iterable(chain.from_iterable(named))))
    found = graph.find(ids) if ids else NONE
    absent = {ids[place] for place in np.flatnonzero(found < 0).tolist()}
    return dict(zip(ids, found.tolist(), strict=True)), absent


def plan_batch(graph: StoredGraph, batch: Batch, found: Mapping[str, int]) -> Effects | None:
    """`found` is from `find_nodes`, and the batch has been `admitted`."""
    if not graph.info.events:
        return _plan_lists(graph, batch, found, None)
    plan = plan_events(graph, batch, found)
    if not (effects := _plan_lists(graph, plan.batch, plan.found, plan.records)):
        if plan.events == graph.info.events:
            return None
        effects = Effects.after(graph.info)
    info = replace(effects.info, events=plan.events)
    return replace(effects, info=info, entries=plan.entries, expired=plan.expired)


def _plan_lists(
    graph: StoredGraph, batch: Batch, found: Mapping[str, int], given: Bytes | None
) -> Effects | None:
    """`given` has any records of the additions."""
    info, upserts = graph.info, batch.upserts
    after = with_grown_balls(info, upserts)
    written = _differing(graph, {found[node]: upserts[node] for node in upserts if found[node] >= 0})
    names = dict(enumerate((node for node in upserts if found[node] < 0), info.nodes))
    written.update((vertex, upserts[node]) for vertex, node in names.items())
    vertex_of = {**found, **{node: vertex for vertex, node in names.items()}} if names else found
    removed_ids = sorted(node for node in batch.leaving if found[node] >= 0)
    gaps = sorted(found[node] for node in removed_ids)
    nodes = info.nodes + len(names) - len(gaps)
    if (info.nodes + len(names)) * info.relation_count > MAX_NODES:
        raise InvalidRequest(f"this graph holds at most {MAX_NODES // info.relation_count:,} nodes")
    after = _with_nodes(after, list(names.values()), removed_ids)
    moves = dict(zip(sorted(set(range(nodes, nodes + len(gaps))).difference(gaps)), gaps, strict=False))

    def lists(vertices: Iterable[int]) -> Ints:
        return info.lists_of(listed) if len(listed := _array(vertices)) else NONE

    draft, features = Draft(graph), NewFeatures(graph, written)
    moved = dict(zip(lists(moves).tolist(), lists(moves.values()).tolist(), strict=True))
    (added, edges), (removed, _) = (
        _arcs(each, vertex_of, info) for each in (batch.additions, batch.removals)
    )
    draft.slots.read(np.concatenate([added, removed]))
    draft.link(added)
    draft.unlink(np.concatenate([removed, draft.arcs_at(lists(gaps))]))
    draft.degrees.read(lists(chain(names, moves)))
    arcs = draft.differences()
    summed, sums = changed_sums(graph, draft, arcs, features, _array(moves))
    recorded, records = changed_records(graph, draft, added, edges, batch.additions, moved, given)
    if moves:
        draft.renumber(moved)
        arcs = draft.differences()
    if not (len(arcs) or len(recorded) or written or gaps):
        return None

    movers = _array(vertex for vertex in moves if vertex < info.nodes)
    featured, counted = _array(sorted({*written, *moves})), draft.degrees
    shrunk = counted.keys[(counted.now <= info.hub_degree) & (counted.stored > info.hub_degree)]
    rows = {
        FEATURES: Rows(mapped(featured, moves), features.of(featured)),
        SUMS: Rows(mapped(summed, moves), sums, shrunk),
    }
    # In any other column a row follows its node, and a new node has none. Indexes are left to the store.
    of_indexes = {name for index in info.indexes for name in index.columns}
    for name in (column.name for column in info.extra_columns if column.name not in of_indexes):
        rows[name] = Rows(mapped(movers, moves), graph.rows(name, movers), mapped(_array(names), moves))
    if not (nodes or info.types):  # the centre may be the last node's features
        after = replace(after, ball=Ball(np.zeros(info.width), 0.0))
    if len(movers):
        names.update(zip(movers.tolist(), graph.ids(movers), strict=True))
    named, owners = mapped(_array(names), moves), counted.keys // info.relation_count
    recounted = (owners < nodes) & ((counted.now != counted.stored) | among(owners, np.sort(named)))
    return Effects(
        info=_next_version(after, arcs, nodes, len(gaps)),
        old_nodes=info.nodes,
        named=named,
        ids=list(names.values()),
        removed_ids=removed_ids,
        degrees=np.column_stack([counted.keys[recounted], counted.now[recounted]]),
        placed=arcs[:, :3].compress(arcs[:, 2] >= 0, axis=0),
        unlinked=arcs[:, :2].compress(arcs[:, 2] < 0, axis=0),
        rows=rows,
        recorded=recorded,
        records=records,
        linked=packed(arcs[:, 0], arcs[:, 1])[arcs[:, 3] < 0],
    )


def _array(numbers: Iterable[int]) -> Ints:
    return np.fromiter(numbers, np.int64)


def _differing(graph: StoredGraph, rows: Mapping[int, Floats]) -> dict[int, Floats]:
    stored = graph.feature(_array(rows)) if rows else ()
    return {v: row for (v, row), old in zip(rows.items(), stored, strict=True) if (row != old).any()}


def _arcs(edges: Edges, vertex_of: Mapping[str, int], info: GraphInfo) -> tuple[Ints, Ints]:
    """The arcs of the edges whose ends exist, in order, and the place of each one's edge."""
    if not edges.ends:
        return NONE, NONE
    ends = np.fromiter(map(vertex_of.__getitem__, edges.ends), np.int64, len(edges.ends))
    return _both_ways(ends, _array(edges.relations), _array(info.reverses))


@kernel
def _both_ways(ends: Ints, relations: Ints, reverses: Ints) -> tuple[Ints, Ints]:
    """An edge of a relation that has a reverse is two arcs."""
    arcs, edges, size = np.empty(len(ends), np.int64), np.empty(len(ends), np.int64), 0
    for i, relation in enumerate(relations):
        u, v, back = ends[2 * i] * len(reverses), ends[2 * i + 1] * len(reverses), reverses[relation]
        if u >= 0 and v >= 0:
            arcs[size], edges[size] = (v + relation) << 32 | (u + relation), i
            size += 1
            if back >= 0 and u + back != v + relation:
                arcs[size], edges[size] = (u + back) << 32 | (v + back), i
                size += 1
    return arcs[:size], edges[:size]


def _with_nodes(info: GraphInfo, new: Sequence[str], gone: Sequence[str]) -> GraphInfo:
    if not info.types:
        return info
    counts = Counter(type_of(node, info.types) for node in new)
    counts.subtract(type_of(node, info.types) for node in gone)
    types = (each._replace(nodes=each.nodes + counts[number]) for number, each in enumerate(info.types))
    return replace(info, types=tuple(types))


def _next_version(info: GraphInfo, arcs: Ints, nodes: int, removed: int) -> GraphInfo:
    """`arcs` is `Draft.differences()`."""
    gain = (arcs[:, 3] < 0).astype(np.int64) - (arcs[:, 2] < 0)
    edges = info.edges + int(gain.sum() if info.directed else gain[arcs[:, 0] <= arcs[:, 1]].sum())
    relations = tuple(
        each._replace(edges=each.edges + int(gain[arcs[:, 0] % info.relation_count == number].sum()))
        for number, each in enumerate(info.relations)
    )
    version, removed = info.version + 1, info.removed + removed
    return replace(info, version=version, nodes=nodes, edges=edges, relations=relations, removed=removed)
