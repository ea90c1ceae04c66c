"""What is settled before a sample's first query: the model's balls on the graph, and the plan for an ask."""

from functools import lru_cache

from constgnn_models.answers import Ask
from constgnn_models.index.residuals import (
    ResidualNetwork,
    indexed_plan,
    residual_radii,
    smallest_indexed_epsilon,
)
from constgnn_models.network import Fitted
from constgnn_models.sampler.draws import SampledNetwork
from constgnn_models.sampler.plan import Plan, smallest_epsilon
from constgnn_models.sampler.radii import radii
from constgnn_storage.arrays import Ints, Words
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter

_radii = lru_cache(maxsize=64)(radii)


class Planner:
    """The sampler's view of a model, on one version of a graph, with any index whose rows share a bound."""

    def __init__(self, graph: Graph, network: Fitted, index: Index | None) -> None:
        assert network.view
        self.graph, self.view, self._network, self._index = graph, network.view, network, index
        self.radii = _radii(self.view.stack, self.view.gains, graph.info.ball)
        self.row_error = index.tolerance if index and index.layers > 1 else 0.0
        """The bound of every row. A model of one layer has no message that may drift."""

    def plan(self, epsilon: float, delta: float) -> Plan:
        return indexed_plan(
            self.radii, self.graph.info.mean_threshold, self.row_error, float(epsilon), float(delta)
        )

    def smallest_epsilon(self, ask: Ask) -> float | None:
        terms, wanted = (self.radii, self.graph.info.mean_threshold), (ask.delta, ask.max_queries, ask.gain)
        if self.row_error:
            return smallest_indexed_epsilon(*terms, self.row_error, *wanted)
        return smallest_epsilon(*terms, *wanted)

    def draws(self, meter: Meter, plan: Plan, seeds: Words, roots: Ints, degrees: Ints) -> SampledNetwork:
        """What carries out one of this planner's plans."""
        stack, rest = self._network.placed_stack, (meter, plan, seeds, roots, degrees)
        if not (plan.on_residuals and self._index):
            return SampledNetwork(stack, self.radii, *rest)
        levels = self._network.levels_of(self._index)
        return ResidualNetwork(levels, self._index, stack, residual_radii(self.radii, self.row_error), *rest)
