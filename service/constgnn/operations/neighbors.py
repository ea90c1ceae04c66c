"""A node's neighbours, a page at a time."""

from functools import partial
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn.operations.schemas.stores import NeighborsQuery
from constgnn_models.answers.refusals import unknown_node
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.relations import COPIES, WEIGHT, read_traits
from constgnn_storage.graph.types import relation_named, spelt


def neighbors(home: Home, query: NeighborsQuery) -> dict[str, Any]:
    """One page of the nodes whose edges point to this one. Its cost follows `limit`, and not the degree."""
    return home.store.read_whole(query.graph, partial(_page, query))


def _page(query: NeighborsQuery, graph: Graph) -> dict[str, Any]:
    info = graph.info
    if (vertex := graph.find([query.node]))[0] < 0:
        raise unknown_node(info, query.node)
    lists = info.lists_of(vertex)
    if query.relation is not None:
        lists = lists[[_relation_into(info, query.node, query.relation)]]
    starts = np.cumsum([0, *graph.degree(lists)])  # of the lists, laid end to end
    degree = int(starts[-1])
    places = np.arange(min(query.offset, degree), end := min(query.offset + query.limit, degree))
    which = np.searchsorted(starts, places, side="right") - 1
    found = graph.neighbor(lists := lists[which], places - starts[which])
    columns: dict[str, list[Any]] = {"node": graph.ids(found // info.relation_count)}
    traits = read_traits(graph, lists, found)
    if info.types:
        columns["relation"] = [
            info.relations[number].name for number in (lists % info.relation_count).tolist()
        ]
    if info.weighted:
        columns["weight"] = traits.view(np.float64)[:, WEIGHT].tolist()
    if info.counted:
        columns["copies"] = traits[:, COPIES].tolist()
    return {
        "node": query.node,
        "degree": degree,
        "neighbors": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "next_offset": end if end < degree else None,
        "graph": info.name,
        "graph_version": info.version,
    }


def _relation_into(info: GraphInfo, node: str, name: str) -> int:
    """The relation so named. If that leads away from the node, its reverse, which has the same edges."""
    relation, own = info.relations[number := relation_named(name, info.relations)], node.partition(":")[0]
    if relation.target == own:
        return number
    if relation.source == own and relation.reverse is not None:
        return relation.reverse
    raise InvalidRequest(f"no edge of the relation {spelt(relation.key)} points to a {own}")
