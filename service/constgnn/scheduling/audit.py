"""Recompute a share of the sampled and indexed embeddings exactly, and hold each to its bound."""

import logging
import random
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from constgnn.operations.engine import Indexed
from constgnn.operations.work import Reply
from constgnn.scheduling.metrics import Metrics
from constgnn.settings import Settings
from constgnn_models.answers import Answers, Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.oracles import Graph

_WAITING = 16
_CHEAP = 20_000
IDLE_SECONDS = 0.25
_log = logging.getLogger("constgnn.audit")


class _Case(NamedTuple):
    estimator: Estimator
    """It holds the handle that gave the answer, and so the same versions of the graph and the model."""
    node: str
    value: Floats
    bound: float
    delta: float


class Audit:
    """Any thread may offer answers. One thread steps through them, while the slow lane is idle."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._cases: deque[_Case] = deque(maxlen=_WAITING)
        self._rested_at, self._more = 0.0, 0
        """`_more` is how many cases may join the next one."""

    def offer(self, estimator: Estimator, ask: Ask, answers: Answers) -> None:
        for index in np.flatnonzero(np.random.random(len(answers)) < self._settings.audit_share).tolist():
            if _worth_auditing(estimator, answers, index):
                value, bound = answers.values[index].copy(), answers.bounds.item(index)
                certain = answers.row_versions is not None and answers.row_versions[index] >= 0
                delta = 0.0 if certain else ask.delta  # one row has no chance of a miss
                self._cases.append(_Case(_unpinned(estimator), answers.nodes[index], value, bound, delta))

    def offer_row(self, reply: Reply, graph: Graph, indexed: Indexed) -> None:
        if random.random() < self._settings.audit_share:
            estimator = indexed.estimator(graph.unpinned())
            self._cases.append(_Case(estimator, reply["node"], reply["embedding"], reply["error_bound"], 0.0))

    def pause(self) -> float:
        """How long until `step` may have something to do."""
        return max(0.0, self._rested_at - time.monotonic()) if self._cases else IDLE_SECONDS

    def step(self) -> None:
        """Cases of one version are worked out together, since a call costs far more than a small answer."""
        if not self._cases or time.monotonic() < self._rested_at:
            return
        first, cases = self._cases.popleft(), list[_Case]()
        while self._cases and _is_like(self._cases[0].estimator, first.estimator) and len(cases) < self._more:
            cases.append(self._cases.popleft())
        cases = [first, *(case for case in cases if _is_like(case.estimator, first.estimator))]
        try:
            outcomes = self._judge(cases)
        except Unavailable:
            outcomes = ["stale"] * len(cases)
        except Exception:
            _log.exception("an audit failed")
            return
        for outcome in outcomes:
            self._metrics.audits.labels(outcome).inc()

    def _judge(self, cases: list[_Case]) -> list[str]:
        estimator, settings = cases[0].estimator, self._settings
        exact = estimator.embed([case.node for case in cases], Ask(0, max_queries=settings.audit_max_queries))
        spent = int(exact.counts.sum())
        self._metrics.audit_queries.inc(spent)
        self._rested_at = time.monotonic() + spent / settings.audit_queries_per_second
        self._more = _WAITING if spent < _CHEAP * len(cases) else 0
        if not estimator.graph.consistent():
            return ["stale"] * len(cases)
        rounding = estimator.rounding(exact).tolist()
        return [
            "too_costly" if at in exact.errors else self._compare(case, exact.values[at], rounding[at])
            for at, case in enumerate(cases)
        ]

    def _compare(self, case: _Case, exact: Floats, rounding: float) -> str:
        error = float(np.linalg.norm(exact.astype(np.float64) - case.value))
        allowed = case.bound + rounding
        self._metrics.audit_ratio.observe(error / allowed if allowed else 0)
        self._metrics.audit_delta.inc(case.delta)
        if error <= allowed:
            return "held"
        details = {"node": case.node, "error": error, "error_bound": case.bound, "delta": case.delta}
        _log.warning("an answer missed its bound", extra={"fields": details})
        return "missed"


def _is_like(one: Estimator, other: Estimator) -> bool:
    return one.graph.info is other.graph.info and one.network is other.network


def _unpinned(estimator: Estimator) -> Estimator:
    """A case may wait long, and an exact answer needs none of the rows that writes replace meanwhile."""
    return Estimator(estimator.graph.unpinned(), estimator.network, estimator.index)


def _worth_auditing(estimator: Estimator, answers: Answers, index: int) -> bool:
    """Not what was read whole from the graph itself, nor a row of a later version than the handle's."""
    if answers.row_versions is not None and answers.row_versions[index] > estimator.graph.info.version:
        return False
    return index not in answers.errors and bool(answers.indexed[index] or not answers.exact[index])
