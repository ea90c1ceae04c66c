"""Which nodes a source is scored against: those of a type, and not its neighbours."""

from collections.abc import Callable
from functools import partial
from itertools import chain, compress
from typing import NamedTuple, TypeVar

import numpy as np

from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.ranking import Scanned
from constgnn_models.model.steps.step import Bounded
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.errors import BudgetExceeded, Interrupted, InvalidRequest, TooLarge
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter

_AT_ONCE = 4096
_Part = TypeVar("_Part")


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


class Candidates(NamedTuple):
    vertices: Ints
    found: list[str] | Scanned
    """Their ids, or what one row of an index says of each."""
    rows_read: int = 0


def of_type(estimator: Estimator, number: int, ask: Ask, limits: Limits) -> Candidates:
    """An index's rows tell their type, so with one no id is read but those of the best."""
    graph, name = estimator.graph, estimator.graph.info.types[number].name
    if not (ask.epsilon and estimator.index and name in estimator.network.embedded):

        def ids(vertices: Ints) -> tuple[Bools, list[str]]:
            every = graph.ids(vertices)
            own = [node.startswith(f"{name}:") for node in every]
            return np.array(own), list(compress(every, own))

        vertices, named, _ = _scan(graph, number, ask, limits, ids)
        return Candidates(vertices, list(chain.from_iterable(named)))
    vertices, parts, read = _scan(graph, number, ask, limits, partial(estimator.rows_of_type, number))
    rows = np.concatenate([np.empty((0, estimator.network.widths[-1]), np.float32), *(p.rows for p in parts)])
    errors = np.hstack([np.empty((2, 0)), *(part.errors for part in parts)])
    return Candidates(vertices, Scanned.of(vertices, Bounded(rows, errors)), read)


def _scan(
    graph: Graph, number: int, ask: Ask, limits: Limits, read: Callable[[Ints], tuple[Bools, _Part]]
) -> tuple[Ints, list[_Part], int]:
    """The type's vertices, what `read` gave for each block, and how many vertices it read.

    No store lists a type. But a load numbers types one after another, and new nodes come last, so the search
    starts in those two places. It ends when it has found as many as the type has.
    """
    info, kind = graph.info, graph.info.types[number]
    first, starts = sum(each.nodes for each in info.types[:number]), np.arange(0, info.nodes, _AT_ONCE)
    from_loaded = np.maximum(first - starts - _AT_ONCE, starts - first - kind.nodes)
    found, parts, tried = np.empty(0, np.int64), [], 0
    for start in starts[np.argsort(np.minimum(from_loaded, info.nodes - starts), kind="stable")].tolist():
        if len(found) >= kind.nodes:
            break
        if tried > kind.nodes + ask.max_queries:
            raise BudgetExceeded(
                f"finding the nodes of type {kind.name!r} needs more than max_queries = {ask.max_queries}, "
                "since they are scattered among the others: list the targets"
            )
        limits.checkpoint()
        own, part = read(block := np.arange(start, min(start + _AT_ONCE, info.nodes)))
        found, tried = np.append(found, block[own]), tried + len(block)
        parts.append(part)
    if len(found) != kind.nodes and not graph.consistent():
        raise Interrupted(f"graph {info.name!r} changed while it was being read: try again")
    return found, parts, tried


def joined_to(meter: Meter, graph: Graph, node: str, vertex: int, others: Ints) -> Bools:
    """Which others share an edge with the node, either way and in any relation. Its degree costs nothing."""
    info, joined, owners = graph.info, np.zeros(len(others), bool), np.zeros(len(others), np.int64)
    own_type = node.partition(":")[0]
    ends = [(each.source == own_type, each.target == own_type) for each in info.relations] or [(True, True)]
    for relation, (sends, receives) in enumerate(ends):
        own, theirs = (
            np.array([vertex * info.relation_count + relation]),
            others * info.relation_count + relation,
        )
        if receives and len(others) and (degree := meter.degree(owners[:1], own)) <= len(others):
            joined |= np.isin(theirs, meter.draw(owners[:1], Reads.whole(own, degree))[1])
        elif receives:
            joined |= meter.adjacency(owners, theirs, own.repeat(len(others)))
        if sends and info.reverses[relation] < 0:
            joined |= meter.adjacency(owners, own.repeat(len(others)), theirs)
    return joined
