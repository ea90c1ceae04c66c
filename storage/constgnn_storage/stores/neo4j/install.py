"""Write a whole graph under a label of its own, where no reader looks until the record points there."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.columns import FEATURES
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.events import in_blocks
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.stores.neo4j.catalog import Catalog, Entry
from constgnn_storage.stores.neo4j.layout import BATCH, ENTRY_FIELDS, Layout, batches
from constgnn_storage.stores.neo4j.record import Record
from constgnn_storage.stores.store import graph_exists


def install(catalog: Catalog, snapshot: Snapshot, may_replace: bool, progress: Progress) -> GraphInfo:
    name, process = snapshot.info.name, os.getpid()
    layout = Layout.loaded(snapshot.info)
    catalog.create(name)
    with catalog.locked(name) as entry:
        _make_way(entry, may_replace)
        abandoned = list(entry.leftovers)
        builder = entry.claim(layout)
    catalog.sweep(name, abandoned)
    try:
        _write_nodes(catalog, builder, layout, snapshot, progress)
        for index, weights in snapshot.weights.items():
            layout.keep_weights(catalog.connection, index, weights)
        layout.create_indexes(catalog.connection, ("vertex", "id"))
        _write_edges(catalog, builder, layout, snapshot, progress)
        for block in in_blocks(snapshot.entries, BATCH):
            with catalog.locked(name, builder) as entry:
                layout.put_entries(entry.run, block)
        progress("Indexing", 0, 1)
        layout.create_indexes(
            catalog.connection, layout.edge_fields + ENTRY_FIELDS * bool(snapshot.info.events)
        )
        progress("Indexing", 1, 1)
    except BaseException:
        if os.getpid() == process:  # not in a child that was forked meanwhile, and now exits
            with suppress(Unavailable):  # else the next load sweeps it
                catalog.sweep(name, [layout])
        raise
    with catalog.locked(name, builder, catalog.connection.scan_timeout) as entry:  # receipts can be many
        entry.leftovers.remove(layout)
        entry.retire()
        info = replace(snapshot.info, version=max(snapshot.info.version, entry.version + 1))
        entry.record = record = Record(info, layout)
        if snapshot.receipts:
            entry.keep(snapshot.receipts, info.version, first=True)
    catalog.sweep(name, entry.leftovers)
    return record.info


def _make_way(entry: Entry, may_replace: bool) -> None:
    if entry.record and entry.record.layout.attached:
        raise InvalidRequest(f"graph {entry.name!r} is attached: choose another name, or detach it first")
    if entry.record and not may_replace:
        raise graph_exists(entry.name)


def _write_nodes(
    catalog: Catalog, builder: int, layout: Layout, snapshot: Snapshot, progress: Progress
) -> None:
    info, degrees = snapshot.info, np.diff(snapshot.incoming.offsets).reshape(-1, layout.relation_count)
    links, degrees = _links(layout, snapshot), degrees if layout.relation_count > 1 else degrees[:, 0]
    summed, sums = set(snapshot.summed().tolist()), chain.from_iterable(snapshot.sums(progress))
    extras = "".join(f", {layout.column(name)}: row[{at}]" for at, name in enumerate(snapshot.extras, 6))
    fields = (
        f"vertex: row[0], id: row[1], degree: row[2], links: row[3], features: row[4], sum: row[5]{extras}"
    )
    query = f"UNWIND $rows AS row CREATE (:{layout.label} {{{fields}}})"
    width = info.width + sum(len(column.blank) // 4 for column in info.extra_columns)
    for vertices in batches(info.nodes, "Writing nodes", progress, width):
        columns = (
            vertices.tolist(),
            snapshot.ids.take(vertices).to_pylist(),
            degrees[vertices].tolist(),
            links[vertices].tolist(),
            info.columns[FEATURES].pack(snapshot.features[vertices]),
            [next(sums).astype("<f8").tobytes() if v in summed else None for v in vertices.tolist()],
            *(info.columns[name].pack(rows[vertices]) for name, rows in snapshot.extras.items()),
        )
        with catalog.locked(info.name, builder) as entry:
            entry.run(query, rows=list(zip(*columns, strict=True)))


def _write_edges(
    catalog: Catalog, builder: int, layout: Layout, snapshot: Snapshot, progress: Progress
) -> None:
    """An edge and its twin are one relationship, which has two slots."""
    (offsets, items), owners, records = snapshot.incoming, _owners(snapshot), snapshot.records
    leads, mirrored = layout.leads(wide := items.astype(np.int64), owners), layout.mirrored(wide)
    places, pairs = np.flatnonzero(leads), layout.pairs(wide, owners)
    backs, twins = np.arange(len(items)), np.flatnonzero(~leads)
    order = places[np.argsort(pairs[places])]
    backs[order[pairs[order].searchsorted(pairs[twins])]] = twins
    query = f"UNWIND $rows AS row {layout.create_edge()}" + f" SET r.{layout['value']} = row[-1]" * (
        records is not None
    )
    record = snapshot.info.edge_columns.record
    for part in batches(len(order), "Writing edges", progress, record.width // 4):
        at = order[part]
        slots = at - offsets[owners[at]], backs[at] - offsets[mirrored[at]]
        rows = layout.edge_rows(items[at].astype(np.int64), owners[at], *slots).tolist()
        if records is not None:
            rows = [[*row, value] for row, value in zip(rows, record.pack(records[at]), strict=True)]
        with catalog.locked(snapshot.info.name, builder) as entry:
            entry.run(query, rows=rows)


def _links(layout: Layout, snapshot: Snapshot) -> Ints:
    """What `Source.links` will count for each node."""
    if not snapshot.info.types:
        return np.diff(snapshot.incoming.offsets)
    owners, items = _owners(snapshot), snapshot.incoming.items.astype(np.int64)
    near, far = (ends[layout.leads(items, owners)] // layout.relation_count for ends in (items, owners))
    counted = far if layout.source.directed else np.append(far, near[near != far])
    return np.bincount(counted, minlength=snapshot.info.nodes)


def _owners(snapshot: Snapshot) -> Ints:
    return np.repeat(np.arange(snapshot.info.lists), np.diff(snapshot.incoming.offsets))
