"""A named collection of graphs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from constgnn_storage.data import GraphData, Progress, no_progress
from constgnn_storage.graph import Graph, GraphInfo

MEAN_THRESHOLD = 32
RADIUS_LIMIT_FACTOR = 10


@dataclass(frozen=True)
class LoadReport:
    """The published graph, and the counts of `lists.Edges` that a user should hear of."""

    info: GraphInfo
    duplicates: int
    self_loops: int
    one_way: int


class Store(ABC):
    @abstractmethod
    def names(self) -> list[str]:
        """The graphs held, sorted."""

    @abstractmethod
    def open(self, name: str) -> Graph:
        """A handle on the newest version. Cheap enough to call for every request."""

    @abstractmethod
    def publish(
        self,
        name: str,
        data: GraphData,
        *,
        mean_threshold: int | None = MEAN_THRESHOLD,
        replace: bool = False,
        seed: int | None = None,
        progress: Progress = no_progress,
    ) -> LoadReport:
        """Store a graph whole or not at all. A replacement keeps the seed and raises the version."""
