"""Generated graphs with real hubs, and untrained models to go with them."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack, Stage
from constgnn_storage.graph.data import GraphData

_CLUSTERS = 16
_ROWS_AT_ONCE = 1 << 16


def hub_graph(nodes: int, edges: int, width: int, seed: int = 0) -> GraphData:
    """Undirected edges with one end uniform and the other drawn with weight rank^-0.9, so node 0 is the
    top hub. Features have unit norm and come from 16 clusters, with noise half as long as the centres."""
    random = np.random.default_rng(seed)
    weights = np.arange(1, nodes + 1) ** -0.9
    sources = random.integers(nodes, size=edges, dtype=np.int32)
    targets = random.choice(nodes, size=edges, p=weights / weights.sum()).astype(np.int32)
    centres = random.standard_normal((_CLUSTERS, width), np.float32)
    features = np.empty((nodes, width), np.float32)
    for start in range(0, nodes, _ROWS_AT_ONCE):
        block = features[start : start + _ROWS_AT_ONCE]
        block[:] = centres[random.integers(_CLUSTERS, size=len(block))]
        block += 0.5 * random.standard_normal(block.shape, np.float32)
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return GraphData(pa.array(np.arange(nodes)).cast(pa.large_string()), sources, targets, features, False)


def random_sage(
    widths: list[int], activation: str = "relu", aggregator: str = "mean", seed: int = 0
) -> Model:
    """Weights uniform within 1 / sqrt(inputs), as torch starts them. The last layer has no activation."""
    random = np.random.default_rng(seed)
    stages = []
    for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
        root, neighbor, bias = (
            (random.uniform(-1, 1, shape) / np.sqrt(inputs)).astype(np.float32)
            for shape in ((outputs, inputs), (outputs, inputs), outputs)
        )
        stages.append(
            Stage.of(aggregator, root, neighbor, bias, activation if number < len(widths) else "none")
        )
    return Stack(tuple(stages)).model()
