"""A table of edges with their true labels, for `evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np

from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import no_progress
from constgnn_storage.readers.columns import Columns, find_column
from constgnn_storage.readers.edges import Sides, read_edge_table
from constgnn_storage.readers.graph import open_table
from constgnn_storage.readers.headers import EdgeHeader
from constgnn_storage.readers.ids import in_space, read_ids, without_type
from constgnn_storage.readers.table import Chunk


def read_labelled_edges(
    path: Path, columns: Columns, types: tuple[str, str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """The edges as a write takes them, and their labels. `types` are those of the two ends, or empty."""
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
        edge |= {"features": events.features[at]} | ({"time": events.times[at]} if events.timed else {})
    return edges, labels
