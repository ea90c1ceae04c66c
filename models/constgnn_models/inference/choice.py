"""The network and the estimator that suit a model."""

from concurrent.futures import Executor

from constgnn_models.inference.estimator import Estimator
from constgnn_models.inference.network import Network
from constgnn_models.inference.wired import WiredEstimator, WiredNetwork
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_storage.graph.oracles import Graph

AnyNetwork = Network | WiredNetwork
AnyEstimator = Estimator | WiredEstimator


def network_of(model: Embedder, device: str = "cpu", pool: Executor | None = None) -> AnyNetwork:
    return WiredNetwork(model) if isinstance(model, Wired) else Network(model, device, pool)


def estimator_of(graph: Graph, network: AnyNetwork) -> AnyEstimator:
    """It reads no index."""
    if isinstance(network, Network):
        return Estimator(graph, network) if graph.info.simple else WiredEstimator(graph, network.wired)
    return WiredEstimator(graph, network)
