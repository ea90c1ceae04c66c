"""The nodes whose rows in an earlier export are out of date. Proof: "Only what changed" in
docs/reference/export.md.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from constgnn.export.ledger import Ledger, Scan
from constgnn.export.selection import Selection, Shard, embedded_nodes
from constgnn.export.threads import in_order
from constgnn.operations.engine import Engine
from constgnn.operations.rebuilding import awaited
from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.arrays import Bools, Ints, Words
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.embedded.log import Log

_BATCH = 4096


class Changed(NamedTuple):
    since: int
    estimator: Estimator
    """Every change up to its graph's version is covered, so that is the next export's `since`."""
    nodes: list[str]
    """All that there are, changed or not."""
    wanted: Bools
    removed: Sequence[str] = ()
    cause: str | None = None
    """Why all nodes are wanted, and nothing is said of removals."""
    loose: int = 0
    """How many are wanted only because their row does not meet epsilon."""

    @property
    def version(self) -> int:
        return self.estimator.graph.info.version

    def selection(self, shard: Shard) -> Selection:
        """Shards divide all the nodes, since two machines' ledgers may differ on which have changed."""
        places, own = np.flatnonzero(self.wanted), shard.stretch(len(self.nodes))
        rows = range(*places.searchsorted([own.start, own.stop]).tolist())
        return Selection(self.estimator.graph, [self.nodes[place] for place in places], shard, True, rows)

    def record(self) -> dict[str, Any]:
        versions = {"changed_since": self.since, "graph_version": self.version}
        return versions | {"everything": self.cause is not None, "removed": list(self.removed)}

    def summary(self) -> str:
        if self.cause:
            told = f"This is every node, since {self.cause}. Replace your copy: what is not here was removed."
        else:
            told = (
                f"Since version {self.since}, {self.wanted.sum():,} nodes may have moved and "
                f"{len(self.removed):,} were removed."
            )
        if self.loose:
            told += (
                f"\n{self.loose:,} of those are given every time, as the index does not meet epsilon for "
                "them: raise --epsilon, or index with a lower --tolerance."
            )
        return f"{told}\nNext time, pass --changed-since {self.version}."


class Tracker:
    """Compares an index with a ledger: the consumer's `own`, which holds ids, or else the home's."""

    def __init__(
        self,
        engine: Engine,
        graph: str,
        model: ModelId,
        types: Sequence[str],
        ask: Ask,
        own: Path | None,
        threads: int,
        progress: Progress,
    ) -> None:
        self._engine, self._graph, self._model, self._types, self._ask = engine, graph, model, types, ask
        self._own, self._threads, self._progress = own is not None, threads, progress
        title = hashlib.sha256(json.dumps([model.name, *types]).encode()).hexdigest()[:16]
        self._path = own or engine.ledgers / f"{graph}-{title}.parquet"

    @contextmanager
    def since(self, since: int) -> Iterator[Changed]:
        """The block exports them. It may read later versions, so the ledger then notes those too."""
        with self._ledger() as ledger:
            changed = self._compare(ledger, since)
        if changed is None:
            raise InvalidRequest(
                f"--changed-since is {since}, and graph {self._graph!r} is at version "
                f"{self._estimator().graph.info.version}: give the version that your last export named, or 0 "
                "for everything"
            )
        yield changed
        newest = self._engine.store.open(self._graph).info
        if (
            self._ask.epsilon
            and newest.version != changed.version
            and changed.estimator.index in newest.indexes
        ):
            with self._ledger() as ledger:
                ledger.note(self._scan(ledger, self._estimator())[0], self._own)

    def _compare(self, ledger: Ledger, since: int) -> Changed | None:
        """None if no export has named `since`, and the graph has not reached it."""
        estimator, then = self._estimator(), ledger.presented(since)
        version = estimator.graph.info.version
        if not (then or 0 <= since <= version):
            return None
        if not self._ask.epsilon:
            nodes = embedded_nodes(self._engine.store, estimator.graph, self._types)
            return Changed(
                since, estimator, nodes, np.ones(len(nodes), bool), (), "epsilon 0 never reads the index"
            )
        scan, loose = self._scan(ledger, estimator)
        runs = ledger.note(scan, self._own)
        ledger.name(version)
        if self._own:  # its one consumer has heard of these
            ledger.forget(then)
        removals = ledger.removals(self._logged_removals() if ledger.has_removals() else [])
        if then < ledger.start:
            cause = ledger.cause if then else f"{self._path} does not know what version {since} held"
            if since == version:  # a consumer that has this export sends the same number as one that has not
                cause += " (exports stay whole until the graph has a new version)"
            return Changed(since, estimator, scan.nodes, np.ones(len(runs), bool), (), cause)
        # An earlier scan may have seen a row that was newer than the version which its export gave.
        moved = (runs > then) | (scan.row_versions > since)
        removed = sorted(node for node, run in removals.items() if run > then)
        return Changed(
            since, estimator, scan.nodes, moved | loose, removed, None, int((loose & ~moved).sum())
        )

    def _scan(self, ledger: Ledger, first: Estimator) -> tuple[Scan, Bools]:
        """With the rows that do not meet epsilon. It reads by id, so writes may go on meanwhile."""
        nodes, index = embedded_nodes(self._engine.store, first.graph, self._types), first.index
        assert index

        def read(batch: range, limits: Limits) -> tuple[Words, Ints, list[int]]:
            if (estimator := self._estimator()).index != index:
                raise Unavailable(f"the index of graph {self._graph!r} was built again just now: try again")
            # In this order, no row is taken for older than it is.
            stored = estimator.graph.lookup(index.columns[-1], some := nodes[batch.start : batch.stop])
            rows = estimator.rows(some, self._ask)
            assert rows.row_versions is not None
            return (
                ledger.hashes(row.tobytes() for row in stored),
                rows.row_versions,
                rows.too_loose(self._ask),
            )

        batches = Selection(first.graph, nodes, Shard(1, 1), True).batches(_BATCH)
        digests, versions, loose = (np.zeros(len(nodes), kind) for kind in (np.uint64, np.int64, bool))
        with closing(in_order(read, batches, self._threads)) as results:
            for done, (batch, result) in enumerate(zip(batches, results, strict=True), 1):
                digests[batch], versions[batch], places = result
                loose[batch.start :][places] = True
                self._progress("Looking for changes", done, len(batches))
        return Scan(index.build, first.graph.info.version, nodes, digests, versions), loose

    def _estimator(self) -> Estimator:
        pinned = "@".join(self._model)
        if not (estimator := self._engine.estimator(self._graph, pinned)[0]).index:
            if outdated := estimator.graph.info.index_of(*self._model, outdated=True):
                raise awaited(self._graph, outdated, "--changed-since reads an index")
            raise InvalidRequest(
                f"--changed-since reads an index, and model {pinned} has none on graph {self._graph!r}: "
                "run `constgnn index`"
            )
        return estimator

    def _logged_removals(self) -> list[str]:
        """The embedded store's log holds these ids until it is compacted. No other store keeps any."""
        if self._own or not isinstance(self._engine.store, EmbeddedStore):
            return []
        with closing(Log(self._engine.folder / "graphs" / self._graph)) as log:
            return [node for effects in log.after(0) for node in effects.removed_ids]

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        """Exports take turns at it, so that each run sees the graph no earlier than the last one did."""
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(f"{self._path}.lock"))
            except OSError as error:
                if self._own:
                    raise Unavailable(f"cannot write {self._path}: {error.strerror}") from error
                yield Ledger()  # a home may be read-only, and then every export is whole
                return
            yield (ledger := Ledger.read(self._path))
            ledger.write(self._path)
