"""Messages that a program works out for each edge: "Any message" in docs/design/proof-index.md."""

from typing import Any

import numpy as np

from constgnn_models.model.steps.aggregation import Aggregation, Arcs, States
from constgnn_models.model.steps.step import NOT_FINITE, Bounded, lengths
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.relations import COPIES, WEIGHT

_NUMBERS_AT_ONCE = 1 << 18


def add_programmed(
    step: Aggregation, states: States, arcs: Arcs, queries: Bounded, traits: Ints, features: Floats
) -> None:
    """`arcs` name what the sources have published. A message that goes is worked out again, as it came."""
    assert step.program
    at_once = max(16, _NUMBERS_AT_ONCE // sum(step.program.sizes(arcs.width, queries.rows.shape[1])))
    for start in range(0, len(arcs.targets), at_once):
        parts: list[Any] = [each[start : start + at_once] for each in arcs[:6]]
        targets, coming, going, copies, factors, loops = parts
        live = np.flatnonzero((sources := np.concatenate([coming, going])) >= 0)
        sent, edges = sources[live], live % len(targets)
        facts, owners = arcs.facts[sent, arcs.first_fact : arcs.first_fact + 3], targets[edges]
        message = Bounded(arcs.table[sent, arcs.first : arcs.first + arcs.width], facts[:, :2].T).widened()
        query = Bounded(queries.rows[owners], queries.errors[:, owners]).widened()
        weights = Bounded.exact(_weights(traits[start + edges]))
        outputs = step.program.run([message, query, weights], features[start + edges])
        table, known = map(np.ascontiguousarray, step.table(outputs, facts[:, 2] + lengths(query.rows)))
        if not np.isfinite(table).all():
            raise InvalidRequest(NOT_FINITE)
        table.flags.writeable = known.flags.writeable = False  # or kernels would be compiled twice
        sources[live] = np.arange(len(live))
        ends, where = np.split(sources, [len(targets)]), (table, 0, table.shape[1], known, 0)
        step.add(states, Arcs(targets, ends[0], ends[1], copies, factors, loops, *where), None)


def _weights(traits: Ints) -> Doubles:
    if not traits.shape[1]:
        return np.ones((len(traits), 1))
    return np.asarray(traits[:, [WEIGHT]].copy().view(float) / traits[:, [COPIES]])
