"""Steps with no input: what a node of one type starts from."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from constgnn_models.model.steps.step import Bounded, LocalStep, Step
from constgnn_storage.arrays import Bytes, Floats, Ints

_LANDMARKS = 256


class Inputs(NamedTuple):
    """Of some nodes."""

    features: Floats
    ids: Sequence[str] = ()
    """Only where a model needs them."""

    def take(self, which: slice | Ints) -> "Inputs":
        ids = self.ids[which] if isinstance(which, slice) else [self.ids[at] for at in which.tolist()]
        return Inputs(self.features[which], ids)


class Source(Step, ABC):
    def __init__(self, kind: Bytes) -> None:
        self.kind, self.node_type = kind, kind.tobytes().decode()

    @abstractmethod
    def read(self, inputs: Inputs) -> Floats:
        """Exactly."""


class Features(Source):
    name, weights = "features", ("kind", "count")

    def __init__(self, kind: Bytes, count: Ints) -> None:
        super().__init__(kind)
        self.count = count

    @classmethod
    def of(cls, node_type: str, count: int) -> Self:
        return cls(stored(node_type), np.array([count], np.int64))

    def width(self, *widths: int) -> int:
        self._require(not widths, widths)
        return int(self.count.item())

    def read(self, inputs: Inputs) -> Floats:
        return inputs.features[:, : self.width()]


class Learned(Source):
    """A row of `rows` for each id in the JSON list `ids`. The one further row is for any other node."""

    name, weights = "learned", ("kind", "ids", "rows")

    def __init__(self, kind: Bytes, ids: Bytes, rows: Floats) -> None:
        super().__init__(kind)
        self.ids, self.rows = ids, rows

    @classmethod
    def of(cls, node_type: str, ids: Sequence[str], rows: Any) -> Self:
        """A node that is newer than the model gets the mean of the rows."""
        table = np.vstack([rows, rows.mean(axis=0, dtype=np.float64)], dtype=np.float32)
        return cls(stored(node_type), stored(json.dumps(list(ids))), table)

    @cached_property
    def places(self) -> dict[str, int]:
        return {node: place for place, node in enumerate(json.loads(self.ids.tobytes()))}

    @cached_property
    def landmarks(self) -> list[str]:
        """A few of the ids, from the first to the last."""
        ids = list(self.places)
        return [ids[at] for at in np.unique(np.linspace(0, len(ids) - 1, _LANDMARKS).astype(int))]

    def width(self, *widths: int) -> int:
        self._require(not widths and self.rows.ndim == 2 and len(self.rows) == len(self.places) + 1, widths)
        return int(self.rows.shape[1])

    def read(self, inputs: Inputs) -> Floats:
        return self.rows[np.array([self.places.get(node, -1) for node in inputs.ids], np.int64)]


class One(Source):
    """It stands in for features that a type lacks. Summed over a node's edges, it gives the degree."""

    name, weights = "one", ("kind",)

    def width(self, *widths: int) -> int:
        self._require(not widths, widths)
        return 1

    def read(self, inputs: Inputs) -> Floats:
        return np.ones((len(inputs.features), 1), np.float32)


class EdgeWeight(Step):
    """Only while a model is put together. It then becomes an input of a `Program`."""

    name = "edge_weight"

    def width(self, *widths: int) -> int:
        return 1


class EdgeFeatures(LocalStep):
    """An edge's first `count` features. Only a message or a decoder has it, and `on_edges` feeds it."""

    name, weights = "edge_features", ("count",)

    def __init__(self, count: Ints) -> None:
        self.count = count

    def width(self, *widths: int) -> int:
        self._require(not widths, widths)
        return int(self.count.item())

    def apply(self, inputs: Sequence[Bounded]) -> Bounded:
        return Bounded.exact(inputs[0].rows[:, : self.width()]).widened()


def on_edges(
    steps: Iterable[tuple[LocalStep, tuple[int, ...]]], first: Sequence[Bounded], features: Any
) -> list[Bounded]:
    """The `first` values, and the outputs of the steps that follow them."""
    values, own = list(first), [Bounded.exact(features)]
    with np.errstate(all="ignore"):
        for step, given in steps:
            values.append(step.apply([values[each] for each in given] or own))
    return values


def features_read(steps: Iterable[tuple[Step, tuple[int, ...]]]) -> int:
    return max((step.width() for step, _ in steps if isinstance(step, EdgeFeatures)), default=0)


def stored(text: str) -> Bytes:
    return np.frombuffer(text.encode(), np.uint8)
