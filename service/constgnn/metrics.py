"""Prometheus metrics. No label takes a caller's text."""

import os
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from constgnn_storage.graph import ORACLES


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        queries = Counter(
            "constgnn_oracle_queries", "Queries made of the graph.", ["oracle"], registry=self._registry
        )
        self._queries = [queries.labels(oracle) for oracle in ORACLES]

    def count_queries(self, counts: Sequence[int]) -> None:
        for counter, count in zip(self._queries, counts, strict=True):
            if count:
                counter.inc(count)

    def render(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return generate_latest(every_worker)
