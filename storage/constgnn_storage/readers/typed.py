"""Putting nodes of several types, and the edges of several relations, together as one graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES, GraphData, no_progress
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.features import checked_blocks, spill
from constgnn_storage.graph.fields import Fields
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.types import NodeType, Relation, RelationKey, check_type_name, spelt
from constgnn_storage.readers.fill import Fill, filled
from constgnn_storage.readers.ids import in_space
from constgnn_storage.readers.limits import check_graph_size, check_room
from constgnn_storage.readers.table import excerpt, first

ONE_TYPE = "node"
"""That of all nodes, where only the edges have types."""


class Nodes(NamedTuple):
    """The nodes of one type."""

    ids: pa.LargeStringArray
    """Without the type."""
    features: Floats
    """Shape (rows, width). With `fill`, the last nodes may have no row."""
    fill: Fill | None = None
    fields: Fields = ()


class Links(NamedTuple):
    """The edges of one relation."""

    key: RelationKey
    ends: Ints32
    """Shape (2, m). Each end is a place in its own type's ids."""
    weights: Floats | None = None
    reverse: str | None = None
    """The name of the relation that holds each edge the other way round, and is not listed itself."""
    events: EventRows | None = None


def typed_graph(
    nodes: Mapping[str, Nodes], links: Sequence[Links], notes: Sequence[str], scratch: Path | None
) -> GraphData:
    """A relation may come in several `links`. Where some have weights, the edges of the others weigh 1."""
    if not links:
        raise InvalidRequest("a graph with types needs at least one relation")
    parts = [_of_one_type(name, own, scratch) for name, own in nodes.items()]
    starts = np.cumsum([0, *(len(part.ids) for part in parts)]).tolist()
    sizes = [each.ends.shape[1] for each in links]
    check_graph_size("the graph", starts[-1], sum(sizes))
    relations, start_of = _relations(links), dict(zip(nodes, starts, strict=False))
    numbers = np.array([[each.key for each in relations].index(each.key) for each in links], np.int32)
    shape = starts[-1], max(part.features.shape[1] for part in parts)
    check_room("the features", *shape, scratch)
    notes, weights = [*notes, *(note for part in parts for note in part.notes)], None
    if any(each.weights is not None for each in links):
        own = (
            np.ones(size) if each.weights is None else each.weights
            for each, size in zip(links, sizes, strict=True)
        )
        weights = np.concatenate(list(own), dtype=np.float32)
        notes += [
            f"The edges of {spelt(each.key)} have no weights, so each weighs 1."
            for each in links
            if each.weights is None
        ]
    return GraphData(
        pa.concat_arrays([part.ids for part in parts]),
        np.concatenate([each.ends[0] + start_of[each.key[0]] for each in links]),
        np.concatenate([each.ends[1] + start_of[each.key[2]] for each in links]),
        spill(_padded(parts, shape[1]), shape, scratch),
        directed=True,
        notes=tuple(notes),
        weights=weights,
        types=tuple(NodeType(name, part.features.shape[1]) for name, part in zip(nodes, parts, strict=True)),
        relations=relations,
        edge_relations=numbers.repeat(sizes),
        events=_events(links),
        fields={name: own.fields for name, own in nodes.items()},
    )


def _events(links: Sequence[Links]) -> EventRows | None:
    """If one relation has events, the edges of the others are events with no id, features or time."""
    if not any(each.events for each in links):
        return None
    parts, shapes = (
        [each.events or EventRows.of(each.ends.shape[1]) for each in links],
        dict[RelationKey, Any](),
    )
    names: dict[RelationKey | None, Fields] = {}
    for each, part in zip(links, parts, strict=True):
        if shapes.setdefault(each.key, shape := (part.features.shape[1], part.timed)) != shape:
            raise InvalidRequest(f"the tables of {spelt(each.key)} differ in their edges' features or times")
        if names.setdefault(each.key, own := part.fields.get(None, ())) != own:
            raise InvalidRequest(f"the tables of {spelt(each.key)} differ in their features' names or values")
    return replace(EventRows.joined(parts), shapes=shapes, fields=names)


def with_relations(data: GraphData, names: Sequence[str], numbers: Ints32) -> GraphData:
    """A directed graph without types as one type, in which edge i is of the relation `names[numbers[i]]`."""
    relations = tuple(Relation(ONE_TYPE, name, ONE_TYPE) for name in names)
    note = f"All nodes have the type {ONE_TYPE}, so node 0 is named {ONE_TYPE}:0."
    types, ids = (
        (NodeType(ONE_TYPE, data.features.shape[1]),),
        _of_one_type(ONE_TYPE, Nodes(data.ids, np.empty((0, 0), np.float32)), None).ids,
    )
    return replace(
        data, ids=ids, notes=(*data.notes, note), types=types, relations=relations, edge_relations=numbers
    )


def with_reverses(data: GraphData) -> GraphData:
    """Each relation that has no reverse gets one. An undirected graph is its own."""
    if not data.directed:
        return data
    data = data if data.types else with_relations(data, ["to"], np.zeros(len(data.sources), np.int32))
    relations = list(data.relations)
    for number, each in enumerate(data.relations):
        if each.reverse is None:
            back = Relation(each.target, check_type_name(f"rev_{each.name}", "relation"), each.source, number)
            if back.key in [other.key for other in relations]:
                raise InvalidRequest(
                    f"the relation {spelt(back.key)} exists, and is not the reverse of {each.name}"
                )
            relations[number] = each._replace(reverse=len(relations))
            relations.append(back)
    return replace(data, relations=tuple(relations))


def _of_one_type(name: str, own: Nodes, scratch: Path | None) -> GraphData:
    """As a graph with no edges."""
    ids, none = in_space(own.ids, check_type_name(name, "node type")), np.empty(0, np.int32)
    if (node := first(pc.binary_length(ids).to_numpy() > MAX_ID_BYTES)) is not None:
        raise InvalidRequest(
            f"with its type, the id {excerpt(ids[node].as_py())} has over {MAX_ID_BYTES} bytes"
        )
    features = own.features if own.features.shape[1] else np.empty((len(ids), 0), np.float32)
    return filled(GraphData(ids, none, none, features, True), own.fill, scratch)


def _padded(parts: Sequence[GraphData], width: int) -> Iterator[Floats]:
    step = block_rows(width)
    for part in parts:
        for block in checked_blocks(part, no_progress):
            for start in range(0, len(block), step):
                yield np.pad(block[start : start + step], ((0, 0), (0, width - block.shape[1])))


def _relations(links: Sequence[Links]) -> tuple[Relation, ...]:
    reverses: dict[RelationKey, RelationKey | None] = {}
    for each in links:
        source, _, target = each.key
        back = None if each.reverse is None else (target, each.reverse, source)
        for key, other in [(each.key, back), *([(back, each.key)] if back else [])]:
            check_type_name(key[1], "relation")
            if reverses.setdefault(key, other) != other:
                raise InvalidRequest(f"the relation {spelt(key)} is given twice, with different reverses")
    keys = list(reverses)
    return tuple(Relation(*key, keys.index(back) if back else None) for key, back in reverses.items())
