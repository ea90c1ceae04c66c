"""Hold an imported model to the module that it came from, on a small graph with every kind of node."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_models.answers import Ask
from constgnn_models.inference.choice import estimator_of, network_of
from constgnn_models.inference.survey import TOLERANCE
from constgnn_models.steps.wired import Embedder
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.memory import MemoryGraph

_ISOLATED, _ONLY_SENDS, _ONLY_LOOP, _HUB = 0, 1, 2, -1


def probe_graph(width: int, nodes: int = 64) -> GraphData:
    """Mostly one-way edges, degrees from 0 up, and self-loops on some nodes. The last node has edges."""
    random = np.random.default_rng(0)
    linked = random.random((nodes, nodes)) < np.linspace(0, 0.4, nodes) ** 2
    linked[:, _HUB] = True
    linked[np.arange(4, nodes, 5), np.arange(4, nodes, 5)] = True
    linked[[_ISOLATED, _ONLY_LOOP]] = linked[:, [_ISOLATED, _ONLY_SENDS, _ONLY_LOOP]] = False
    linked[_ONLY_LOOP, _ONLY_LOOP] = True
    sources, targets = np.array(np.nonzero(linked), np.int32)
    features = random.normal(size=(nodes, width)).astype(np.float32)
    return GraphData(pa.array(map(str, range(nodes)), pa.large_string()), sources, targets, features, True)


def check_parity(model: Embedder, probe: GraphData, expected: NDArray[Any]) -> float:
    """The largest difference from the module's embeddings or logits, as a share of their typical norm."""
    estimator, nodes = estimator_of(MemoryGraph("probe", probe), network_of(model)), len(probe.ids)
    values = estimator.embed(probe.ids.to_pylist(), Ask(0)).values.astype(np.float64)
    if model.head:
        values = values @ model.head.weight.T + model.head.bias
    if expected.size == nodes:
        values, expected = values[:, -1:], expected.reshape(-1, 1)
    if expected.shape != values.shape:
        raise InvalidRequest(
            f"the module returns shape {expected.shape}, where its layers give {values.shape}"
        )
    norms = np.linalg.norm(expected.astype(np.float64), axis=1)
    errors = np.linalg.norm(values - expected, axis=1) / np.maximum(norms, np.sqrt((norms**2).mean()) or 1)
    if different := int((~(errors <= TOLERANCE)).sum()):
        raise InvalidRequest(
            f"the module differs from its layers on {different} of {nodes} nodes of a test graph, by up to "
            f"{errors.max():.2g} of the typical norm: a hook, a change in place or the size of the graph "
            "does more than they do"
        )
    return float(errors.max())
