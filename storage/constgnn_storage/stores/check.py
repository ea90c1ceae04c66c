"""Recompute what a store derives, from the edges and features alone, and compare."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Bools, Doubles, Ints, Ints32
from constgnn_storage.graph.columns import FEATURES, SUMS, Rows
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.description import miscounts, radii, recounted
from constgnn_storage.graph.features import distances, enclosing_ball
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.lists import Lists, transposed
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.snapshot import Snapshot, ranges, read_records, take_snapshot
from constgnn_storage.graph.weights import has_weights, weights_in
from constgnn_storage.stores.check_events import event_findings
from constgnn_storage.stores.store import Store
from constgnn_storage.writes import Effects

_MEAN_SLACK = 1e-8
"""A mean may be off by this share of a feature vector's length. It is below float32 rounding."""
_EXAMPLES = 3
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class CheckReport:
    info: GraphInfo
    """The version that was checked."""
    findings: list[str]
    """A sentence for each kind of difference. A clean graph has none."""
    smallest_radius: float
    """That of the ball which a fresh load would choose."""
    written: GraphInfo | None = None
    """The version that a repair made."""
    repairable: bool = True
    stale: tuple[Index, ...] = ()
    """The indexes that are outdated, or do not fit the graph. A repair builds them again."""


def check_graph(
    store: Store,
    name: str,
    *,
    repair: bool = False,
    shrink: bool = False,
    scratch: Path | None = None,
    progress: Progress = no_progress,
) -> CheckReport:
    """`shrink` repairs too. Both keep other writers waiting until they are done."""
    if findings := store.audit(name, progress):
        info = store.open(name).info
        return CheckReport(info, findings, info.ball.radius, repairable=False)
    if not (repair or shrink):
        return store.read_whole(name, lambda graph: _inspect(store, graph, False, scratch, progress)[0])
    reports = []

    def plan(graph: StoredGraph) -> Effects | None:
        report, effects = _inspect(store, graph, shrink, scratch, progress)
        reports.append(replace(report, written=effects.info) if effects else report)
        return effects

    store.commit(name, plan)
    report = reports[-1]
    for index in report.stale:
        report = replace(report, written=store.rebuild_index(name, index, scratch, progress))
    return report


