"""A node's neighbours, a page at a time."""

import math
from functools import partial
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn.operations.schemas.stores import NeighborsQuery
from constgnn_models.answers.refusals import unknown_node
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.events import Event, every_slot, unpacked
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.relations import COPIES, PAIR, WEIGHT, read_events, read_traits
from constgnn_storage.graph.types import relation_named, spelt

_WITHIN_A_PAIR = 1 << 31
"""A page may end among the events of one pair. Its `next_offset` then counts those too, in this unit."""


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
    skipped, offset = divmod(query.offset, _WITHIN_A_PAIR) if info.events else (0, query.offset)
    places = np.arange(min(offset, degree), end := min(offset + query.limit, degree))
    which = np.searchsorted(starts, places, side="right") - 1
    found = graph.neighbor(lists := lists[which], places - starts[which])
    columns: dict[str, list[Any]] = {"node": graph.ids(found // info.relation_count)}
    traits = read_traits(graph, lists, found)
    if info.types:
        columns["relation"] = [
            info.relations[number].name for number in (lists % info.relation_count).tolist()
        ]
    if info.events:
        copies = traits[:, COPIES] - (firsts := (places == offset) * np.minimum(skipped, traits[:, COPIES]))
        which, slots = every_slot(np.diff(np.minimum(copies.cumsum(), query.limit), prepend=0))
        slots += firsts[which]
        columns = {name: [values[at] for at in which] for name, values in columns.items()}
        columns |= _of_events(
            info, unpacked(read_events(graph, traits[which, PAIR], slots), info.events.width)
        )
        if len(which):
            more = slots[-1] + 1 < traits[which[-1], COPIES]
            end, skipped = int(places[which[-1]] + (not more)), int((slots[-1] + 1) * more)
    elif info.weighted:
        columns["weight"] = traits.view(np.float64)[:, WEIGHT].tolist()
    if info.counted and not info.events:
        columns["copies"] = traits[:, COPIES].tolist()
    return {
        "node": query.node,
        "degree": degree,
        "neighbors": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "next_offset": end + skipped * _WITHIN_A_PAIR if end < degree else None,
        "graph": info.name,
        "graph_version": info.version,
    }


def _of_events(info: GraphInfo, events: list[Event]) -> dict[str, list[Any]]:
    assert info.events
    widths = info.events.widths
    columns: dict[str, list[Any]] = {"weight": [each.weight for each in events]} if info.weighted else {}
    return columns | {
        "id": [each.id or None for each in events],
        "time": [None if math.isnan(each.time) else each.time for each in events],
        "features": [np.frombuffer(each.features, "<f4", widths[each.relation]).tolist() for each in events],
    }


def _relation_into(info: GraphInfo, node: str, name: str) -> int:
    """The relation so named. If that leads away from the node, its reverse, which has the same edges."""
    relation, own = info.relations[number := relation_named(name, info.relations)], node.partition(":")[0]
    if relation.target == own:
        return number
    if relation.source == own and relation.reverse is not None:
        return relation.reverse
    raise InvalidRequest(f"no edge of the relation {spelt(relation.key)} points to a {own}")
