"""The edge records that a batch changes. A record follows its edge, and that of a new edge is blank."""

from collections.abc import Mapping, Sequence

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.graph.loops import marked_uneven
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.weights import has_weights, set_weights, weights_in
from constgnn_storage.writes.draft import Arc, Draft, table

Added = Sequence[tuple[Arc, float | None]]
"""The edges that a batch adds, in order, each with its weight."""


def changed_records(
    graph: StoredGraph, draft: Draft, added: Added, moves: Mapping[int, int]
) -> tuple[Ints, Bytes]:
    """`Effects.recorded` and `records`. The draft has all the batch's edges, and is not yet renumbered."""
    if not (columns := graph.info.edge_columns):
        return table([], 2), columns.blank(0)
    added = [each for each in added if draft.holds(each[0])]
    arcs = list(dict.fromkeys([*(arc for arc, _ in added), *draft.arcs_at(list(moves))]))
    before, held = table(arcs, 2), np.array(list(map(draft.held, arcs)), bool)
    stored = columns.blank(len(arcs))
    stored[held] = graph.edge_records(*before[held].T.copy())
    records = stored.copy()
    if has_weights(columns):
        _add_weights(graph.info, arcs, records, added)
    after = table(
        [(moves.get(vertex, vertex), moves.get(neighbor, neighbor)) for vertex, neighbor in arcs], 2
    )
    changed = ~held | (records != stored).any(axis=1) | (after != before).any(axis=1)
    return after[changed], records[changed]


def _add_weights(info: GraphInfo, arcs: Sequence[Arc], records: Bytes, added: Added) -> None:
    values = dict(zip(arcs, weights_in(info.edge_columns, records).tolist(), strict=True))
    for arc, weight in added:
        copies, total = values[arc] if values[arc][0] > 0 else (0, 0)
        if info.counted or not copies:
            own = 1.0 if weight is None else weight
            values[arc] = copies + 1, total + own
            if arc[0] == arc[1] and total != copies * own:
                values[arc] = copies + 1, float(marked_uneven(*values[arc]))
        elif weight is not None and weight != total:
            values[arc] = 1, weight
    set_weights(info.edge_columns, records, np.array(list(values.values()), float).reshape(-1, 2))
