"""A graph whose hubs must be sampled, and which come in pairs that nearly tie."""

from dataclasses import replace

import numpy as np

from support.graphs import graph_data
from support.sage import Sage, random_sage

HUBS, DEGREE, _LEAVES = 12, 20_000, 40_000
(_LAYER,) = random_sage([4, 4], seed=3).plain
MODEL = Sage((replace(_LAYER, root=4 * _LAYER.root, neighbor=_LAYER.neighbor / 4),))
"""A hub's own features set the pairs well apart."""


def twin_hubs():
    """Hubs 2i and 2i + 1 have the same features, and differ in 100 neighbours. Edges point to the hubs."""
    random = np.random.default_rng(0)
    features = random.choice([-1.0, 1.0], (HUBS + _LEAVES, 4))
    features[1:HUBS:2] = features[:HUBS:2]
    lists = []
    for _ in range(HUBS // 2):
        liking = features[HUBS:] @ random.normal(size=4) + random.normal(size=_LEAVES)
        ranked = HUBS + np.argsort(liking)
        lists += [ranked[:DEGREE], ranked[100 : DEGREE + 100]]
    return graph_data(np.concatenate(lists), np.arange(HUBS).repeat(DEGREE), features, directed=True)
