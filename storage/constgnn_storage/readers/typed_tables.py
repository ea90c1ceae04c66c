"""Tables of nodes and of relations, read as one graph with types."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.graph.fields import Fields
from constgnn_storage.graph.types import check_type_name
from constgnn_storage.readers import columns as headers
from constgnn_storage.readers.categories import for_edges
from constgnn_storage.readers.columns import Columns, of_kind, plain
from constgnn_storage.readers.edges import Sides, in_one_numbering, no_features, read_edge_table
from constgnn_storage.readers.features import add_ids, key_column
from constgnn_storage.readers.fill import Fill
from constgnn_storage.readers.graph import Features, open_table, read_feature_file
from constgnn_storage.readers.headers import EdgeHeader, FeatureHeader, edge_columns, feature_columns
from constgnn_storage.readers.ids import counting_ids, id_notes, read_ids, without_type
from constgnn_storage.readers.numbering import Numbering
from constgnn_storage.readers.table import Chunk, Table, excerpt, first
from constgnn_storage.readers.typed import Links, Nodes, typed_graph


@dataclass(frozen=True)
class NodeTable:
    type: str | None
    """None takes each node's type from the file."""
    file: Path | None = None
    """Without one, the nodes are those that the edges name."""
    columns: Columns = field(default_factory=Columns)
    header: bool | None = None
    fill: Fill | None = None
    featureless: bool = False


@dataclass(frozen=True)
class RelationTable:
    file: Path
    types: tuple[str | None, str | None]
    """Of the sources and of the targets. None takes them from the files."""
    columns: Columns = field(default_factory=Columns)
    header: bool | None = None
    directed: bool = False
    relation: str | None = None
    reverse: str | None = None


@dataclass(frozen=True)
class _Type:
    name: str
    nodes: Numbering = field(default_factory=Numbering)
    features: Floats = field(default_factory=lambda: np.empty((0, 0), np.float32))
    fill: Fill | None = None
    closed: Path | None = None
    """The file that lists all its nodes."""
    space: str | None = None
    """neo4j-admin's id space, if it came from a file."""
    fields: Fields = ()


def read_typed(
    nodes: Sequence[NodeTable], relations: Sequence[RelationTable], scratch: Path, progress: Progress
) -> GraphData:
    notes: list[str] = []
    types: dict[str, _Type] = {}
    for table in nodes:
        for each in _node_types(table, notes, scratch, progress):
            if types.setdefault(check_type_name(each.name, "node type"), each) is not each:
                raise InvalidRequest(f"the type {each.name!r} is given twice. Put its nodes in one table.")
    if len(relations) == 1 and any(each.file and each.columns is relations[0].columns for each in nodes):
        taken = tuple(
            field for each in types.values() for field in each.fields
        )  # one set of options serves both
        relations = [replace(relations[0], columns=for_edges(relations[0].columns, taken))]
    links = [each for table in relations for each in _Relations(table, types).read(notes, progress)]
    parts = {
        name: Nodes(each.nodes.ids(), each.features, each.fill, each.fields) for name, each in types.items()
    }
    notes += [f"Type {name}: {note}" for name, part in parts.items() for note in id_notes(part.ids)]
    return typed_graph(parts, links, notes, scratch)


def _node_types(given: NodeTable, notes: list[str], scratch: Path, progress: Progress) -> Iterator[_Type]:
    if given.file is None:
        yield _Type(given.type or "")
        return
    path, columns, declared = given.file, given.columns, given.type is None
    if declared or given.featureless:
        table = open_table(path, FeatureHeader(given.header, columns), columns.separator)
        key = key_column(table, columns.id)
        typed = any(headers.field(name).kind in headers.NUMBER_TYPES for name in table.names)
        bare = given.featureless or not (columns.features or (typed and feature_columns(table, key, ())))
        listed, labels = _listed(table, key, declared)
    if (declared or given.featureless) and bare:
        space = headers.field(table.names[key]).space if table.names else ""
        told = (*table.notes, f"{path.name}: read only the ids, and no features.")
        read = Features(path, np.empty((len(listed), 0), np.float32), listed, space, told)
    else:
        read = read_feature_file(path, given.header, columns, declared or bool(given.fill), scratch, progress)
    notes += read.notes
    if not read.nodes:
        notes.append(f"{path.name}: its rows are the nodes 0 to {len(read.matrix) - 1} of type {given.type}.")
    ids = read.nodes.ids() if read.nodes else counting_ids(len(read.matrix))
    if given.type is not None:
        yield _with_rows(given.type, ids, read.matrix, read, given.fill)
        return
    if pc.any(pc.match_substring(labels, ";")).as_py():
        notes.append(f"{path.name}: a node with several labels has the first as its type.")
    names = pc.utf8_trim_whitespace(pc.list_element(pc.split_pattern(labels, ";"), 0))
    for name in names.unique().to_pylist():
        rows = np.flatnonzero(pc.equal(names, name))
        # Types that share a file leave each other's columns empty.
        matrix = read.matrix[rows]
        matrix = matrix[:, ~np.isnan(matrix).all(axis=0)]
        if not given.fill and (row := first(np.isnan(matrix).any(axis=1))) is not None:
            node = excerpt(ids[int(rows[row])].as_py())
            raise InvalidRequest(
                f"{path}: node {node} lacks a feature that others of type {name!r} have. Give it a value, or "
                "pass --fill zeros or --fill mean."
            )
        yield _with_rows(name, ids.take(rows), matrix, read, given.fill)


