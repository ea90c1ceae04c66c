"""Which nodes a source is scored against: those of a type, and not its neighbours."""

from collections.abc import Callable
from functools import partial
from itertools import compress

import numpy as np

from constgnn.operations.scans import Table, row_history
from constgnn.settings import Settings
from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.errors import BudgetExceeded, Interrupted, InvalidRequest, TooLarge
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter

_AT_ONCE = 4096
_MOST_READ, _MOST_REMEMBERED = 100_000, 2_000_000
"""The default limits on candidates: those that each request reads, and those that stay in memory."""


def check_targets(count: int, settings: Settings) -> None:
    if count > (limit := settings.max_scan or _MOST_READ):
        raise TooLarge(f"{count:,} targets are more than the limit of {limit:,} (CONSTGNN_MAX_SCAN)")


def type_number(info: GraphInfo, name: str | None) -> int:
    """A graph without types has the one type 0, with no name."""
    names = [each.name for each in info.types]
    if name is None and names:
        raise InvalidRequest(f"give the candidates as targets, or as a target_type among {', '.join(names)}")
    if name is not None and name not in names:
        known = f"its types are {', '.join(names)}" if names else "it has none, so leave target_type out"
        raise InvalidRequest(f"graph {info.name!r} has no type {name[:80]!r}: {known}")
    return 0 if name is None else names.index(name)


def of_type(
    estimator: Estimator, number: int, ask: Ask, top: int | None, settings: Settings, limits: Limits
) -> Table | tuple[Ints, list[str]]:
    """Their rows, or their vertices and ids. A row tells its type, so only the best need their ids read."""
    graph, info, sampler = estimator.graph, estimator.graph.info, estimator.sampler
    prefix, nodes = (
        (f"{info.types[number].name}:", info.types[number].nodes) if info.types else ("", info.nodes)
    )
    from_rows = ask.epsilon and estimator.index and estimator.network.embeds(prefix)
    from_rows = from_rows and not (sampler and sampler.view.unit)  # such rows must first be normalised
    remembered = from_rows and row_history(estimator) and top and top <= _MOST_READ
    if nodes > (limit := settings.max_scan or (_MOST_REMEMBERED if remembered else _MOST_READ)):
        more = "" if settings.max_scan else f", or {_MOST_REMEMBERED:,} for a top set from an embedded index"
        raise TooLarge(
            f"{f'type {prefix[:-1]!r}' if prefix else 'the graph'} has {nodes:,} nodes. A scan's cost grows "
            f"with their number, and the limit is {limit:,} (CONSTGNN_MAX_SCAN){more * (not remembered)}. "
            "Keep the embeddings in a vector database, with `constgnn embed --all --changed-since`, and send "
            "its best candidates as targets"
        )
    if from_rows:
        if not (table := Table.remembered(estimator, number)):
            table = Table(estimator, number)
            _scan(graph, number, ask, limits, partial(table.read, estimator))
            table.remember(estimator)
        return table
    found: dict[int, str] = {}

    def read_ids(vertices: Ints) -> Bools:
        every = graph.ids(vertices)
        own = [node.startswith(prefix) for node in every]
        found.update(compress(zip(vertices.tolist(), every, strict=True), own))
        return np.array(own)

    _scan(graph, number, ask, limits, read_ids)
    return np.array(list(found), np.int64), list(found.values())


def _scan(graph: Graph, number: int, ask: Ask, limits: Limits, read: Callable[[Ints], Bools]) -> None:
    """`read` takes blocks of vertices, and says which are of the type.

    No store lists a type. But a load numbers types one after another, and new nodes come last, so the search
    starts in those two places. It ends when it has found as many as the type has.
    """
    info, found, tried = graph.info, 0, 0
    nodes = info.types[number].nodes if info.types else info.nodes
    first, starts = sum(each.nodes for each in info.types[:number]), np.arange(0, info.nodes, _AT_ONCE)
    from_loaded = np.maximum(first - starts - _AT_ONCE, starts - first - nodes)
    for start in starts[np.argsort(np.minimum(from_loaded, info.nodes - starts), kind="stable")].tolist():
        if found >= nodes:
            break
        if tried > nodes + ask.max_queries:
            raise BudgetExceeded(
                f"finding the nodes of type {info.types[number].name!r} needs more than max_queries = "
                f"{ask.max_queries}, since they are scattered among the others: list the targets"
            )
        limits.checkpoint()
        own = read(np.arange(start, min(start + _AT_ONCE, info.nodes)))
        found, tried = found + int(own.sum()), tried + len(own)
    if found != nodes and not graph.consistent():
        raise Interrupted(f"graph {info.name!r} changed while it was being read: try again")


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
