"""A table of edges with their true labels, for `evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import no_progress
from constgnn_storage.graph.fields import Fields
from constgnn_storage.readers.columns import Columns, find_column
from constgnn_storage.readers.edges import Sides, read_edge_table
from constgnn_storage.readers.graph import open_table
from constgnn_storage.readers.headers import EdgeHeader
from constgnn_storage.readers.ids import in_space, read_ids, without_type
from constgnn_storage.readers.table import Chunk


def read_labelled_edges(
    path: Path, columns: Columns, types: tuple[str, str], fields: Fields
) -> tuple[list[dict[str, Any]], list[str]]:
    """The edges as a write takes them, and their labels. `types` are those of the two ends, or empty.

    Where the graph's edges have `fields`, the features are given by name, so their order does not matter.
    """
    categorical = [each.name for each in fields if each.values is not None]
    chosen = columns.edge_features or [each.name for each in fields]
    columns = replace(columns, edge_features=chosen, categorical=categorical)
    table = open_table(path, EdgeHeader(None, columns, None, False), columns.separator)
    label, edges, labels = find_column(table, columns.label or "label"), list[dict[str, Any]](), list[str]()

    def note(batch: Chunk, sides: Sides) -> Ints32:
        named = (
            in_space(without_type(ids, own), own) if own else ids
            for ids, own in zip(sides, types, strict=True)
        )
        pairs = zip(*(ids.to_pylist() for ids in named), strict=True)
        edges.extend({"source": source, "target": target} for source, target in pairs)
        labels.extend(read_ids(batch, label, "label").to_pylist())
        return np.zeros((2, len(batch.places)), np.int32)

    events = read_edge_table(table, columns, note, True, no_progress, [label]).events
    if not edges:
        raise InvalidRequest(f"{path}: the file has no edges.")
    for at, edge in enumerate(edges if events else ()):
        assert events
        row, own = events.features[at], events.fields.get(None)
        edge |= {"features": _by_name(row, own) if fields and own else row} | (
            {"time": events.times[at]} if events.timed else {}
        )
    return edges, labels


def _by_name(row: Floats, fields: Fields) -> dict[str, Any]:
    parts = np.split(row, np.cumsum([each.width for each in fields])[:-1])
    return {
        each.name: part if each.values is None else (*each.values, None)[part.argmax()]
        for each, part in zip(fields, parts, strict=True)
    }
