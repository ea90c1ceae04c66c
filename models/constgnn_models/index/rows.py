"""What a node's rows hold, and the value that follows from one. It is stored: docs/graph-format.md."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.bounds.approximability import before_unit, obstacle
from constgnn_models.index import kernels
from constgnn_models.steps.activations import Activation, Identity
from constgnn_models.steps.model import Gnn, Stage
from constgnn_models.steps.readout import Readout
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_models.wiring.levels import levels_of
from constgnn_storage.arrays import Bytes, Floats, Ints
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.graph.oracles import GraphInfo

Records = NDArray[Any]
"""Rows of one level, as a structured array."""


def indexed_part(model: Embedder, info: GraphInfo | None = None) -> Gnn | None:
    """The model up to any last normalisation. None if it needs a wired index."""
    if isinstance(model, Wired) or (info and not info.simple):
        return None
    part = before_unit(model) or model
    plain = all(isinstance(step, Activation | Readout) for s in part.stages for step in s.update.after)
    return part if plain and not obstacle(part) else None


def record_type(width: int, sent: int) -> np.dtype[Any]:
    """For a layer of this `width`, under one of width `sent`. Level 0 has width 0, and the last sends none.

    degree    the number of neighbours
    version   that of the batch which last wrote the row
    wear      2^53 times a bound on the rounding that updates have left in the sum
    sum       of the messages that the neighbours have published to this layer
    own       the node's own term: its value one layer down, times the layer's matrix
    message   what the node has published to the next layer
    """
    head = [("degree", "<i8"), ("version", "<i8"), ("wear", "<f8")] if width else []
    vectors = [("sum", "<f8", (width,)), ("own", "<f4", (width,)), ("message", "<f4", (sent,))]
    return np.dtype([*head, *vectors, ("padding", "<f4", ((width + sent) % 2,))])


def bytes_a_node(model: Embedder, info: GraphInfo | None = None) -> int:
    if part := indexed_part(model, info):
        return sum(kind.itemsize for kind in Layout(part).types)
    return sum(level.size for level in levels_of(model, info))


class Layer:
    """f(u) = activation(own + sum / degree + bias), or with (own + sum) / (degree + 1) for gcn."""

    def __init__(self, stage: Stage) -> None:
        root, neighbor = stage.split(stage.update.linear.weight)
        self._includes_self = stage.aggregation.includes_self
        self.own: Floats = np.array((neighbor if self._includes_self else root).T, np.float32, order="C")
        self.message: Floats = np.array(neighbor.T, np.float32, order="C")
        """Both have shape (inputs, outputs)."""
        self.shift = np.array(np.zeros(len(neighbor)) if stage.shift is None else stage.shift, np.float32)
        """A message is the value times its matrix, plus this."""
        self._bias = np.array(stage.update.linear.bias, np.float32)
        self._after = [step for step in stage.update.after if not isinstance(step, Identity)]

    def read(self, rows: Bytes) -> tuple[Floats, Ints, Ints, int]:
        """The values, degrees and versions of this layer's rows, and how many are blank."""
        values, degrees, versions, blank = kernels.read_rows(rows, self._includes_self, self._bias)
        for step in self._after:
            values = step.on_host(values).astype(np.float32, copy=False)
        return values, degrees, versions, blank

    def values(self, records: Records) -> Floats:
        return self.read(as_bytes(records))[0]


class Layout:
    """Level l is layer l's row. Level 0 holds only the message to the first layer."""

    def __init__(self, model: Embedder) -> None:
        part = indexed_part(model)
        assert part
        self.model, self.depth = part, len(part.stages)
        widths = [len(stage.update.linear.bias) for stage in part.stages]  # before any readout
        self.layers = {level: Layer(stage) for level, stage in enumerate(part.stages, 1)}
        self.types = [record_type(*pair) for pair in zip([0, *widths], [*widths, 0], strict=True)]

    def records(self, level: int, rows: Bytes) -> Records:
        """A view of the same memory."""
        return rows.reshape(-1).view(self.types[level])

    def present(self, level: int, rows: Bytes, graph: str) -> Records:
        """As `records`, for rows that must all be there."""
        if (rows.view(np.int64)[:, 0] == -1).any():
            raise missing_rows(graph)
        return self.records(level, rows)


def as_bytes(records: Records) -> Bytes:
    return records.view(np.uint8).reshape(len(records), records.itemsize)


def missing_rows(graph: str) -> Interrupted:
    return Interrupted(
        f"rows are missing from an index of graph {graph!r}. Unless it was being dropped or built again just "
        "now, it is damaged: run `constgnn index`"
    )


def finite(terms: Floats) -> Floats:
    if not np.isfinite(terms).all():
        raise InvalidRequest("these features and an index's weights are so large that float32 overflows")
    return terms
