"""Give a user's graph its slots. Only what differs is written, so a second run resumes or repairs."""

from dataclasses import dataclass, replace

from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.description import describe
from constgnn_storage.graph.features import distances
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.receipts import REMEMBERED_BATCHES
from constgnn_storage.graph.seeds import new_secret
from constgnn_storage.stores.neo4j.catalog import SCHEMA, Catalog
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.stores.neo4j.layout import BATCH, EDGE_FIELDS, NODE_FIELDS, Layout
from constgnn_storage.stores.neo4j.record import Record, new_number
from constgnn_storage.stores.neo4j.repairs import Repairs
from constgnn_storage.stores.neo4j.scan import require_names
from constgnn_storage.stores.neo4j.source import Source
from constgnn_storage.writes.footprint import FOOTPRINTS_KEPT


@dataclass(frozen=True)
class AttachReport:
    info: GraphInfo
    notes: tuple[str, ...]
    duplicates: int
    nodes_written: int
    relationships_written: int


def additions(name: str, source: Source, means: bool) -> list[str]:
    """All that `attach` adds to the database, a line each."""
    layout = Layout.attaching(name, source)
    labels = ", ".join(repr(part.label) for _, part in source.parts)
    types, sums = ", ".join(map(repr, source.every_type)), means and not (source.kinds or source.counted)
    places = [(field, f"{labels} nodes") for field in NODE_FIELDS if sums or field != "sum"]
    on_edges = *layout.edge_fields, *["value"] * bool(source.weight or source.counted)
    places += [(field, f"{types} relationships") for field in on_edges]
    lines = [
        f"property {'and index ' * (field in layout.indexed)}{layout.name(field)} on {place}: "
        f"{(NODE_FIELDS | EDGE_FIELDS)[field]}"
        for field, place in places
    ]
    lines += [f"label {layout.stem} on {labels} nodes"] * bool(source.kinds)
    lines.append(f"one ConstgnnGraph node, and later one for each of the last {FOOTPRINTS_KEPT} batches")
    lines.append(f"a ConstgnnBatch node for each of the last {REMEMBERED_BATCHES:,} batch ids")
    return lines + [f"{kind.lower()} {title} on those" for kind, title in SCHEMA]


def attach(
    catalog: Catalog, name: str, source: Source, threshold: int | None, seed: int | None, progress: Progress
) -> AttachReport:
    layout, (old, _) = Layout.attaching(name, source), catalog.read(name)
    if old and not (old.layout.attached and _same_edges(old.layout, layout)):
        raise InvalidRequest(
            f"graph {name!r} exists, with another label, type or direction: choose another name, or "
            f"{'detach' if old.layout.attached else 'drop'} it first"
        )
    if old and old.info.indexes:
        raise InvalidRequest(
            f"graph {name!r} has an index, which cannot follow other writers' changes: run `constgnn index "
            f"--drop --model {old.info.indexes[0].model}`, attach, and build it again"
        )
    if not old:
        require_names(catalog.connection, source)
    else:
        layout = replace(layout, source=replace(source, ends=old.layout.source.ends))
    threshold = None if source.kinds or source.counted else threshold
    repairs = Repairs(catalog.connection, layout, threshold, progress)
    catalog.create(name)
    with catalog.locked(name) as entry:
        _require_unchanged(name, old, entry.record)
        abandoned = [each for each in entry.leftovers if not (each.attached and _same_edges(each, layout))]
        entry.leftovers = list(abandoned)
        builder = entry.claim(None if old else layout)
        # A few repairs land with the new record in one commit. Many take the graph out of service.
        brief = len(repairs.nodes) + len(repairs.edges) <= BATCH and not abandoned
        if old and not brief:
            entry.record = old = replace(old, ready=False, numbering=new_number())
    if abandoned:
        catalog.sweep(name, abandoned)
        # The sweep may have taken properties.
        repairs = Repairs(catalog.connection, layout, threshold, progress)
    for query, rows in () if brief else repairs.writes(progress):
        with catalog.locked(name, builder) as entry:
            entry.run(query, rows=rows)
    progress("Indexing", 0, 1)
    layout.create_indexes(catalog.connection, layout.indexed)
    progress("Indexing", 1, 1)

    data = repairs.scan.data
    if seed is None:
        seed = old.info.next_seed if old else new_secret()
    with catalog.locked(name, builder) as entry:
        _require_unchanged(name, old, entry.record)
        for query, rows in repairs.writes(progress) if brief else ():
            entry.run(query, rows=rows)
        if source.kinds:  # from a node that has lost the user's label
            entry.run(f"MATCH (n:{layout.label}) WHERE {source.values('n')} = [-1] REMOVE n:{layout.label}")
        info = replace(
            describe(name, seed, data, repairs.lists, data.features, threshold), version=entry.version + 1
        )
        if old:
            info = replace(_with_limits_of(old.info, info), extra_columns=old.info.extra_columns)
        entry.record, entry.leftovers = Record(info, repairs.layout), []
    return AttachReport(info, data.notes, repairs.lists.duplicates, len(repairs.nodes), len(repairs.edges))


def audit(connection: Connection, record: Record, progress: Progress) -> list[str]:
    """What attaching again would change."""
    info = record.info
    try:
        repairs = Repairs(connection, record.layout, info.mean_threshold, progress)
    except InvalidRequest as error:
        return [str(error)]
    features, findings = repairs.scan.data.features, []
    if len(repairs.nodes) or len(repairs.edges):
        findings.append(
            f"{len(repairs.nodes):,} nodes and {len(repairs.edges):,} relationships are out of date"
        )
    if (real := (len(features), repairs.lists.count)) != (info.nodes, info.edges):
        findings.append(
            f"there are {real[0]:,} nodes and {real[1]:,} edges, not {info.nodes:,} and {info.edges:,}"
        )
    if features.shape[1] != info.width:
        findings.append(f"the nodes have {features.shape[1]} features, not {info.width}")
    elif outside := int((distances(features, info.ball.centre) > info.ball.radius).sum()):
        findings.append(f"the features of {outside:,} nodes lie outside the ball")
    return findings


def _with_limits_of(old: GraphInfo, new: GraphInfo) -> GraphInfo:
    """Each is raised if the ball has outgrown it."""
    types = tuple(
        each._replace(radius_limit=was.radius_limit and max(was.radius_limit, each.radius))
        for was, each in zip(old.types, new.types, strict=True)
    )
    limit = old.radius_limit and max(old.radius_limit, new.ball.radius)
    return replace(new, radius_limit=limit, types=types)


def _same_edges(first: Layout, second: Layout) -> bool:
    def edges(source: Source) -> object:
        return (
            [part.label for _, part in source.parts],
            bool(source.kinds),
            source.every_type,
            source.direction,
        )

    return edges(first.source) == edges(second.source)


def _require_unchanged(name: str, old: Record | None, current: Record | None) -> None:
    if (old and old.info.version) != (current and current.info.version):
        raise Unavailable(
            f"a batch of changes reached graph {name!r} while it was being read: attach it again"
        )
