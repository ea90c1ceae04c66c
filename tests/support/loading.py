"""Writing small input files, and reading back all that a load stored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from constgnn import Local
from constgnn_storage.stores.embedded import EmbeddedStore


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


class Stored(NamedTuple):
    features: dict
    edges: dict
    """The total weight of each (source, target), or with types of each (source, target, relation)."""

    def of(self, relation):
        return {edge[:2]: weight for edge, weight in self.edges.items() if edge[2] == relation}


def stored(home):
    with EmbeddedStore(home / "graphs") as store, Local(home) as local:
        graph = store.open("default")
        vertices, widths = (
            np.arange(graph.info.nodes),
            {each.name: each.features for each in graph.info.types},
        )
        rows = zip(graph.ids(vertices), graph.feature(vertices).tolist(), strict=True)
        features, edges = {node: row[: widths.get(node.partition(":")[0])] for node, row in rows}, {}
        for node in features:
            for each in local.neighbors(node).neighbors:
                edge = (each.node, node, each.relation) if widths else (each.node, node)
                edges[edge] = (each.copies or 1) if each.weight is None else each.weight
    return Stored(features, edges)
