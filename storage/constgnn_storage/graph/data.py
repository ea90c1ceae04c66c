"""A graph on its way from files into a store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Floats, Ints, Ints32
from constgnn_storage.graph.columns import Column
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.fields import Fields
from constgnn_storage.graph.types import NodeType, Relation

MAX_ID_BYTES = 512
MAX_NODES = 2**31 - 1

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done in it so far, and its total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class GraphData:
    """Vertices are numbered by their place in `ids`. Edges are as listed: repeats are still there."""

    ids: pa.LargeStringArray
    """Distinct, none null or empty, each at most `MAX_ID_BYTES` of UTF-8."""
    sources: Ints32
    targets: Ints32
    features: NDArray[Any]
    """Shape (nodes, width), of any real dtype, perhaps memory-mapped. The width is 0 without features."""
    directed: bool
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, one sentence each, for the load report."""
    as_adjacency: bool = False
    """The input lists an undirected edge both ways, as PyG and matrices do, so a one-way edge is suspect."""
    weights: Floats | None = None
    """Of each listed edge."""
    counted: bool = False
    """Whether a repeated edge counts each time."""
    types: tuple[NodeType, ...] = ()
    """With types, an id is `type:id`, a node's features are padded with zeros, and the graph is directed."""
    relations: tuple[Relation, ...] = ()
    edge_relations: Ints32 | None = None
    """The relation of each listed edge. One that has a reverse is listed one way only."""
    adj_t: bool = False
    """See `GraphInfo.adj_t`."""
    edge_rows: Mapping[Column, NDArray[Any]] = field(default_factory=dict)
    """Further edge columns, with a row for each listed edge. A repeated edge keeps its last row."""
    events: EventRows | None = None
    """With these, each listed edge is one of its own. The graph is `counted`, and no id is there twice."""
    fields: Mapping[str, Fields] = field(default_factory=dict)
    """The names of each type's features. Those under the empty name are of every type."""

    def with_edges(self, rows: Ints) -> "GraphData":
        """Only these of the listed edges."""
        parts = {name: getattr(self, name) for name in ("sources", "targets", "weights", "edge_relations")}
        kept = {name: part[rows] for name, part in parts.items() if part is not None}
        return replace(self, **kept, events=self.events and self.events.take(rows))
