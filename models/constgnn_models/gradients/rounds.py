"""The last layer: draw in rounds, and stop at the first bound that is small enough."""

import numpy as np

from constgnn_models.gradients.queries import Queried
from constgnn_models.gradients.spread import Spread
from constgnn_models.gradients.tape import Tape
from constgnn_models.sampler.plan import Plan
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads


def sample_last_layer(
    tape: Tape, store: Queried, spread: Spread, plan: Plan, node: Reads, cotangent: Doubles
) -> float | None:
    """Put the last layer on the tape and return the whole bound, or None once a check reaches the degree."""
    depth, drawn, own = len(plan.slots), np.empty(0, np.int64), None
    for check in plan.checks:
        if node.degrees[0] <= check.draws:
            break
        if own is None:
            own = _own_input(tape, store, depth, node.vertices)
        _, neighbors = store.draw(store.reads(depth, node.vertices, node.degrees, check.draws, len(drawn)))
        drawn = np.append(drawn, neighbors)
        _add_draws(tape, store, spread, depth, neighbors)
        block = np.hstack([own, spread.mean[None]], dtype=np.float32)
        error = spread.error(tape.output(block, node.degrees)[0], cotangent, check.log_term)
        if check is plan.checks[-1]:
            error = min(error, plan.last_error)
        elif error + plan.deep_error > plan.epsilon:
            continue
        if depth == 1:
            tape.layer_given(block, node.degrees)
        else:
            tape.layer_over(depth, node, np.array([0, len(drawn)]), drawn)
        # The inner layers are charged in full even if no drawn neighbour sampled: an unseen one might have.
        return float(error + plan.deep_error)
    return None


def _own_input(tape: Tape, store: Queried, depth: int, vertex: Ints) -> Floats:
    if depth == 1:
        return store.features(vertex)(slice(None))
    rows = tape.reach(depth - 1, vertex)
    return tape.values[depth - 1].take(rows, axis=0)


def _add_draws(tape: Tape, store: Queried, spread: Spread, depth: int, neighbors: Ints) -> None:
    step = block_rows(tape.values[depth - 1].shape[1])
    parts = [slice(start, start + step) for start in range(0, len(neighbors), step)]
    if depth == 1:
        for features in map(store.features(neighbors), parts):
            spread.add(features, None)
        return
    rows = tape.reach(depth - 1, neighbors)
    for part in parts:
        spread.add(tape.values[depth - 1][rows[part]], tape.measures[rows[part]])
