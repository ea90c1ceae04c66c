"""A graph whose labels can be learnt only by reading neighbours."""

import numpy as np

from support.graphs import graph_data


def communities(nodes=600, seed=0):
    """Three groups with about 20 edges a node, all within the group. A node's own features name its group
    about half of the time. Returns the graph and each node's label."""
    random, groups = np.random.default_rng(seed), np.arange(nodes) % 3
    sources = random.integers(nodes, size=10 * nodes)
    targets = 3 * random.integers(nodes // 3, size=len(sources)) + groups[sources]
    targets[: nodes // 2] = groups[sources[: nodes // 2]]  # a hub in each group
    features = random.normal(0, 1, (nodes, 6)) + 0.7 * np.eye(6)[groups]
    labels = {str(node): ("red", "green", "blue")[group] for node, group in enumerate(groups)}
    return graph_data(sources, targets, features), labels
