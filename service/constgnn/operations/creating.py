"""An empty graph of any kind that a load can make."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from constgnn.operations.schemas.stores import CreateBody
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows
from constgnn_storage.names import MAX_WIDTH
from constgnn_storage.readers.events import settled_events
from constgnn_storage.readers.typed import Links, Nodes, typed_graph
from constgnn_storage.readers.weights import with_duplicates


def empty_graph(body: CreateBody) -> GraphData:
    for count in body.features.values() if isinstance(body.features, dict) else [body.features]:
        if not 0 <= count <= MAX_WIDTH:
            raise InvalidRequest(f"a node has from 0 to {MAX_WIDTH:,} features, not {count}")
    ids, ends, timed = (
        pa.array([], pa.large_string()),
        np.empty((2, 0), np.int32),
        body.times or body.window is not None,
    )
    weights = np.empty(0, np.float32) if body.weighted else None

    def events(width: int, times: bool) -> EventRows | None:
        rows = EventRows.of(0, np.empty((0, width), np.float32), np.empty(0) if times else None)
        return rows if width or times or body.edge_ids else None

    if isinstance(body.features, int):
        if body.relations:
            raise InvalidRequest(
                'relations need types: give the features by type, as in {"user": 2, "shop": 0}'
            )
        features, own = np.empty((0, body.features), np.float32), events(body.edge_features, timed)
        data = GraphData(ids, ends[0], ends[1], features, body.directed, weights=weights, events=own)
    else:
        links = []
        for each in body.relations:
            if unknown := {each.source, each.target} - body.features.keys():
                raise InvalidRequest(
                    f"the type {min(unknown)!r:.80} is not among those that `features` lists"
                )
            one_way = (body.directed and not each.reverse) if each.directed is None else each.directed
            reverse = each.reverse or (each.name if each.source == each.target else f"rev_{each.name}")
            width = body.edge_features if each.edge_features is None else each.edge_features
            own = events(width, timed if each.times is None else each.times)
            links.append(
                Links((each.source, each.name, each.target), ends, weights, None if one_way else reverse, own)
            )
        nodes = {name: Nodes(ids, np.empty((0, width), np.float32)) for name, width in body.features.items()}
        data = replace(typed_graph(nodes, links, (), None), notes=())
    return settled_events(with_duplicates(data, body.duplicates), body.window)
