"""A named collection of graphs."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from constgnn_storage.errors import Interrupted, InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.data import GraphData, Progress, no_progress
from constgnn_storage.graph.description import describe
from constgnn_storage.graph.features import checked_features
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.lists import build_edges
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.seeds import new_secret
from constgnn_storage.graph.snapshot import Snapshot, take_snapshot
from constgnn_storage.names import MAX_WIDTH, check_name
from constgnn_storage.stores.group_commit import commit_front, receipts_of
from constgnn_storage.stores.indexing import (
    Builder,
    Built,
    Indexer,
    IndexUpdate,
    Keep,
    Order,
    Whole,
    in_scratch,
    with_indexes,
)
from constgnn_storage.stores.line import Accepted, join
from constgnn_storage.writes import Changes, Effects
from constgnn_storage.writes.changes import check_id
from constgnn_storage.writes.group import is_repeat

MEAN_THRESHOLD = 32

Planner = Callable[[StoredGraph], Effects | None]
"""Reads a graph, and says what to change in it."""
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class LoadReport:
    """The published graph, and the counts of `EdgeLists` that a user should hear of."""

    info: GraphInfo
    duplicates: int
    self_loops: int
    one_way: int


class _Gone(Exception):
    """Ends the build of an index that is no longer wanted."""


class Store(ABC):
    """A store implements the abstract methods, safe to call from any thread. The rest is built on them.

    They raise `Unavailable`, promptly, for whatever cannot be reached or written.
    """

    indexer: Indexer | None = None
    """Without one, a graph that has an index takes no changes."""
    hold_indexes: Callable[[str], AbstractContextManager[object]] = nullcontext
    """While it is held for a graph, nobody else builds or drops that graph's indexes."""
    on_index_update: Callable[[list[IndexUpdate], float], None] | None = None
    """Hears what each batch asked of a graph's indexes, and the seconds taken to work it out."""

    @abstractmethod
    def names(self) -> list[str]:
        """The graphs held, sorted."""

    @abstractmethod
    def open(self, name: str) -> StoredGraph:
        """A handle on the newest version. Cheap enough to call for every request.

        Its `info.ball` is the same object for as long as the ball does not change.
        """

    @abstractmethod
    def install(self, snapshot: Snapshot, *, replace: bool, progress: Progress = no_progress) -> GraphInfo:
        """Store a graph under `snapshot.info.name`, whole or not at all, with no receipts but its own.

        All of `snapshot.info` is kept, except that the version is raised above any that the name has had.
        """

    @abstractmethod
    def commit(self, name: str, plan: Planner, receipts: Sequence[Receipt] = ()) -> GraphInfo:
        """As the graph's only writer, call `plan` on its newest version and apply the effects, durably.

        `plan` may be slow, it may raise, and it may return None, which changes nothing. Unless it raises, the
        `receipts` are kept in the same step, with the version that results. `plan` may still add to them.
        Returns the graph's new state.
        """

    @abstractmethod
    def receipts(self, name: str, batch_ids: Sequence[str] | None = None) -> list[Receipt]:
        """The last `REMEMBERED_BATCHES`, oldest first. Or those of them with these ids, in any order."""

    @abstractmethod
    def _add_index(self, name: str, build: Builder, progress: Progress) -> GraphInfo:
        """Store what `build` makes of one version. It appears whole, in a later one that it is true of."""

    @abstractmethod
    def drop(self, name: str) -> None:
        """Delete a graph, all but its last version number."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and threads."""

    def audit(self, name: str, progress: Progress = no_progress) -> list[str]:
        """Damage that no oracle can show and `check` cannot repair: a sentence each, saying what to do."""
        return []

    def open_at_once(self, name: str) -> StoredGraph | None:
        """As `open`, but None unless neither opening nor a `lookup` would have to wait for anything."""
        return None

    def open_for(self, name: str, column: str, ids: Sequence[str]) -> StoredGraph:
        """As `open`, for a caller that will probably `lookup` these next. They may share a round trip."""
        return self.open(name)

    def has_other_writers(self, name: str) -> bool:
        """Whether programs other than constgnn can change what the oracles return."""
        return False

    def make_room(self, name: str) -> None:  # noqa: B027 (most stores need none)
        """Called before each commit of users' changes, with no lock held. It may wait, or refuse them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def publish(
        self,
        name: str,
        data: GraphData,
        *,
        mean_threshold: int | None = MEAN_THRESHOLD,
        replace: bool = False,
        seed: int | None = None,
        scratch: Path | None = None,
        progress: Progress = no_progress,
    ) -> LoadReport:
        """Store a graph whole or not at all.

        A replacement keeps the seed, raises the version, and has the old graph's indexes built for it.
        """
        check_name(name, "graph")
        with self.hold_indexes(name) if replace else nullcontext():
            orders = []
            if replace:
                with suppress(UnknownGraph, Unavailable):  # a damaged graph can be replaced too
                    old = self.open(name)
                    seed = old.info.next_seed if seed is None else seed
                    held = ((index, old.weights(index)) for index in old.info.indexes)
                    orders = [Order.like(index, weights, len(data.ids)) for index, weights in held if weights]
            if seed is None:
                seed = new_secret()
            features = checked_features(data, scratch, progress)
            progress("Sorting edges", 0, 1)
            edges = build_edges(data)
            progress("Sorting edges", 1, 1)
            info = describe(name, seed, data, edges, features, mean_threshold)
            snapshot = Snapshot(
                info, data.ids, edges.incoming, features, records=edges.records, entries=edges.entries
            )
            built = [
                self.need_indexer(name).build(
                    Whole.of(snapshot, scratch), each, in_scratch(scratch), progress
                )
                for each in orders
            ]
            info = self.install(with_indexes(snapshot, built), replace=replace, progress=progress)
        return LoadReport(info, edges.duplicates, edges.self_loops, edges.one_way)

    def create(
        self,
        name: str,
        width: int,
        *,
        directed: bool = False,
        mean_threshold: int | None = MEAN_THRESHOLD,
        seed: int | None = None,
    ) -> GraphInfo:
        """An empty graph whose nodes will have `width` features. It has no radius limit."""
        if not 0 <= width <= MAX_WIDTH:
            raise InvalidRequest(f"a node has 0 to {MAX_WIDTH:,} features, not {width}")
        none, features = np.empty(0, np.int32), np.empty((0, width), np.float32)
        data = GraphData(pa.array([], pa.large_string()), none, none, features, directed)
        return self.publish(name, data, mean_threshold=mean_threshold, seed=seed).info

    def apply(self, name: str, changes: Changes) -> GraphInfo:
        """As `accept`, for a caller that only wants the graph's state afterwards."""
        return self.accept(name, changes).info

    def accept(self, name: str, changes: Changes) -> Accepted:
        """Apply a batch whole or not at all. One that changes nothing leaves the version as it is.

        Batches that wait for the writer share one commit, and so one version. Each still fails alone.
        """
        return self.submit(name, changes, wait=True).result()

    def submit(self, name: str, changes: Changes, *, wait: bool = False) -> Future[Accepted]:
        """As `accept`. Unless it may `wait`, it leaves all the work to another thread."""
        if changes.batch_id is not None:
            check_id(changes.batch_id, "batch id")
        return join((self, name), partial(commit_front, self, name), changes, wait=wait)

    def is_repeat(self, info: GraphInfo, changes: Changes) -> bool:
        """Whether this version of the graph holds the batch already. Another under its id is refused."""
        if changes.batch_id is not None:
            check_id(changes.batch_id, "batch id")
        return is_repeat(info, changes, receipts_of(self, info.name, [changes]))

    def add_index(
        self, name: str, order: Order, scratch: Path | None = None, progress: Progress = no_progress
    ) -> GraphInfo:
        """The new index is the last of the result's. It replaces any of the same version of its model."""
        spilling = in_scratch(scratch)

        def build(graph: StoredGraph, keep: Keep = spilling) -> Built:
            return self.need_indexer(name).build(Whole.read(graph, scratch, progress), order, keep, progress)

        return self._add_index(name, build, progress)

    def rebuild_index(
        self, name: str, index: Index, scratch: Path | None = None, progress: Progress = no_progress
    ) -> GraphInfo:
        """With its model and tolerance, unless it has been replaced or dropped before this builder's turn.

        `progress` hears nothing before that turn.
        """
        spilling = in_scratch(scratch)

        def build(graph: StoredGraph, keep: Keep = spilling) -> Built:
            if index not in graph.info.indexes:
                raise _Gone
            order = Order(index.model, graph.weights(index), index.tolerance)
            indexer = self.need_indexer(name)
            indexer.check_weights(index, order.weights)
            built = indexer.build(Whole.read(graph, scratch, progress), order, keep, progress)
            kept = dataclasses.replace(built.index, automatic=index.automatic)
            return dataclasses.replace(built, index=kept)

        with suppress(_Gone):
            return self._add_index(name, build, progress)
        return self.open(name).info

    def drop_indexes(self, name: str, unwanted: Callable[[Index], bool]) -> list[Index]:
        """Returns those that were dropped."""
        dropped: list[Index] = []

        def plan(graph: StoredGraph) -> Effects | None:
            dropped[:] = filter(unwanted, graph.info.indexes)
            return Effects.after(graph.info.without(dropped)) if dropped else None

        self.commit(name, plan)
        return dropped

    def need_indexer(self, name: str) -> Indexer:
        if self.indexer is None:
            raise InvalidRequest(
                f"this store was opened without the means to keep an index of graph {name!r}"
            )
        return self.indexer

    def set_radius_limit(self, name: str, limit: float | None) -> GraphInfo:
        """With types, it becomes the limit of each."""

        def plan(graph: StoredGraph) -> Effects | None:
            radius = graph.info.ball.radius
            if limit is not None and not radius <= limit < math.inf:
                raise InvalidRequest(
                    f"the radius limit of graph {name!r} must be finite and at least its radius, {radius}"
                )
            types = tuple(each._replace(radius_limit=limit) for each in graph.info.types)
            info = dataclasses.replace(graph.info, radius_limit=limit, types=types)
            return None if info == graph.info else Effects.after(info)

        return self.commit(name, plan)

    def read_whole(self, name: str, read: Callable[[StoredGraph], _Result]) -> _Result:
        """Make a long read of one version. If writes get in its way, it is made again while they wait."""
        with suppress(Interrupted):
            graph = self.open(name)
            result = read(graph)
            if graph.consistent():
                return result
        results: list[_Result] = []
        self.commit(name, lambda graph: results.append(read(graph)))
        return results[-1]

    def copy(
        self,
        name: str,
        target: "Store",
        *,
        new_name: str | None = None,
        replace: bool = False,
        scratch: Path | None = None,
        progress: Progress = no_progress,
    ) -> GraphInfo:
        """The copy keeps the batch ids, and the seed, the ball and every number, so it draws the same."""
        new_name = check_name(name if new_name is None else new_name, "graph")
        if not replace and new_name in target.names():
            raise graph_exists(new_name)

        def read(graph: StoredGraph) -> Snapshot:
            held = [each for each in self.receipts(name) if each.version <= graph.info.version]
            return dataclasses.replace(take_snapshot(graph, scratch, progress), receipts=held)

        snapshot = self.read_whole(name, read).sound()
        info = dataclasses.replace(snapshot.info, name=new_name)
        return target.install(dataclasses.replace(snapshot, info=info), replace=replace, progress=progress)


def graph_exists(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"graph {name!r} exists: choose another name or drop it first; load and copy take --replace"
    )


def unknown_graph(name: str, names: list[str]) -> UnknownGraph:
    return UnknownGraph(f"no graph is named {name!r}; there are: {', '.join(names) or 'none'}")
