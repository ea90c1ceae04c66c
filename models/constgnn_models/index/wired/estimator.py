"""Embeddings through a wired index: one row where its bound fits, and otherwise one hop further each time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.index.rows import missing_rows
from constgnn_models.inference.precision import unsure
from constgnn_models.inference.wired import Floor, WiredEstimator, WiredNetwork
from constgnn_models.refusals import unknown_node
from constgnn_models.steps.step import BOUND, ROUNDED, Bounded
from constgnn_models.wiring.levels import Level
from constgnn_storage.arrays import Bools, Bytes, Floats, Ints
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter, look_up

_DEFAULT, _FREE = Ask(), Limits()


class WiredIndexEstimator(WiredEstimator):
    """Epsilon 0 reads the graph and never the index, so exact answers can judge it."""

    def __init__(self, graph: Graph, network: WiredNetwork, index: Index) -> None:
        super().__init__(graph, network, precise=index.precise)
        self.index, self._last = index, self.levels[-1]

    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        if not ask.epsilon:
            return super().embed(nodes, ask, seeds, limits)
        out = self.rows(nodes, ask, seeds)
        if not (further := _short(out, ask)):
            return out
        floors = [
            Floor(self.levels[level.number :], {"index": 2}, partial(self._current_rows, level))
            for level in self.levels[-2:0:-1]
        ]
        return self._settle(out, further, [*floors, self._features], ask, limits)

    def from_rows(
        self, nodes: Sequence[str], ask: Ask, seeds: int | Sequence[int] | None = None
    ) -> Answers | None:
        out = self.rows(nodes, ask, seeds) if ask.epsilon else None
        return None if out is None or _short(out, ask) else out

    def row(self, node: str, epsilon: float) -> tuple[Floats, int, float] | None:
        """The commonest answer, with the least work: a value, a degree and a bound, if a row gives them."""
        rows = self.graph.lookup(self.index.columns[-1], (node,))
        (values, errors), degree = self._last.embeddings(rows), self._last.fields(rows)["degree"].item()
        bound = errors.item(BOUND, 0)
        fits = epsilon and bound + errors.item(ROUNDED, 0) <= epsilon
        return (values[0].astype(np.float32, copy=False), degree, bound) if degree >= 0 and fits else None

    def rows(self, nodes: Sequence[str], ask: Ask, seeds: int | Sequence[int] | None = None) -> Answers:
        """Each node's answer from its last row, whether or not the bound meets the ask."""
        rows, counts = look_up(self.graph, self.index.columns[-1], nodes)
        (values, errors), records = self._last.embeddings(rows), self._last.fields(rows)
        out = replace(
            self._blank(nodes, seeds),
            values=values.copy() if ask.has_head else values.astype(np.float32),
            bounds=errors[BOUND].copy(),
            exact=errors[BOUND] == 0,
            degrees=np.maximum(records["degree"], 0),
            counts=counts,
            rounding=errors[ROUNDED].copy(),
            row_versions=records["version"].copy(),
        )
        if blank := np.flatnonzero(records["degree"] < 0).tolist():
            if (self.graph.find([nodes[place] for place in blank]) >= 0).any():
                raise missing_rows(self.graph.info.name)
            for place in blank:
                out.fail(place, unknown_node(self.graph.info, nodes[place]))
        return out

    def rows_of_type(self, number: int, vertices: Ints) -> tuple[Bools, Bounded]:
        """Which of the vertices are of a type that has an embedding, and those, from one row each."""
        records = self._last.fields(rows := self.graph.index(self.index.columns[-1], vertices))
        if (records["degree"] < 0).any():
            raise missing_rows(self.graph.info.name)
        ((values, errors),) = self._last.rows[self.graph.info.types[number].name].read(rows).values()
        own = records["type"] == number
        return own, Bounded(values[own].astype(np.float32, copy=False), errors[:, own])

    def _current_rows(self, level: Level, meter: Meter, vertices: Ints, messages_only: bool) -> Bytes:
        """The stored rows, with each message as the node would publish it now."""
        rows, own = (
            meter.paid("index", self.index.columns[at], vertices) for at in (level.number, level.number - 1)
        )
        if any((each.view(np.int64)[:, 0] < 0).any() for each in (rows, own)):
            raise missing_rows(self.graph.info.name)
        level.settle(rows, own, 0, messages_only=True)
        return np.asarray(rows)


def _short(rows: Answers, ask: Ask) -> list[int]:
    """The places of those whose bound, or whose bound and rounding, do not meet the ask."""
    assert rows.rounding is not None
    return sorted({*rows.too_loose(ask), *np.flatnonzero(unsure(rows, rows.rounding, ask)).tolist()})
