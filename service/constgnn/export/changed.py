"""The nodes whose rows in an earlier export are out of date. Proof: "Only what changed" in docs/export.md."""

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

from constgnn.export.selection import embedded_nodes
from constgnn.export.threads import in_order
from constgnn.operations.engine import AnyIndexed, Engine
from constgnn_models.answers import Ask, Limits
from constgnn_models.registry import ModelId
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph, GraphInfo

_BATCH = 4096


class Changed(NamedTuple):
    since: int
    version: int
    """Every change up to this version is covered, so it is the next export's `since`."""
    nodes: list[str]
    removed: list[str]
    cause: str | None = None
    """Why `nodes` is all that there are, and nothing is said of removals."""
    loose: int = 0
    """How many of `nodes` are there only because their row does not meet epsilon."""

    def record(self) -> dict[str, Any]:
        versions = {"changed_since": self.since, "graph_version": self.version}
        return versions | {"everything": self.cause is not None, "removed": self.removed}

    def summary(self) -> str:
        if self.cause:
            told = f"This is every node, since {self.cause}. Replace your copy: what is not here was removed."
        else:
            told = (
                f"Since version {self.since}, {len(self.nodes):,} nodes may have moved and "
                f"{len(self.removed):,} were removed."
            )
        if self.loose:
            told += (
                f"\n{self.loose:,} of those are given every time, as the index does not meet epsilon for "
                "them: raise --epsilon, or index with a lower --tolerance."
            )
        return f"{told}\nNext time, pass --changed-since {self.version}."


def changed_since(
    engine: Engine,
    graph: Graph,
    model: ModelId,
    types: Sequence[str],
    since: int,
    ask: Ask,
    threads: int,
    progress: Progress,
) -> Changed:
    """It reads one row a node, by id, so writes may go on meanwhile."""
    info, index = graph.info, _index_of(graph.info, model, since)
    nodes = embedded_nodes(engine.store, graph, types)
    if cause := _cause_for_everything(index, info, since, ask):
        return Changed(since, info.version, nodes, [], cause)

    def scan(batch: range, limits: Limits) -> tuple[list[str], int]:
        estimator, some = engine.estimator(info.name, "@".join(model))[0], nodes[batch.start : batch.stop]
        if not (isinstance(estimator, AnyIndexed) and estimator.index == index):
            raise Unavailable(
                f"the index of graph {info.name!r} was dropped or built again just now: try again"
            )
        rows = estimator.rows(some, ask)
        assert rows.row_versions is not None
        moved, loose = rows.row_versions > since, set(rows.too_loose(ask))
        wanted = [node for place, node in enumerate(some) if moved[place] or place in loose]
        return wanted, len(wanted) - int(moved.sum())

    batches = [range(start, start + _BATCH) for start in range(0, len(nodes), _BATCH)]
    found, loose = list[str](), 0
    with closing(in_order(scan, batches, threads)) as scans:
        for done, (wanted, unmoved) in enumerate(scans, 1):
            found += wanted
            loose += unmoved
            progress("Looking for changes", done, len(batches))
    assert index.history
    gone = set(chain.from_iterable(ids for version, ids in index.history.removed if version > since))
    ours = (node for node in gone.difference(nodes) if not types or node.partition(":")[0] in types)
    return Changed(since, info.version, found, sorted(ours), loose=loose)


def _index_of(info: GraphInfo, model: ModelId, since: int) -> Index:
    if not 0 <= since <= info.version:
        raise InvalidRequest(
            f"--changed-since is {since}, and graph {info.name!r} is at version {info.version}: give the "
            "version that your last export named, or 0 for everything"
        )
    if not (index := info.index_of(*model)):
        raise InvalidRequest(
            f"--changed-since reads an index, and model {'@'.join(model)} has none on graph {info.name!r}: "
            "run `constgnn index`"
        )
    return index


def _cause_for_everything(index: Index, info: GraphInfo, since: int, ask: Ask) -> str | None:
    if not index.history:
        return "the index is of a format that keeps no history, until `constgnn index` builds it again"
    if since < (start := index.history.start or info.version):
        return (
            f"the index knows the changes only from version {start} on: it was built or copied after "
            f"version {since}, or has forgotten some removals"
        )
    return None if ask.epsilon else "epsilon 0 never reads the index"
