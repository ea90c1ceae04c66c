"""What a store calls to build, follow and check indexes. Only a build needs torch."""

import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from constgnn_models.balls.model import Rbs
from constgnn_models.bounds.index import allowances
from constgnn_models.bounds.radii import SPARE, gains, radii
from constgnn_models.codec import KINDS, decode, kind_of, version_of
from constgnn_models.index import passes, upkeep
from constgnn_models.index.rows import Layout, indexed_part
from constgnn_models.index.wired import passes as wired_passes
from constgnn_models.index.wired import upkeep as wired_upkeep
from constgnn_models.inference.fitting import fitted
from constgnn_models.refusals import misfit
from constgnn_models.steps.wired import Embedder
from constgnn_models.wiring.levels import levels_of
from constgnn_storage.arrays import Bytes, Floats, Ints
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.forks import MULTIPLYING
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.stores.indexing import Built, Keep, Order, Upkeep, Whole, in_scratch
from constgnn_storage.writes.difference import Difference

_SHARE_OF_THE_NORM, _LEAST_SHARE = 0.01, 1e-4
_HELD = 32


class _Prepared(NamedTuple):
    follow: Callable[[Index, Difference], Upkeep]
    faults: Callable[[Whole, list[Bytes], Progress], Ints]


class ModelIndexer:
    """A model that can be sampled gets the index that the sampler can use, and any other a wired one."""

    def __init__(self, device: str = "cpu") -> None:
        self._device = device
        self._prepared: dict[Index, _Prepared] = {}

    def build(self, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built:
        with MULTIPLYING:
            return self._build(graph, order, keep, MULTIPLYING.pausing(progress))

    def _build(self, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built:
        model = fitted(_model(order.model, order.weights), graph.info)
        _check_order(model, order, graph.info)
        if staged := indexed_part(model, graph.info):
            index = _new_index(order, len(staged.stages))
            columns, norm = passes.build(Layout(model), graph, self._times, index.columns, keep, progress)
            # These rows share one estimate of rounding, which one far-out column spoils for all of them.
            if radii(staged, gains(staged), graph.info.ball).likely <= _room(order, norm):
                return _built(order, index, columns, norm)
        levels, drift, norm = levels_of(model, graph.info), 0.0, 0.0
        if order.tolerance != 0 and any(level.drifts for level in levels):
            norm, cost = wired_passes.trial(levels, graph, in_scratch(graph.scratch), progress)
            drift = wired_passes.drift_for(_tolerance(order, norm), norm, cost)
        for precise in (False, True):
            levels = levels_of(model, graph.info, precise=precise)
            index = replace(_new_index(order, len(levels) - 1), drift=drift, precise=precise)
            columns = wired_passes.build(levels, graph, drift, index.columns, keep, progress)
            norm = norm or wired_passes.typical_norm(levels[-1], columns[-1])
            if wired_passes.usual_rounding(levels[-1], columns[-1], norm) <= _room(order, norm):
                break
        return _built(order, index, columns, norm)

    def follow(self, index: Index, difference: Difference) -> Upkeep:
        with MULTIPLYING:
            return self._prepare(index, difference.after, difference.before.weights).follow(index, difference)

    def faults(self, graph: Snapshot, index: Index, progress: Progress) -> Ints:
        self._prepared.pop(index, None)  # so that the stored weights are checked too
        prepared = self._prepare(index, graph.info, graph.weights.__getitem__)
        with np.errstate(all="ignore"):
            return prepared.faults(Whole.of(graph), [graph.extras[name] for name in index.columns], progress)

    def _prepare(self, index: Index, info: GraphInfo, read_weights: Callable[[Index], bytes]) -> _Prepared:
        if prepared := self._prepared.get(index):
            return prepared
        if version_of(weights := read_weights(index)) != index.model_version:
            raise Unavailable(
                f"the weights that the graph holds for an index are damaged: run `constgnn index --model "
                f"{index.owner}`, or the same with --drop"
            )
        model = fitted(_model(index.model, weights), info)
        if index.drift is None:
            layout = Layout(model)
            taus = allowances(norms := gains(layout.model), index.tolerance)
            prepared = _Prepared(
                partial(upkeep.follow, layout, taus), partial(passes.faults, layout, norms, taus)
            )
        else:
            levels = levels_of(model, info, precise=index.precise)
            prepared = _Prepared(partial(wired_upkeep.follow, levels), partial(wired_passes.faults, levels))
        self._prepared = (self._prepared if len(self._prepared) < _HELD else {}) | {index: prepared}
        return prepared

    def _times(self, matrix: Floats) -> passes.Product:
        import torch

        from constgnn_models.inference.device import launch, pick_device

        weight = torch.from_numpy(matrix).to(device := pick_device(self._device))
        return lambda block: launch(lambda rows: rows @ weight, block, device).result()


def _model(name: str, weights: bytes) -> Embedder:
    if isinstance(model := decode(f"model {name!r}", weights), Rbs):
        raise InvalidRequest(f"model {name!r} is {KINDS[kind_of(model)]}, and an index needs {KINDS['sage']}")
    return model


def _tolerance(order: Order, norm: float) -> float:
    return float(f"{_SHARE_OF_THE_NORM * norm:.2g}" if order.tolerance is None else order.tolerance)


def _new_index(order: Order, layers: int) -> Index:
    automatic = order.tolerance is None
    return Index(order.model, version_of(order.weights), layers, 0.0, automatic, secrets.token_hex(6))


def _built(order: Order, index: Index, columns: list[Bytes], norm: float) -> Built:
    index = replace(index, tolerance=_tolerance(order, norm))
    return Built(index, order.weights, dict(zip(index.columns, columns, strict=True)))


def _room(order: Order, norm: float) -> float:
    """How much rounding a row may have, if it is to answer at the tolerance. A tiny one is meant as zero."""
    tiny = (order.tolerance or 0) <= _LEAST_SHARE * norm
    return SPARE * _tolerance(order._replace(tolerance=None) if tiny else order, norm) or math.inf


def _check_order(model: Embedder, order: Order, info: GraphInfo) -> None:
    if cause := misfit(model, info):
        raise InvalidRequest(
            f"an index of model {order.model!r} does not fit: {cause}. If the graph is to change, run "
            "`constgnn index --drop` first"
        )
    if order.tolerance is None and not info.nodes:
        raise InvalidRequest(f"graph {info.name!r} has no nodes to choose a tolerance by: give one")
    if order.tolerance is not None and not 0 <= order.tolerance < math.inf:
        raise InvalidRequest(f"the tolerance must be a finite number, 0 or more, not {order.tolerance}")
