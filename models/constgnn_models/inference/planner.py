"""What is settled before any query: the balls of a model on a graph, and the plan for an ask."""

from functools import lru_cache

from constgnn_models.answers import Ask
from constgnn_models.bounds.plan import Plan, make_plan, smallest_epsilon
from constgnn_models.bounds.radii import radii
from constgnn_models.inference.network import Network
from constgnn_models.inference.sampled import SampledNetwork
from constgnn_models.inference.whole import WholeNetwork
from constgnn_models.refusals import check_fit
from constgnn_storage.arrays import Ints, Words
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import Meter

_radii = lru_cache(maxsize=64)(radii)


class Planner:
    """One model on one version of one graph."""

    def __init__(self, graph: Graph, network: Network) -> None:
        check_fit(network.model, graph.info)
        graph.info.require_simple("samples")
        self.graph, self.network = graph, network
        self.radii = _radii(network.model, network.gains, graph.info.ball)

    def plan(self, epsilon: float, delta: float) -> Plan:
        """An exact plan for a model with no bound."""
        if self.network.obstacle:
            epsilon = 0
        return make_plan(self.radii, self.graph.info.mean_threshold, float(epsilon), float(delta))

    def one_row(self, epsilon: float) -> bool:
        """Whether one row of an index is sure to answer."""
        return False

    def sampled_network(
        self, meter: Meter, plan: Plan, seeds: Words, roots: Ints, degrees: Ints
    ) -> SampledNetwork:
        """What carries out one of this planner's plans."""
        kind = SampledNetwork if self.network.averages else WholeNetwork
        return kind(self.network, self.radii, meter, plan, seeds, roots, degrees)

    def for_network(self, network: Network) -> "Planner":
        """Of the same kind, for this model without its last normalisation."""
        return Planner(self.graph, network)

    def smallest_epsilon(self, ask: Ask) -> float | None:
        if self.network.obstacle:
            return None
        threshold = self.graph.info.mean_threshold
        return smallest_epsilon(self.radii, threshold, ask.delta, ask.max_queries, ask.gain)