def _inspect(
    store: Store, graph: StoredGraph, shrink: bool, scratch: Path | None, progress: Progress
) -> tuple[CheckReport, Effects | None]:
    info, stored = graph.info, take_snapshot(graph, scratch, progress)
    findings = []

    def note(vertices: Ints, fault: str) -> None:
        if len(vertices):
            examples = ", ".join(repr(stored.ids[vertex].as_py()) for vertex in vertices[:_EXAMPLES].tolist())
            findings.append(f"{len(vertices):,} of the nodes, such as {examples}, {fault}")

    reach = distances(stored.features, info.ball.centre)
    note(np.flatnonzero(~np.isfinite(reach)), "have features that are not finite: upsert them again")
    lists, relisted = _true_lists(graph, stored.incoming, progress)
    records = read_records(graph, lists, progress) if len(relisted) else stored.records
    if records is not None and has_weights(info.edge_columns):
        lost = np.isnan(weights_in(info.edge_columns, records)).any(axis=1)
        unweighted = np.unique(_owners(lists)[lost] // info.relation_count)
        note(unweighted.astype(np.int64), "have an edge that has lost its weight: add their edges again")
    findings += [] if findings or len(relisted) else event_findings(graph, stored)
    if findings:
        return CheckReport(info, findings, info.ball.radius, repairable=False), None
    stored = replace(stored, incoming=lists, records=records)
    note(
        np.unique(relisted // info.relation_count),
        "have a degree or a neighbour list that disagrees with the edges",
    )
    summed, sums = _wrong_sums(graph, stored, progress)
    note(summed, "have a kept neighbour mean that is not the mean of their neighbours")
    named = _lost_ids(graph, stored, progress)
    note(named, "cannot be found by their id")
    outside = np.flatnonzero(reach > radii(info, stored.ids))
    note(outside, "have features outside the feature ball, so error bounds may not hold")
    owners, degrees = _owners(lists), np.diff(lists.offsets)
    edges = len(owners) if info.directed else int(np.count_nonzero(owners <= lists.items))
    if edges != info.edges:
        findings.append(f"the graph has {edges:,} edges, and its count says {info.edges:,}")
    true = recounted(info, stored.ids, lists, stored.features) if info.types else info
    findings += miscounts(info, true)

    damaged, stale = bool(findings), []
    for index in info.indexes:
        wrong = _NONE if index.outdated else store.need_indexer(info.name).faults(stored, index, progress)
        note(wrong, f"have rows in the index of model {index.owner} that do not fit the graph")
        stale += [index] * bool(index.outdated or len(wrong))

    smallest = true.ball if info.types else enclosing_ball(stored.features)
    refit = len(outside) or (shrink and (smallest.radius < info.ball.radius or true.types != info.types))
    ball = smallest if refit else info.ball
    report = CheckReport(info, findings, smallest.radius, stale=tuple(stale))
    if not (damaged or refit):
        return report, None
    places, counted = np.flatnonzero(np.isin(owners, relisted)), np.union1d(relisted, info.lists_of(named))
    effects = Effects.after(replace(true, edges=edges, ball=ball))
    return report, replace(
        effects,
        named=named,
        ids=stored.ids.take(named).to_pylist(),
        degrees=np.column_stack([counted, degrees[counted]]),
        placed=np.column_stack([owners[places], lists.items[places], places - lists.offsets[owners[places]]]),
        rows=effects.rows | {FEATURES: Rows(named, stored.features[named]), SUMS: Rows(summed, sums)},
    )


def _true_lists(graph: StoredGraph, listed: Lists, progress: Progress) -> tuple[Lists, Ints]:
    """The lists as the edges imply them, and the vertices whose stored lists differ.

    An edge is recorded at both its ends, and exists if either record stands. A list's entry stands if the
    index from neighbour to slot agrees. Entries that stand keep their order.
    """
    nodes, owners = graph.info.lists, _owners(listed)
    stands = (listed.items >= 0) & (listed.items < nodes)
    for places in ranges(len(owners), "Checking slots", progress):
        valid = places[stands[places]]
        vertices, neighbors = owners[valid].astype(np.int64), listed.items[valid].astype(np.int64)
        stands[valid] = graph.slot(vertices, neighbors) == valid - listed.offsets[vertices]
    standing = _keep(listed, stands)
    mirrored = transposed(_out_lists(graph, progress) if graph.info.directed else standing)
    offsets, rising = transposed(transposed(standing))
    if stands.all() and np.array_equal(offsets, mirrored.offsets) and np.array_equal(rising, mirrored.items):
        return listed, _NONE
    ours, theirs = (_owners(lists).astype(np.int64) << 32 | lists.items for lists in (standing, mirrored))
    missing = np.setdiff1d(theirs, ours)
    unmirrored = np.setdiff1d(ours, theirs) if graph.info.directed else _NONE
    arcs = np.concatenate([ours, missing])
    arcs = arcs[np.argsort(arcs >> 32, kind="stable")]
    lists = Lists(np.searchsorted(arcs >> 32, np.arange(nodes + 1)), arcs.astype(np.int32))
    return lists, np.unique(np.concatenate([owners[~stands], missing >> 32, unmirrored >> 32]))


def _out_lists(graph: StoredGraph, progress: Progress) -> Lists:
    sizes, items = [np.zeros(1, np.int64)], [np.empty(0, np.int32)]
    for vertices in ranges(graph.info.lists, "Reading out-edges", progress, 1 << 12):
        offsets, targets = graph.targets(vertices)
        sizes.append(np.diff(offsets))
        items.append(targets.astype(np.int32))
    lists = Lists(np.cumsum(np.concatenate(sizes)), np.concatenate(items))
    return _keep(lists, (lists.items >= 0) & (lists.items < graph.info.lists))


def _wrong_sums(graph: StoredGraph, truth: Snapshot, progress: Progress) -> tuple[Ints, Doubles]:
    vertices, degrees, width = truth.summed(), np.diff(truth.incoming.offsets), graph.info.width
    length = distances(truth.features, np.zeros(width)).sum() / max(graph.info.nodes, 1) or 1.0
    wrong, right = [_NONE], [np.empty((0, width))]
    for sums in truth.sums(progress):
        block, vertices = vertices[: len(sums)], vertices[len(sums) :]
        allowed = _MEAN_SLACK * np.maximum(length * degrees[block], np.linalg.norm(sums, axis=1))
        differs = ~(np.linalg.norm(graph.rows(SUMS, block) - sums, axis=1) <= allowed)
        wrong.append(block[differs])
        right.append(sums[differs])
    return np.concatenate(wrong), np.concatenate(right)


def _lost_ids(graph: StoredGraph, stored: Snapshot, progress: Progress) -> Ints:
    blocks = ranges(graph.info.nodes, "Checking ids", progress)
    lost = (block[graph.find(stored.ids.take(block).to_pylist()) != block] for block in blocks)
    return np.concatenate([_NONE, *lost])


def _owners(lists: Lists) -> Ints32:
    return np.repeat(np.arange(len(lists.offsets) - 1, dtype=np.int32), np.diff(lists.offsets))


def _keep(lists: Lists, kept: Bools) -> Lists:
    if kept.all():
        return lists
    return Lists(np.searchsorted(np.flatnonzero(kept), lists.offsets), lists.items[kept])
