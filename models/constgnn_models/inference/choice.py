"""The network and the estimator that suit a model."""

from concurrent.futures import Executor
from weakref import WeakKeyDictionary

from constgnn_models.inference.estimator import Estimator
from constgnn_models.inference.fitting import fitted
from constgnn_models.inference.network import Network
from constgnn_models.inference.wired import WiredEstimator, WiredNetwork
from constgnn_models.refusals import needs_fitting
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_storage.graph.oracles import Graph, GraphInfo

AnyNetwork = Network | WiredNetwork
AnyEstimator = Estimator | WiredEstimator
_fitted: WeakKeyDictionary[AnyNetwork, dict[tuple[bool, bool], WiredNetwork]] = WeakKeyDictionary()


def network_of(model: Embedder, device: str = "cpu", pool: Executor | None = None) -> AnyNetwork:
    return WiredNetwork(model) if isinstance(model, Wired) else Network(model, device, pool)


def network_on(network: AnyNetwork, info: GraphInfo) -> AnyNetwork:
    """That of the same model, fitted to this kind of graph."""
    if not needs_fitting(network.model, info):
        return network
    if (kind := (info.weighted, info.simple)) not in (known := _fitted.setdefault(network, {})):
        known[kind] = WiredNetwork(fitted(network.model, info))
    return known[kind]


def estimator_of(graph: Graph, network: AnyNetwork) -> AnyEstimator:
    """It reads no index."""
    if isinstance(network := network_on(network, graph.info), Network):
        return Estimator(graph, network) if graph.info.simple else WiredEstimator(graph, network.wired)
    return WiredEstimator(graph, network)
