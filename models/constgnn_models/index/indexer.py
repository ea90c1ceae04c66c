"""What a store calls to build, follow and check indexes. Only a build needs torch."""

import math
import secrets
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constgnn_models.bounds.index import allowances
from constgnn_models.bounds.radii import Gain, gains
from constgnn_models.codec import KINDS, decode, kind_of, version_of
from constgnn_models.index import passes, upkeep
from constgnn_models.index.rows import Layout
from constgnn_models.steps.model import Gnn
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index, column_names
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.stores.indexing import Built, Keep, Order, Upkeep, Whole
from constgnn_storage.writes.difference import Difference

_SHARE_OF_THE_NORM = 0.01
_HELD = 32


class _Prepared(NamedTuple):
    layout: Layout
    gains: tuple[Gain, ...]
    taus: list[float]


class ModelIndexer:
    def __init__(self, device: str = "cpu") -> None:
        self._device = device
        self._prepared: dict[Index, _Prepared] = {}

    def build(self, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built:
        layout, tolerance = _layout(order.model, order.weights), order.tolerance
        _check_order(layout, order, graph.info)
        names = column_names(build := secrets.token_hex(6), layout.depth)
        columns, norm = passes.build(layout, graph, self._times, names, keep, progress)
        if tolerance is None:
            tolerance = float(f"{_SHARE_OF_THE_NORM * norm:.2g}")
        version, automatic = version_of(order.weights), order.tolerance is None
        index = Index(order.model, version, layout.depth, float(tolerance), automatic, build)
        return Built(index, order.weights, dict(zip(names, columns, strict=True)))

    def follow(self, index: Index, difference: Difference) -> Upkeep:
        layout, _, taus = self._prepare(index, difference.before.weights)
        return upkeep.follow(layout, taus, index, difference)

    def faults(self, graph: Snapshot, index: Index, progress: Progress) -> Ints:
        self._prepared.pop(index, None)  # so that the stored weights are checked too
        layout, layer_gains, taus = self._prepare(index, graph.weights.__getitem__)
        columns = [graph.extras[name] for name in index.columns]
        with np.errstate(all="ignore"):
            return passes.faults(layout, layer_gains, taus, Whole.of(graph), columns, progress)

    def _prepare(self, index: Index, read_weights: Callable[[Index], bytes]) -> _Prepared:
        if prepared := self._prepared.get(index):
            return prepared
        if version_of(weights := read_weights(index)) != index.model_version:
            raise Unavailable(
                f"the weights that the graph holds for an index are damaged: run `constgnn index --model "
                f"{index.owner}`, or the same with --drop"
            )
        layout = _layout(index.model, weights)
        prepared = _Prepared(layout, norms := gains(layout.model), allowances(norms, index.tolerance))
        self._prepared = (self._prepared if len(self._prepared) < _HELD else {}) | {index: prepared}
        return prepared

    def _times(self, matrix: Floats) -> passes.Product:
        import torch

        from constgnn_models.inference.device import launch, pick_device

        weight = torch.from_numpy(matrix).to(device := pick_device(self._device))
        return lambda block: launch(lambda rows: rows @ weight, block, device).result()


def _layout(name: str, weights: bytes) -> Layout:
    if not isinstance(model := decode(f"model {name!r}", weights), Gnn):
        raise InvalidRequest(f"model {name!r} is {KINDS[kind_of(model)]}, and an index needs {KINDS['sage']}")
    return Layout(model)


def _check_order(layout: Layout, order: Order, info: GraphInfo) -> None:
    if (width := layout.model.widths[0]) != info.width:
        raise InvalidRequest(
            f"an index of model {order.model!r} needs {width} features a node, and graph {info.name!r} would "
            f"give it {info.width}. If the graph is to change its features, run `constgnn index --drop` first"
        )
    if order.tolerance is None and not info.nodes:
        raise InvalidRequest(f"graph {info.name!r} has no nodes to choose a tolerance by: give one")
    if order.tolerance is not None and not 0 <= order.tolerance < math.inf:
        raise InvalidRequest(f"the tolerance must be a finite number, 0 or more, not {order.tolerance}")
