"""An export to Parquet or .npy: one version of a graph and a model, resumed where it stopped."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from constgnn.export.formats import WRITERS, to_table
from constgnn.export.parts import FORMAT, Parts, kept_parts
from constgnn.export.selection import Selection
from constgnn.export.threads import in_order
from constgnn.operations.engine import Engine, estimator_on
from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.durable import sync_folder
from constgnn_storage.errors import Interrupted, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.relations import list_degrees

PART_ROWS = 4096
_FINGERPRINTED = 256


class FileExport:
    def __init__(
        self,
        engine: Engine,
        estimator: Estimator,
        model: ModelId,
        selection: Selection,
        ask: Ask,
        seed: int | None,
        further: Mapping[str, Any],
    ) -> None:
        """`further` goes into the export's record."""
        self._further = further
        self._engine, self._first, self._selection, self._ask = engine, estimator, selection, ask
        self._info, self._model = estimator.graph.info, model
        self._seed = self._info.default_seed if seed is None else seed
        self._batches = selection.batches(PART_ROWS)

    def write(
        self, output: Path, threads: int, restart: bool, progress: Progress, failed: Callable[[str], None]
    ) -> int:
        """`failed` hears of every row with an error, an earlier run's too. Returns the rows resumed."""
        job, total = self._job(), len(self._selection.rows)
        with kept_parts(output, job, restart) as parts:

            def work(batch: range, limits: Limits) -> int:
                parts.save(batch, self._embed(batch, limits))
                return len(batch)

            missing = [batch for batch in self._batches if not parts.has(batch)]
            done = resumed = total - sum(map(len, missing))
            progress("Embedding", done, total)
            with closing(in_order(work, missing, threads)) as counts:
                for count in counts:
                    progress("Embedding", done := done + count, total)
            for table in self._tables(parts, "Checking", progress):
                for error in table["error"].drop_null().to_pylist():
                    failed(error.partition(": ")[2])
            writer = WRITERS[output.suffix.lower()]
            files = writer(parts.folder / output.name, lambda: self._tables(parts, "Writing", progress), job)
            if len(files) > 1:  # an older matrix must never stand beside newer ids
                output.unlink(missing_ok=True)
            for file in files:
                file.replace(output.with_name(file.name))
            sync_folder(output.parent)
        return resumed

    def _job(self) -> dict[str, Any]:
        """All that the rows depend on."""
        selection, named, ask = self._selection, self._selection.named, self._ask
        return {
            "format": FORMAT,
            "graph": self._info.name,
            "graph_version": self._info.version,
            "graph_fingerprint": _fingerprint(self._first.graph),
            "model": self._model.name,
            "model_version": self._model.version,
            "width": self._first.network.widths[-1],
            "epsilon": ask.epsilon,
            "delta": ask.delta,
            "max_queries": ask.max_queries,
            "best_effort": ask.best_effort,
            "seed": self._seed,
            "nodes": "all" if named is None else _digest(json.dumps(named).encode()),
            "shard": "{}/{}".format(*selection.shard),
            "rows": len(selection.rows),
            "rows_in_all_shards": selection.total,
            **self._further,
        }

    def _embed(self, batch: range, limits: Limits) -> pa.Table:
        """A remote store's handle keeps what it has read, so each batch takes its own. After a write only the
        first handle can still give the export's version, as an embedded graph's always does.
        """
        info, graph = self._info, self._engine.store.open(self._info.name)
        estimator = self._first
        if graph.info.default_seed == info.default_seed:  # a failover may give the number to another state
            estimator = estimator_on(graph, estimator.network, self._model)
        with suppress(Interrupted):
            nodes = replace(self._selection, graph=estimator.graph).ids(batch)
            answers = estimator.embed(nodes, self._ask, self._seed, limits)
            written = 0 if answers.row_versions is None else answers.row_versions.max(initial=0)
            if estimator.graph.consistent() and written <= info.version:
                return to_table(answers, info.version)
        raise Unavailable(
            f"graph {info.name!r} changed during the export, and a file holds one version: pause the writes, "
            "or export from an embedded copy made with `constgnn copy`, and pass --restart"
        )

    def _tables(self, parts: Parts, stage: str, progress: Progress) -> Iterator[pa.Table]:
        for done, batch in enumerate(self._batches, 1):
            yield parts.read(batch)
            progress(stage, done, len(self._batches))


def _fingerprint(graph: Graph) -> str:
    """Another home or store may hold another graph under the same name and version."""
    info = graph.info
    whole = (info.default_seed, info.directed, info.nodes, info.edges, info.mean_threshold, info.ball.radius)
    some = np.arange(0, info.nodes, info.nodes // _FINGERPRINTED + 1)
    arrays = (graph.id_hashes(some), list_degrees(graph, some), graph.feature(some)) if len(some) else ()
    return _digest(b"".join([json.dumps(whole).encode(), *(array.tobytes() for array in arrays)]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
