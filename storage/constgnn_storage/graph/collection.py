"""Many small labelled graphs, held as one graph with no edge between any two of them."""

from dataclasses import dataclass

from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import GraphData


@dataclass(frozen=True)
class Collection:
    """Graph i has the vertices `offsets[i]` to `offsets[i + 1] - 1`, and has at least one."""

    data: GraphData
    offsets: Ints
    labels: list[str]
