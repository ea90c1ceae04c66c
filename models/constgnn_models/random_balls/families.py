"""Generated graphs of three families that a few balls can tell apart."""

import numpy as np

from constgnn_models.synthetic import hub_graph
from constgnn_storage.graph.collection import Collection
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers.ids import counting_ids

FAMILIES = ("hubs", "ring", "uniform")


def family_graph(family: str, nodes: int, links: int, seed: int = 0) -> GraphData:
    """About `links` edges a node: to a few hubs, to the next nodes around a ring, or to uniform ones."""
    if family == "hubs":
        hubs = hub_graph(nodes, links * nodes, 1, seed)
        sources, targets = hubs.sources, hubs.targets
    else:
        sources = np.repeat(np.arange(nodes, dtype=np.int32), links)
        steps = np.tile(np.arange(1, links + 1, dtype=np.int32), nodes)
        if family == "uniform":
            steps = np.random.default_rng(seed).integers(1, nodes, len(steps), np.int32)
        targets = (sources + steps) % np.int32(nodes)
    return GraphData(counting_ids(nodes), sources, targets, np.empty((nodes, 0), np.float32), False)


def family_collection(graphs: int, seed: int = 0) -> Collection:
    """Graphs of 50 to 5,000 nodes with 2 to 12 edges a node, labelled by family."""
    random = np.random.default_rng(seed)
    labels = [FAMILIES[number % len(FAMILIES)] for number in range(graphs)]
    sizes = (50 * 100 ** random.random(graphs)).astype(np.int64)
    offsets = np.append(0, np.cumsum(sizes))
    parts = [
        family_graph(label, size, int(random.integers(2, 13)), int(random.integers(2**32)))
        for label, size in zip(labels, sizes.tolist(), strict=True)
    ]
    shift = np.repeat(offsets[:-1], [len(part.sources) for part in parts]).astype(np.int32)
    sources = np.concatenate([part.sources for part in parts]) + shift
    targets = np.concatenate([part.targets for part in parts]) + shift
    features = np.empty((offsets[-1], 0), np.float32)
    return Collection(
        GraphData(counting_ids(len(features)), sources, targets, features, False), offsets, labels
    )
