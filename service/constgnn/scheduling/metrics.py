"""Prometheus metrics. No label takes text from a request. docs/reference/operations.md lists them."""

import asyncio
import collections
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from constgnn.operations.schemas.problems import CODES
from constgnn.operations.work import Results
from constgnn_models.answers.coverage import one_row_share
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import decode
from constgnn_models.model.model import Model
from constgnn_models.network import Network
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import ORACLES, StoredGraph
from constgnn_storage.sampling.meter import INDEX
from constgnn_storage.stores.indexing import IndexUpdate
from constgnn_storage.stores.store import Store

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_QUERIES = tuple(digit * 10**power for power in range(1, 8) for digit in (1, 2, 5))
_SHARES = (0.0001, 0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
_BAND_STARTS = (10, 100, 1000, 10**4, 10**5, 10**6)
_BANDS = ("0-9", "10-99", "100-999", "1k-10k", "10k-100k", "100k-1M", "1M+")
_FLUSH_SECONDS = 0.05
_GRAPHS_SHOWN = 100
_KINDS = ("sampled", "exact", "indexed")
_log = logging.getLogger("constgnn.metrics")


class Metrics:
    def __init__(self, store: Store) -> None:
        self._registry, self._store = CollectorRegistry(), _StoreCollector(store)
        queries = self._counter("oracle_queries", "Queries behind the replies.", "oracle", ORACLES)
        self._queries = [queries.labels(oracle) for oracle in ORACLES]
        self._discarded = self._counter(
            "discarded_queries", "Queries of tries that moved to the slow lane, or that a write spoilt."
        )
        answers = self._counter("answers", "Answers given.", "kind", _KINDS)
        self._answers = [answers.labels(kind) for kind in _KINDS]
        by_band = self._histogram("answer_queries", "Queries for one embedding.", _QUERIES, "degree_band")
        self._by_band = [by_band.labels(band) for band in _BANDS]
        self._share = self._histogram("budget_share", "An answer's queries over its budget.", _SHARES)

        self._queue = self._histogram("queue_seconds", "A request's wait for the worker.", _SECONDS, "lane")
        self._store_time = self._histogram("store_seconds", "A batch's time in the oracles.", _SECONDS)
        self._compute_time = self._histogram("compute_seconds", "The rest of a batch's time.", _SECONDS)
        self._batch_size = self._histogram("batch_size", "Items in a batch.", [2**n for n in range(13)])
        self._request_seconds = self._histogram("request_seconds", "A request's whole time.", _SECONDS)
        self._requests = self._counter("requests", "Requests, but for probes and scrapes.", "status", ["200"])
        self.refusals = self._counter("refusals", "Requests refused.", "code", CODES)

        outcomes = ("held", "missed", "stale", "too_costly")
        self.audits = self._counter("audits", "Answers recomputed exactly.", "outcome", outcomes)
        self.audit_delta = self._counter("audit_delta", "Delta, summed over audits held or missed.")
        self.audit_queries = self._counter("audit_queries", "Queries that the audit made.")
        self.audit_ratio = self._histogram(
            "audit_error_ratio", "True error over its bound.", (*_SHARES[2:], 2)
        )

        self._index_rows = self._histogram("index_rows", "Rows of indexes that a write rewrote.", _QUERIES)
        self._index_pushes = self._histogram("index_pushes", "Edges that a write pushed along.", _QUERIES)
        self._index_time = self._histogram("index_seconds", "A write's time in working those out.", _SECONDS)
        self._index_edges = self._counter("index_edges", "Edges added or removed under an index.")
        store.on_index_update = self._updated
        self._requests_ended, self._row_degrees = list[tuple[int, float]](), list[int]()

    def _updated(self, updates: list[IndexUpdate], seconds: float) -> None:
        self._index_rows.observe(sum(each.row_count for each in updates))
        self._index_pushes.observe(sum(each.pushes for each in updates))
        self._index_time.observe(seconds)
        self._index_edges.inc(updates[0].edges if updates else 0)

    def batch(self, size: int, store_seconds: float, compute_seconds: float) -> None:
        self._batch_size.observe(size)
        self._store_time.observe(store_seconds)
        self._compute_time.observe(compute_seconds)

    def waited(self, lane: str, seconds: float) -> None:
        self._queue.labels(lane).observe(seconds)

    def answered(self, results: Results, rows: list[int]) -> None:
        """These rows of a batch were given to their callers. The others were first tries."""
        if results.counts is None:
            return
        totals, spent = results.counts.sum(axis=1), results.counts[rows].sum(axis=0)
        given = np.array([row for row in rows if row not in results.errors] if results.errors else rows, int)
        degrees, budgets, exact = (  # None becomes NaN
            np.array(results.columns[name] if name in results.columns else results.column(name), float)[given]
            for name in ("degree", "query_budget", "exact")
        )
        indexed, known, limited = results.counts[given, INDEX] > 0, degrees >= 0, budgets > 0
        kinds = np.bincount(np.where(indexed, 2, exact == 1), minlength=len(_KINDS))
        bands = np.searchsorted(_BAND_STARTS, degrees[known], side="right")
        for band in set(bands.tolist()):
            _observe_all(self._by_band[band], totals[given[known][bands == band]])
        _observe_all(self._share, totals[given[limited]] / budgets[limited])
        discarded = totals.sum() - spent.sum() + results.discarded
        counters = [*self._answers, self._discarded, *self._queries]
        for counter, count in zip(counters, [*kinds.tolist(), int(discarded), *spent.tolist()], strict=True):
            if count:
                counter.inc(count)

    def answered_from_row(self, degree: int) -> None:
        self._row_degrees.append(degree)

    def request(self, status: int, seconds: float) -> None:
        """On the event loop. Requests and one-row answers are counted many at a time, which is cheaper."""
        if not self._requests_ended:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        self._requests_ended.append((status, seconds))

    def flush(self) -> None:
        """On the event loop."""
        (ended, degrees), self._requests_ended, self._row_degrees = (
            (self._requests_ended, self._row_degrees),
            [],
            [],
        )
        for status, count in collections.Counter(status for status, _ in ended).items():
            self._requests.labels(status).inc(count)
        _observe_all(self._request_seconds, np.array([seconds for _, seconds in ended]))
        if degrees:
            counts, columns = np.zeros((len(degrees), len(ORACLES)), np.int64), {"degree": degrees}
            counts[:, INDEX] = 1
            self.answered(Results({"query_budget": 1}, columns, counts), list(range(len(degrees))))

    def render(self) -> bytes:
        counted = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counted = CollectorRegistry()
            MultiProcessCollector(counted)  # type: ignore[no-untyped-call]
        return generate_latest(counted) + generate_latest(self._store)

    def _counter(self, name: str, text: str, label: str = "", values: Sequence[str] = ()) -> Counter:
        """Every known series starts at zero, so that its first increase shows in a rate."""
        counter = Counter(f"constgnn_{name}", text, [label] if label else [], registry=self._registry)
        for value in values:
            counter.labels(value)
        return counter

    def _histogram(self, name: str, text: str, buckets: Sequence[float], label: str = "") -> Histogram:
        labels = [label] if label else []
        return Histogram(f"constgnn_{name}", text, labels, registry=self._registry, buckets=buckets)


def _observe_all(histogram: Histogram, values: NDArray[Any]) -> None:
    """The library takes one value at a time, which would cost far more than reading a batch's rows."""
    histogram._sum.inc(float(values.sum()))
    for bucket, count in enumerate(np.bincount(np.searchsorted(histogram._upper_bounds, values)).tolist()):
        if count:
            histogram._buckets[bucket].inc(count)


class _StoreCollector(Collector):
    """Read from the store at each scrape, so that it is the same whichever process answers."""

    def __init__(self, store: Store) -> None:
        self._store, self._networks = store, dict[Index, Network]()

    def collect(self) -> Iterator[Metric]:
        try:
            handles, up = [self._store.open(name) for name in self._store.names()[:_GRAPHS_SHOWN]], True
        except ConstgnnError as error:
            _log.warning("the store is down: %s", error)
            handles, up = [], False
        graphs = [handle.info for handle in handles]
        yield GaugeMetricFamily("constgnn_store_up", "Whether the store answers and its graphs open.", up)
        for field in ("nodes", "edges", "version", "feature_radius"):
            text = f"A stored graph's {field.replace('_', ' ')}."
            gauge = GaugeMetricFamily(f"constgnn_graph_{field}", text, labels=["graph"])
            for info in graphs:
                gauge.add_metric(
                    [info.name], info.ball.radius if field == "feature_radius" else getattr(info, field)
                )
            yield gauge
        gauge = GaugeMetricFamily("constgnn_index_bytes", "The size of a graph's indexes.", labels=["graph"])
        for info in graphs:
            gauge.add_metric([info.name], sum(map(info.index_bytes, info.indexes)))
        yield gauge
        held = {index for info in graphs for index in info.indexes}
        self._networks = {index: network for index, network in self._networks.copy().items() if index in held}
        text = "The share of nodes that one row answers, at the index's tolerance."
        gauge = GaugeMetricFamily("constgnn_index_one_row_share", text, labels=["graph", "model"])
        for handle in handles:
            for index in handle.info.indexes:
                if not index.outdated and (share := self._one_row_share(handle, index)) is not None:
                    gauge.add_metric([handle.info.name, index.owner], share)
        yield gauge
        text = "A graph's indexes that wait to be built again."
        gauge = GaugeMetricFamily("constgnn_indexes_outdated", text, labels=["graph"])
        for info in graphs:
            gauge.add_metric([info.name], sum(index.outdated for index in info.indexes))
        yield gauge

    def _one_row_share(self, graph: StoredGraph, index: Index) -> float | None:
        """From the weights that the graph holds, and on the CPU. A damaged index fails no scrape."""
        try:
            if not (network := self._networks.get(index)):
                model = decode(f"model {index.owner!r}", graph.weights(index))
                assert isinstance(model, Model)
                network = self._networks[index] = Network(model)
            return one_row_share(Estimator(graph, network, index))
        except ConstgnnError as error:
            _log.warning("an index of graph %r cannot be read: %s", graph.info.name, error)
            return None
