"""A self-loop whose copies have different weights.

GCNConv gives a node one self-loop, with the weight of whichever copy comes last in `edge_index`. A store
keeps no such order, so nothing that depends on the loop is answered.
"""

import numpy as np

from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.loops import uneven
from constgnn_storage.graph.oracles import Graph

_AT_ONCE = 1 << 16


class UnevenLoop(InvalidRequest):
    """Callers see an `InvalidRequest`."""


def uneven_loop(where: str) -> UnevenLoop:
    return UnevenLoop(
        f"a self-loop {where} has copies with different weights. GCNConv takes the one that comes last in "
        "edge_index, and a graph keeps no such order: remove the loop, and add it once with the weight that "
        "you mean"
    )


def check_loops(model: Embedder, graph: Graph) -> None:
    """Refuse a graph with such a loop in a relation where the model would take its weight."""
    info = graph.info
    if not (info.counted and info.weighted and isinstance(model, Wired)):
        return
    steps = [step for step, _ in model.wires if isinstance(step, Aggregation)]
    wanted = {step.edges.relation for step in steps if step.skips_loops and step.edges.weighted}
    keys = [each.key for each in info.relations] or [("", "", "")]
    for relation in (number for number, key in enumerate(keys) if key in wanted):
        for start in range(0, info.nodes, _AT_ONCE):
            lists = np.arange(start, min(start + _AT_ONCE, info.nodes)) * info.spread + relation
            looped = lists[graph.adjacency(lists, lists)]
            if len(found := looped[uneven(*graph.edge_values(looped, looped).T)]):
                raise uneven_loop(f"at node {graph.ids(found[:1] // info.spread)[0]!r}")
