"""The edge records that a batch changes. A record follows its edge, and that of a new edge is blank."""

from collections.abc import Mapping, Sequence

import numpy as np

from constgnn_storage.arrays import Bools, Bytes, Ints
from constgnn_storage.graph.loops import marked_uneven
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.weights import has_weights, set_weights, weights_in
from constgnn_storage.writes.batch import Edges
from constgnn_storage.writes.draft import Draft
from constgnn_storage.writes.keys import NONE, distinct, halves, mapped


def changed_records(
    graph: StoredGraph,
    draft: Draft,
    added: Ints,
    places: Ints,
    edges: Edges,
    moves: Mapping[int, int],
    given: Bytes | None,
) -> tuple[Ints, Bytes]:
    """`Effects.recorded` and `records`. The draft has all the batch's edges, and is not yet renumbered.

    `added` are the arcs that the batch adds, in order, and `places` say which of the `edges` each is of.
    Where their records are `given`, they count as changed, since their events have.
    """
    if not (columns := graph.info.edge_columns):
        return NONE.reshape(0, 2), columns.blank(0)
    added, places = added[staying := draft.holds(added)], places[staying]
    arcs = distinct(np.concatenate([added, draft.arcs_at(np.fromiter(moves, np.int64))]))
    before, held = np.column_stack(halves(arcs)), draft.held(arcs)
    stored = columns.blank(len(arcs))
    stored[held] = graph.edge_records(*halves(arcs[held]))
    records, changed = stored.copy(), ~held
    if given is not None:
        records[rows := arcs.searchsorted(added)] = given[places]
        changed[rows] = True
    elif has_weights(columns):
        weights = [edges.weights[place] for place in places.tolist()]
        _add_weights(graph.info, records, arcs.searchsorted(added), np.equal(*halves(added)), weights)
    after = mapped(before, moves)
    changed |= (records != stored).any(axis=1) | (after != before).any(axis=1)
    return after[changed], records[changed]


def _add_weights(
    info: GraphInfo, records: Bytes, rows: Ints, loops: Bools, weights: Sequence[float | None]
) -> None:
    values = weights_in(info.edge_columns, records).tolist()
    for row, loop, weight in zip(rows.tolist(), loops.tolist(), weights, strict=True):
        copies, total = values[row] if values[row][0] > 0 else (0, 0)
        if info.counted or not copies:
            own = 1.0 if weight is None else weight
            values[row] = copies + 1, total + own
            if loop and total != copies * own:
                values[row] = copies + 1, float(marked_uneven(*values[row]))
        elif weight is not None and weight != total:
            values[row] = 1, weight
    set_weights(info.edge_columns, records, np.array(values, float).reshape(-1, 2))
