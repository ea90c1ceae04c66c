"""The copies and weights that a batch changes."""

from collections.abc import Mapping, Sequence

import numpy as np

from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.graph.loops import marked_uneven
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.writes.draft import Arc, Draft, table


def changed_values(
    graph: StoredGraph, draft: Draft, added: Sequence[tuple[Arc, float | None]], moves: Mapping[int, int]
) -> tuple[Ints, Doubles]:
    """`Effects.valued` and `values`. The draft has all the batch's edges, and is not yet renumbered."""
    moving = draft.arcs_at(list(moves))
    held = [arc for arc in dict.fromkeys([*(arc for arc, _ in added), *moving]) if draft.held(arc)]
    found = graph.edge_values(*table(held, 2).T.copy()).tolist()
    stored = {arc: (copies, weight) for arc, (copies, weight) in zip(held, found, strict=True) if copies > 0}
    values = dict(stored)
    for arc, weight in added:
        copies, total = values.get(arc, (0, 0))
        if graph.info.counted or not copies:
            own = 1.0 if weight is None else weight
            values[arc] = copies + 1, total + own
            if arc[0] == arc[1] and total != copies * own:
                values[arc] = copies + 1, float(marked_uneven(*values[arc]))
        elif weight is not None:
            values[arc] = 1, weight
    changed = {
        (moves.get(arc[0], arc[0]), moves.get(arc[1], arc[1])): value
        for arc, value in values.items()
        if draft.holds(arc) and (value != stored.get(arc) or arc[0] in moves or arc[1] in moves)
    }
    return table(list(changed), 2), np.array(list(changed.values()), float).reshape(-1, 2)
