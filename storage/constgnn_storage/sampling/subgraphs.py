"""Graphs that a request spells out: by its edges, or as the part of a stored graph that some nodes induce."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from constgnn_storage.errors import BudgetExceeded, InvalidRequest, TooLarge, UnknownNode
from constgnn_storage.graph.data import MAX_ID_BYTES, GraphData
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.induced import induced_edges, lone, pair_count, split
from constgnn_storage.sampling.meter import Meter

MOST_NODES, MOST_EDGES = 100_000, 200_000
_MOST_FLOATS = 1 << 26


def check_size(nodes: int, edges: int) -> None:
    if nodes > MOST_NODES or edges > MOST_EDGES:
        raise TooLarge(
            f"a request may list at most {MOST_NODES:,} nodes and {MOST_EDGES:,} edges: "
            "load a larger graph into the store and name it"
        )


def inline_graph(
    edges: Sequence[Sequence[str]],
    nodes: Sequence[str] | None,
    features: Sequence[Sequence[float]] | None,
    directed: bool,
) -> MemoryGraph:
    """Row i of `features` belongs to `nodes[i]`, or without `nodes` to node `i`, and then no other exists."""
    if nodes is None:
        nodes = [str(row) for row in range(len(features or ()))]
    numbers = {node: number for number, node in enumerate(dict.fromkeys(nodes))}
    ends = np.array([numbers.setdefault(end, len(numbers)) for edge in edges for end in edge], np.int32)
    check_size(len(numbers), len(edges))
    if any(not 0 < len(node.encode()) <= MAX_ID_BYTES for node in numbers):
        raise InvalidRequest(f"a node id must have 1 to {MAX_ID_BYTES} bytes")
    ids, matrix = list(numbers), np.empty((len(numbers), 0))
    if features:
        if len(set(nodes)) != len(nodes) or len(features) != len(nodes):
            raise InvalidRequest(
                f"features has {len(features)} rows for {len(set(nodes))} different nodes: list each node "
                "once, and give one row for each"
            )
        if len(ids) > len(nodes):
            raise InvalidRequest(f"an edge has node {ids[len(nodes)]!r}, which has no row of features")
        if len(set(map(len, features))) > 1:
            raise InvalidRequest("the rows of features differ in length")
        matrix = np.array(features)
    data = GraphData(pa.array(ids, pa.large_string()), ends[::2].copy(), ends[1::2].copy(), matrix, directed)
    return MemoryGraph("inline", data)


def part_budget(nodes: int, directed: bool) -> int:
    """A degree, a probe for a self-loop and a feature vector for each node, and every pair."""
    return 3 * nodes + pair_count(nodes, directed)


def read_part(graph: Graph, meter: Meter, nodes: Sequence[str], features: bool, cap: int) -> MemoryGraph:
    """The subgraph that `nodes` induce, whatever their order. `meter` is on `graph`, with this `cap`."""
    info, found = graph.info, graph.find(nodes)
    if (found < 0).any():
        raise UnknownNode.of(info.name, nodes[int(found.argmin())])
    if not len(found):
        raise InvalidRequest("nodes is empty, so there is nothing to classify")
    vertices, firsts = np.unique(found, return_index=True)
    if features and len(vertices) * info.width > _MOST_FLOATS:
        raise TooLarge(f"a part of graph {info.name!r} may have at most {_MOST_FLOATS // info.width:,} nodes")
    owners, offsets = lone(len(vertices)), np.array([0, len(vertices)])
    degrees = meter.degree(owners, vertices)
    read, cost = split(offsets, degrees, info.directed)
    if meter.refused or cost + (2 + features) * len(vertices) > cap:
        raise BudgetExceeded(
            f"finding the edges among {len(vertices):,} nodes needs more than max_queries = {cap}: name fewer"
        )
    loops = np.flatnonzero(meter.adjacency(owners, vertices, vertices))
    sources, targets = (
        np.append(ends, loops).astype(np.int32)
        for ends in induced_edges(meter, offsets, vertices, degrees, read)
    )
    matrix = meter.feature(owners, vertices) if features else np.empty((len(vertices), 0), np.float32)
    ids = pa.array([nodes[first] for first in firsts.tolist()], pa.large_string())
    return MemoryGraph(info.name, GraphData(ids, sources, targets, matrix, info.directed))
