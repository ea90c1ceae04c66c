"""Which nodes a source is scored against: those of a type, and not its neighbours."""

import numpy as np

from constgnn_models.answers import Ask, Limits
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.errors import BudgetExceeded, Interrupted, InvalidRequest, TooLarge
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter

_IDS_AT_ONCE = 4096


def type_number(info: GraphInfo, name: str, most_nodes: int) -> int:
    """Of a type that is small enough to scan."""
    names = [each.name for each in info.types]
    if name not in names:
        known = f"its types are {', '.join(names)}" if names else "it has none, so list the targets"
        raise InvalidRequest(f"graph {info.name!r} has no type {name[:80]!r}: {known}")
    if (nodes := info.types[names.index(name)].nodes) > most_nodes:
        raise TooLarge(
            f"type {name!r} has {nodes:,} nodes. A scan's cost grows with the type, and the limit is "
            f"{most_nodes:,} (CONSTGNN_MAX_SCAN). Keep the embeddings in a vector database, with `constgnn "
            "embed --all --changed-since`, and send its best candidates as targets"
        )
    return names.index(name)


def nodes_of_type(graph: Graph, number: int, ask: Ask, limits: Limits) -> tuple[Ints, list[str]]:
    """Their vertices, rising, and their ids.

    No store lists a type. But a load numbers types one after another, and new nodes come last, so the search
    starts in those two places. It ends when it has found as many as the type has.
    """
    info, kind = graph.info, graph.info.types[number]
    first, starts = sum(each.nodes for each in info.types[:number]), np.arange(0, info.nodes, _IDS_AT_ONCE)
    from_loaded = np.maximum(first - starts - _IDS_AT_ONCE, starts - first - kind.nodes)
    found, prefix = dict[int, str](), f"{kind.name}:"
    for read, start in enumerate(starts[np.argsort(np.minimum(from_loaded, info.nodes - starts))].tolist()):
        if len(found) >= kind.nodes:
            break
        if read * _IDS_AT_ONCE > kind.nodes + ask.max_queries:
            raise BudgetExceeded(
                f"finding the nodes of type {kind.name!r} needs more than max_queries = {ask.max_queries}, "
                "since they are scattered among the others: list the targets"
            )
        limits.checkpoint()
        ids = graph.ids(np.arange(start, min(start + _IDS_AT_ONCE, info.nodes)))
        found |= {vertex: node for vertex, node in enumerate(ids, start) if node.startswith(prefix)}
    if len(found) != kind.nodes and not graph.consistent():
        raise Interrupted(f"graph {info.name!r} changed while it was being read: try again")
    vertices = sorted(found)
    return np.array(vertices, np.int64), [found[vertex] for vertex in vertices]


def joined_to(meter: Meter, graph: Graph, node: str, vertex: int, others: Ints) -> Bools:
    """Which others share an edge with the node, either way and in any relation. Its degree costs nothing."""
    info, joined, owners = graph.info, np.zeros(len(others), bool), np.zeros(len(others), np.int64)
    own_type = node.partition(":")[0]
    ends = [(each.source == own_type, each.target == own_type) for each in info.relations] or [(True, True)]
    for relation, (sends, receives) in enumerate(ends):
        own, theirs = np.array([vertex * info.spread + relation]), others * info.spread + relation
        if receives and len(others) and (degree := meter.degree(owners[:1], own)) <= len(others):
            joined |= np.isin(theirs, meter.draw(owners[:1], Reads.whole(own, degree))[1])
        elif receives:
            joined |= meter.adjacency(owners, theirs, own.repeat(len(others)))
        if sends and info.reverses[relation] < 0:
            joined |= meter.adjacency(owners, own.repeat(len(others)), theirs)
    return joined