def _listed(table: Table, key: int, declared: bool) -> tuple[Numbering, pa.LargeStringArray]:
    """The ids and, if the types are `declared`, each node's labels or else its id space."""
    found = of_kind("label", table.names)
    space = headers.field(table.names[key]).space if table.names else ""
    if declared and not (found or space):
        raise InvalidRequest(
            f"{table.path}: no column :LABEL, ~label or :ID(Type) declares the nodes' types."
        )
    nodes, labels = Numbering(), [pa.array([], pa.large_string())]
    for batch, _, _ in table.batches():
        add_ids(batch, key, nodes)
        if declared:
            same = pa.repeat(pa.scalar(space, pa.large_string()), len(batch.places))
            labels.append(read_ids(batch, found[0], "label") if found else same)
    if not nodes:
        raise InvalidRequest(f"{table.path}: the file has column names but no rows.")
    return nodes, pa.concat_arrays(labels)


def _with_rows(
    name: str, ids: pa.LargeStringArray, matrix: Floats, read: Features, fill: Fill | None
) -> _Type:
    nodes = Numbering()
    if (row := first(nodes.add(without_type(ids, name)) != np.arange(len(ids)))) is not None:
        raise InvalidRequest(f"{read.path}: {excerpt(ids[row].as_py())} is there with and without its type.")
    return _Type(
        name,
        nodes,
        matrix,
        fill,
        None if fill else read.path,
        read.space,
        read.fields * (matrix.shape[1] == read.matrix.shape[1]),
    )


