"""An RBS-GNN's definition and weights, apart from any device."""

from dataclasses import dataclass, field

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.names import check_choice

INPUTS = ("none", "degree", "labels", "features")
MOST_VERTICES = 4096


@dataclass(frozen=True)
class Shape:
    """The paper's r, b and k. The rooted form starts one more ball, at the root."""

    radius: int = 2
    branching: int = 5
    balls: int = 3
    rooted: bool = False

    def __post_init__(self) -> None:
        if min(self.radius, self.branching, self.balls) < 1:
            raise InvalidRequest("the radius, the branching and the number of balls must be at least 1")
        if self.radius > MOST_VERTICES or self.vertices > MOST_VERTICES:
            raise InvalidRequest(
                f"{self.balls} balls of radius {self.radius} and branching {self.branching} can hold more "
                f"than {MOST_VERTICES} vertices: lower one of the three"
            )

    @property
    def kind(self) -> str:
        return "rooted-rbs" if self.rooted else "rbs"

    @property
    def vertices(self) -> int:
        """The most that a draw can hold."""
        return (self.balls + self.rooted) * int(sum(self.branching**step for step in range(self.radius + 1)))


@dataclass(frozen=True, eq=False)
class Inputs:
    """What the network is told of a vertex (Appendix B). Every kind but `none` includes its degree.

    `known` is the list of categories for `labels`, and each column's lowest and highest value for `features`.
    """

    kind: str = "degree"
    known: Floats = field(default_factory=lambda: np.empty(0, np.float32))

    @staticmethod
    def fit(kind: str, features: Floats) -> "Inputs":
        if check_choice("inputs", kind, INPUTS) in ("none", "degree"):
            return Inputs(kind)
        if not features.shape[1]:
            raise InvalidRequest(f"inputs {kind!r} needs node {kind}, and there are none")
        if kind == "features":
            return Inputs(kind, np.stack([features.min(axis=0), features.max(axis=0)]))
        if features.shape[1] != 1 or (features != np.round(features)).any():
            raise InvalidRequest(
                "inputs 'labels' needs one feature a node, a whole number that names its kind"
            )
        return Inputs(kind, np.unique(features))

    @property
    def width(self) -> int:
        return int(self.known.shape[-1])

    def check(self, info: GraphInfo) -> None:
        info.require_simple("random balls")
        if self.width and info.width != self.width and (self.kind, info.width) != ("labels", 1):
            wanted = f"{self.width} features a node"
            if self.kind == "labels":
                wanted = f"each node's label, as one number or one-hot in {self.width} features"
            raise InvalidRequest(
                f"the model takes {wanted}, but graph {info.name!r} has {info.width} features"
            )

    def encode(self, features: Floats) -> Floats:
        """Rows in [0, 1]. A label never seen is all zeros, and a feature outside its range is clipped."""
        if self.kind == "features":
            # Halved, so that no difference of two float32 numbers overflows.
            low, high = self.known / 2
            with np.errstate(over="ignore"):
                features = (features / 2 - low) / np.where(high > low, high - low, np.inf)
        elif features.shape[1] == 1:
            features = (features == self.known).astype(np.float32)
        return np.asarray(features.clip(0, 1), np.float32)


@dataclass(frozen=True, eq=False)
class Rbs:
    shape: Shape
    inputs: Inputs
    classes: tuple[str, ...]
    hidden: int
    layers: int
    weights: dict[str, Floats]
    """The `state_dict` of `gnn.RbsGnn`."""
