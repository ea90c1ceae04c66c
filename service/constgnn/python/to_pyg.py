"""One version of a stored graph as PyG's `Data` or `HeteroData`, and what a load needs to take that back."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import GraphData, no_progress
from constgnn_storage.graph.events import every_slot, unpacked
from constgnn_storage.graph.fields import Field, Fields, as_text, from_text, names_of
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.relations import COPIES, PAIR, WEIGHT, read_events, traits_of
from constgnn_storage.graph.snapshot import ranges, read_ids, read_lists, read_records
from constgnn_storage.graph.types import RelationKey, type_of

NOTE = "constgnn"
"""The attribute that says, in JSON, what PyG has no place for."""
OURS = {NOTE, "ids", "edge_id", "time", "graph_version", "feature_names", "edge_feature_names"}


def to_pyg(graph: StoredGraph) -> Any:
    from torch_geometric.data import Data, HeteroData

    info, ids = graph.info, read_ids(graph, no_progress).to_pylist()
    blocks = map(graph.feature, ranges(info.nodes, "", no_progress))
    features = np.concatenate([np.empty((0, info.width), np.float32), *blocks])
    kinds = np.array([type_of(node, info.types) for node in ids] if info.types else [0] * len(ids), np.int64)
    data, rows = HeteroData() if info.types else Data(), np.empty(len(ids), np.int64)
    for number, (name, width) in enumerate([each[:2] for each in info.types] or [("", info.width)]):
        store, own = data[name] if name else data, np.flatnonzero(kinds == number)
        rows[own], store.num_nodes, store.ids = (
            np.arange(len(own)),
            len(own),
            [ids[at] for at in own.tolist()],
        )
        if width:
            store.x = torch.from_numpy(features[own, :width])
        if info.fields and info.fields[number]:
            store.feature_names = names_of(info.fields[number])
    lists, edges = _edges(graph)
    for number in range(info.relation_count):
        store, own = (
            data[info.relations[number].key] if info.types else data,
            lists[1] % info.relation_count == number,
        )
        store.edge_index = torch.from_numpy(rows[lists[:, own] // info.relation_count])
        _describe(store, info, number, {name: values[own] for name, values in edges.items()})
    note = {
        "directed": max(info.reverses) < 0,
        "counted": info.counted,
        "adj_t": info.adj_t,
        "fields": as_text(info.fields),
        "reverses": [
            [each.key, None if each.reverse is None else info.relations[each.reverse].name]
            for each in info.relations
        ],
    }
    if events := info.events:
        note["events"] = {"window": events.window, "clock": events.clock, "fields": as_text(events.fields)}
    data.graph_version, data[NOTE] = info.version, json.dumps(note)
    return data


def note_of(source: Any) -> dict[str, Any]:
    return dict(json.loads(text)) if isinstance(text := getattr(source, NOTE, None), str) else {}


def known_reverses(source: Any) -> dict[RelationKey, str | None]:
    return {tuple(key): reverse for key, reverse in note_of(source).get("reverses", ())}


def restored(data: GraphData, source: Any) -> GraphData:
    """With its window, and with the names that the source now has for its features."""
    note, widths = note_of(source), dict(each[:2] for each in data.types) or {"": data.features.shape[1]}
    fields = {
        name: _fields(source[name] if name else source, "feature_names", width, note["fields"])
        for name, width in widths.items()
    }
    if (events := data.events) and (stored := note.get("events")):
        shapes: Mapping[Any, Any] = events.shapes or {None: events.features.shape[1:]}
        named = {
            key: _fields(source[key] if key else source, "edge_feature_names", shape[0], stored["fields"])
            for key, shape in shapes.items()
        }
        events = replace(events, window=stored["window"], clock=stored["clock"], fields=named)
    return replace(
        data, fields=fields, events=events, adj_t=note["adj_t"], counted=note["counted"] or bool(events)
    )


def _fields(store: Any, attribute: str, width: int, noted: str) -> Fields:
    """The noted columns, if the names are still theirs. Names that do not fit the width are left out."""
    names = list(map(str, getattr(store, attribute, ())))
    if not len(set(names)) == len(names) == width:
        return ()
    return next((each for each in from_text(noted) if names_of(each) == names), tuple(map(Field, names)))


def _edges(graph: StoredGraph) -> tuple[Ints, dict[str, Any]]:
    """The lists at the two ends of each copy of each edge, and what it carries."""
    info, incoming = graph.info, read_lists(graph, no_progress)
    lists = np.stack([incoming.items, np.arange(info.lists).repeat(np.diff(incoming.offsets))])
    if not info.edge_columns:
        return lists, {}
    traits = traits_of(info, lists[1], read_records(graph, incoming, no_progress))
    which, slots = every_slot(traits[:, COPIES])
    if not info.events:
        return lists[:, which], {"edge_weight": (traits.view(float)[:, WEIGHT] / traits[:, COPIES])[which]}
    parts = (
        read_events(graph, traits[which[part], PAIR], slots[part])
        for part in ranges(len(slots), "", no_progress)
    )
    events = [event for part in parts for event in unpacked(part, info.events.width)]
    features = np.frombuffer(b"".join(each.features for each in events), "<f4")
    return lists[:, which], {
        "edge_weight": np.array([each.weight for each in events]),
        "edge_time": np.array([each.time for each in events]),
        "edge_attr": features.reshape(len(events), info.events.width),
        "edge_id": np.array([each.id for each in events], object),
    }


def _describe(store: Any, info: GraphInfo, relation: int, edges: dict[str, Any]) -> None:
    if info.weighted:
        store.edge_weight = torch.tensor(edges["edge_weight"]).float()
    if events := info.events:
        store.edge_id = edges["edge_id"].tolist()
        if width := events.widths[relation]:
            store.edge_attr = torch.tensor(edges["edge_attr"][:, :width])
        if events.timed[relation]:
            store.time = torch.tensor(edges["edge_time"])
        if events.fields and events.fields[relation]:
            store.edge_feature_names = names_of(events.fields[relation])