class _Relations:
    """Reads one table of edges, which may hold several relations."""

    def __init__(self, given: RelationTable, types: dict[str, _Type]) -> None:
        self._given, self._types = given, types
        rule = EdgeHeader(given.header, given.columns, None, False)
        self._table = table = open_table(given.file, rule, given.columns.separator)
        self._heads = [table.names[end] if table.names else "" for end in edge_columns(table, given.columns)]
        self._fitting = [self._may_be(*pair) for pair in zip(given.types, self._heads, strict=True)]
        declared = of_kind("type", table.names) or of_kind("label", table.names)
        if given.columns.relation is not None:
            if given.relation or given.reverse:
                raise InvalidRequest(
                    f"{given.file}: its relation column names the relations, so name no other."
                )
            declared = [headers.find_column(table, given.columns.relation)]
        self._column = [] if given.relation else declared[:1]
        self._names = Numbering()
        self._kinds: list[Ints32] = []
        """For each edge: its source's place among the fitting types, its relation, and its target's place."""

    def read(self, notes: list[str], progress: Progress) -> Iterator[Links]:
        given, path = self._given, self._given.file
        self._check_order()
        listed = read_edge_table(
            self._table,
            given.columns,
            self._number,
            given.directed or bool(given.columns.relation),
            progress,
            self._column,
        )
        if not self._kinds:
            raise InvalidRequest(f"{path}: the file has no edges.")
        notes += listed.notes
        kinds, names = np.concatenate(self._kinds), self._names.ids().to_pylist() or [given.relation or "to"]
        if len(kinds) != listed.ends.shape[1]:
            raise InvalidRequest(f"{path}: mixes Directed and Undirected rows. Give each kind its own table.")
        for alone, (own, *others) in zip(listed.alone, self._fitting, strict=True):
            if not (others or own.closed):
                own.nodes.add(without_type(alone, own.name))
        if listed.directed and given.reverse:
            raise InvalidRequest(f"{path}: is directed, so it has no reverse. Leave out one of the two.")
        sizes = len(self._fitting[0]), len(names), len(self._fitting[1])
        codes = np.ravel_multi_index(tuple(kinds.T), sizes)
        for code in pa.array(codes).unique().to_pylist():
            start, name, end = map(int, np.unravel_index(code, sizes))
            key = self._fitting[0][start].name, names[name], self._fitting[1][end].name
            reverse = given.reverse or (key[1] if key[0] == key[2] else f"rev_{key[1]}")
            rows = codes == code
            weights = None if listed.weights is None else listed.weights[rows]
            events = listed.events and listed.events.take(np.flatnonzero(rows))
            yield Links(key, listed.ends[:, rows], weights, None if listed.directed else reverse, events)

    def _check_order(self) -> None:
        (source, target), (one, other) = self._given.types, self._heads
        named = [plain(head).removesuffix("id") for head in self._heads]
        swapped = source and target and source != target and named == [plain(target), plain(source)]
        if swapped and self._given.columns.source is None:
            raise InvalidRequest(
                f"{self._given.file}: {one!r} would be read as {source}, and {other!r} as {target}. If the "
                "two types are swapped, exchange them. Otherwise pass --source-column and --target-column."
            )

    def _may_be(self, name: str | None, head: str) -> list[_Type]:
        """The types that the ids in the column `head` may have."""
        space, path, types = headers.field(head).space, self._given.file, self._types
        spaced = [each for each in types.values() if each.space == space]
        if name is None:
            if not (spaced or space):
                raise InvalidRequest(
                    f"{path}: nothing declares the type of the column {head!r}. Add the file of its nodes, "
                    "or name the source's type and the target's."
                )
            return spaced or [types.setdefault(space, _Type(space))]
        if name not in types:
            raise InvalidRequest(
                f"{path}: the type {name!r:.80} is unknown. The types are {', '.join(types)}."
            )
        if space and spaced and name not in [each.name for each in spaced]:
            raise InvalidRequest(
                f"{path}: the column {head!r} holds nodes of type {spaced[0].name}, not {name}."
            )
        return [types[name]]

    def _number(self, batch: Chunk, sides: Sides) -> Ints32:
        kinds, ends = np.zeros((len(batch.places), 3), np.int32), np.empty((2, len(batch.places)), np.int32)
        self._kinds.append(kinds)
        if self._column:
            kinds[:, 1] = self._names.add(read_ids(batch, self._column[0], "relation"))
        sources, targets = self._fitting
        if len(sources) == len(targets) == 1 and sources[0] is targets[0] and not sources[0].closed:
            own = self._own(batch, sides[0], sources[0]), self._own(batch, sides[1], targets[0])
            return in_one_numbering(batch, own, sources[0].nodes, None)
        for end, (ids, fitting) in enumerate(zip(sides, self._fitting, strict=True)):
            if len(fitting) == 1 and not fitting[0].closed:
                ends[end] = fitting[0].nodes.add(self._own(batch, ids, fitting[0]))
                continue
            own = self._own(batch, ids, fitting[0]) if len(fitting) == 1 else ids
            found = np.stack([each.nodes.find(without_type(own, each.name)) for each in fitting])
            if (row := first((found >= 0).sum(axis=0) != 1)) is not None:
                raise batch.error(row, self._misfit(own[row].as_py(), fitting))
            kinds[:, 2 * end], ends[end] = found.argmax(axis=0), found.max(axis=0)
        return ends

    def _own(self, batch: Chunk, ids: pa.LargeStringArray, own: _Type) -> pa.LargeStringArray:
        for other in self._types:
            if other != own.name and (row := first(pc.starts_with(ids, f"{other}:"))) is not None:
                raise batch.error(row, f"{excerpt(ids[row].as_py())} is of type {other}, not {own.name}.")
        return without_type(ids, own.name)

    def _misfit(self, node: str, fitting: list[_Type]) -> str:
        holders = ", ".join(name for name, each in self._types.items() if node in each.nodes)
        if len(fitting) == 1:
            cause = f"as type {fitting[0].name}, {no_features(node, fitting[0].closed)}"
            return f"{cause} There is such a node of type {holders}." if holders else cause
        if sum(node in each.nodes for each in fitting):
            return (
                f"node {excerpt(node)} has several types: {holders}. Give each an id space, as in :ID(Type)."
            )
        return f"node {excerpt(node)} is of none of the types {', '.join(each.name for each in fitting)}."
