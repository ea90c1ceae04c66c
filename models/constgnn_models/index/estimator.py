"""Embeddings through an index: one row where its bound fits, and otherwise the sampler on residuals."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.index import indexed_plan, residual_radii, row_error, smallest_indexed_epsilon
from constgnn_models.bounds.plan import Plan
from constgnn_models.bounds.radii import row_is_sure
from constgnn_models.index.residuals import ResidualNetwork
from constgnn_models.index.rows import Layout, missing_rows
from constgnn_models.inference import groups
from constgnn_models.inference.estimator import Estimator
from constgnn_models.inference.ladder import Ladder
from constgnn_models.inference.network import Network
from constgnn_models.inference.sampled import SampledNetwork
from constgnn_models.refusals import checked_seeds
from constgnn_storage.arrays import Floats, Ints, Words
from constgnn_storage.errors import UnknownNode
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter, look_up

_DEFAULT, _FREE = Ask(), Limits()
_layout = lru_cache(maxsize=64)(Layout)


class IndexedEstimator(Estimator):
    """Epsilon 0 reads the graph and never the index, so exact answers can judge it."""

    def __init__(self, graph: Graph, network: Network, index: Index) -> None:
        super().__init__(graph, network)
        self.index, self._layout = index, _layout(network.model)
        self._last = self._layout.layers[index.layers]
        self.row_error = row_error(index.layers, index.tolerance)

    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        if not (self._row_may_do(ask) or (ask.best_effort and ask.epsilon)):
            return super().embed(nodes, ask, seeds, limits)
        out = self.rows(nodes, ask, seeds)
        if further := out.too_loose(ask):
            named = [nodes[place] for place in further]
            request = groups.Request(named, self.graph.find(named), out.seeds[further], ask, limits, 1)
            _merge(out, further, self._answer(request), ask)
        return self._sharpened(out, ask, limits)

    def from_rows(
        self, nodes: Sequence[str], ask: Ask, seeds: int | Sequence[int] | None = None
    ) -> Answers | None:
        if not self._row_may_do(ask):
            return None
        out = self.rows(nodes, ask, seeds)
        return None if (self.network.before_unit and out.too_loose(ask)) or self._spoilt(out, ask) else out

    def row(self, node: str, epsilon: float) -> tuple[Floats, int, float] | None:
        """The commonest answer, with the least work: a value, a degree and a bound, if a row gives them."""
        if not self.one_row(epsilon):
            return None
        values, degrees, _, blank = self._last.read(self.graph.lookup(self.index.columns[-1], (node,)))
        return None if blank else (values[0], degrees.item(), self.row_error)

    def one_row(self, epsilon: float) -> bool:
        """After a normalisation it is never sure, since the bound depends on the vector's length."""
        return row_is_sure(self.radii, self.row_error, epsilon) and not self.network.before_unit

    def plan(self, epsilon: float, delta: float) -> Plan:
        if not (plain := super().plan(epsilon, delta)).epsilon:
            return plain
        return indexed_plan(self.radii, self.graph.info.mean_threshold, self.row_error, plain.epsilon, delta)

    def smallest_epsilon(self, ask: Ask) -> float | None:
        if self.network.obstacle or not self.row_error:
            return super().smallest_epsilon(ask)
        terms = self.radii, self.graph.info.mean_threshold, self.row_error
        return smallest_indexed_epsilon(*terms, ask.delta, ask.max_queries, ask.gain)

    def sampled_network(
        self, meter: Meter, plan: Plan, seeds: Words, roots: Ints, degrees: Ints
    ) -> SampledNetwork:
        if not plan.on_residuals:
            return super().sampled_network(meter, plan, seeds, roots, degrees)
        radii = residual_radii(self.radii, self.row_error)
        return ResidualNetwork(
            self._layout, self.index, self.network, radii, meter, plan, seeds, roots, degrees
        )

    def for_network(self, network: Network) -> "IndexedEstimator":
        return IndexedEstimator(self.graph, network, self.index)

    def _row_may_do(self, ask: Ask) -> bool:
        return bool(ask.epsilon) and (self.network.before_unit is not None or ask.distance >= self.row_error)

    def rows(self, nodes: Sequence[str], ask: Ask, seeds: int | Sequence[int] | None = None) -> Answers:
        """Each node's answer from its last row, whether or not the bound meets the ask."""
        graph, count, before = self.graph, len(nodes), self.network.before_unit
        keys = checked_seeds(graph.info.default_seed if seeds is None else seeds, count)
        rows, counts = look_up(graph, self.index.columns[-1], nodes)
        values, degrees, versions, blank = self._last.read(rows)
        bounds, exact, rounding = np.empty(count), np.empty(count, bool), None
        bounds.fill(self.row_error)
        exact.fill(not self.row_error)
        if before:
            ladder = Ladder.between(self.for_network(before), self, ask)
            values[degrees < 0] = 0
            rounding = ladder.rounding(values)
            values, bounds = ladder.certify(values, bounds, exact)
        budgets: list[int | None] = [None if before else 1] * count
        out = Answers(nodes, values, bounds, exact, degrees, counts, budgets, keys, {}, rounding, versions)
        if blank:
            self._fail_unknown(out, np.flatnonzero(degrees < 0).tolist())
        return out

    def _fail_unknown(self, out: Answers, places: list[int]) -> None:
        name, nodes = self.graph.info.name, [out.nodes[place] for place in places]
        if (self.graph.find(nodes) >= 0).any():
            raise missing_rows(name)
        for place, node in zip(places, nodes, strict=True):
            out.fail(place, UnknownNode.of(name, node))
            out.degrees[place] = 0


def _merge(out: Answers, places: list[int], sampled: Answers, ask: Ask) -> None:
    """The sampled answers take the rows' places. With best effort a row stays if its bound is smaller."""
    assert out.row_versions is not None
    for source, place in enumerate(places):
        error = sampled.errors.get(source)
        out.counts[place], budget = sampled.counts[source], sampled.budgets[source]
        out.budgets[place] = budget and budget + 1  # for the row
        if (
            ask.best_effort
            and out.bounds[place] < sampled.bounds[source]
            and not isinstance(error, Postponed)
        ):
            continue
        out.values[place], out.bounds[place] = sampled.values[source], sampled.bounds[source]
        out.exact[place], out.degrees[place] = sampled.exact[source], sampled.degrees[source]
        out.row_versions[place] = -1
        if out.rounding is not None and sampled.rounding is not None:
            out.rounding[place] = sampled.rounding[source]
        if error:
            out.errors[place] = error
