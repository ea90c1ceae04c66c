"""What a store calls to build, follow and check indexes."""

import math
import secrets
from dataclasses import replace
from functools import partial

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.answers.classes import Head
from constgnn_models.codec import KINDS, decode, kind_of, version_of
from constgnn_models.index.allowances import Allowance, drift_for
from constgnn_models.index.build import Made, build
from constgnn_models.index.check import faults
from constgnn_models.index.layout import Numbers
from constgnn_models.index.levels import Level
from constgnn_models.index.update import follow
from constgnn_models.model.fitting import misfit
from constgnn_models.model.model import Model
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded
from constgnn_models.network import Fitted, Network
from constgnn_models.sampler.radii import SPARE, radii
from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.forks import MULTIPLYING
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.snapshot import Snapshot
from constgnn_storage.stores.indexing import Built, IndexUpdate, Keep, Order, Whole, in_scratch
from constgnn_storage.writes.difference import Difference

_SHARE_OF_THE_NORM, _LEAST_SHARE = 0.01, 1e-4
_PROBE, _FAR = 1e-6, 1e3
_HELD = 32


class ModelIndexer:
    """Builds run on the device. Writes and checks run on the CPU, and need no torch."""

    def __init__(self, device: str = "cpu") -> None:
        self._device = device
        self._prepared: dict[Index, tuple[list[Level], Allowance]] = {}

    def build(self, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built:
        _check_order(model := _model(order.model, order.weights), order, graph.info)
        with MULTIPLYING:
            network = Network(model, self._device).on(graph.info)
            return _build(network, graph, order, keep, MULTIPLYING.pausing(progress))

    def follow(self, index: Index, difference: Difference) -> IndexUpdate:
        with MULTIPLYING:
            if not (prepared := self._prepared.get(index)):
                prepared = _prepare(index, difference.after, difference.before.weights(index))
                self._prepared = (self._prepared if len(self._prepared) < _HELD else {}) | {index: prepared}
            return follow(*prepared, index, difference)._replace(edges=difference.edges)

    def check_weights(self, index: Index, weights: bytes) -> None:
        _check_weights(index, weights)

    def faults(self, graph: Snapshot, index: Index, progress: Progress) -> Ints:
        prepared, columns = _prepare(index, graph.info, graph.weights[index]), index.columns
        with np.errstate(all="ignore"):
            return faults(*prepared, Whole.of(graph), [graph.extras[name] for name in columns], progress)


def _build(network: Fitted, graph: Whole, order: Order, keep: Keep, progress: Progress) -> Built:
    """With the cheapest numbers whose rounding leaves room for an answer at the tolerance."""
    drift, norm, view, most = None, 0.0, network.view, _most_for_edges(network.model)
    for numbers in list(Numbers)[not view :]:
        levels, trial = network.levels(numbers), None
        if numbers == Numbers.SINGLE:
            norm, drift, trial = _trial(levels, graph, order, most, progress)
            if trial and trial.embeddings.usual(ROUNDED) > _room(order, norm, most):
                continue
        owner = order.model, version_of(order.weights), len(levels) - 1
        index = Index(
            *owner, 0.0, order.tolerance is None, secrets.token_hex(6), drift, numbers == Numbers.DOUBLE
        )
        columns, *_, made = build(levels, Allowance(drift or 0), graph, index.columns, keep, progress, trial)
        norm = norm or made.typical_norm
        # A shared estimate is spoilt for all rows by one far-out column of the features.
        shared = view and drift is None and radii(view.stack, view.gains, graph.info.ball).likely
        if (shared or made.usual(ROUNDED)) <= _room(order, norm, most):
            break
    index = replace(index, tolerance=_tolerance(order, norm, most))
    return Built(index, order.weights, dict(zip(index.columns, columns, strict=True)))


def _trial(
    levels: list[Level], graph: Whole, order: Order, most: float, progress: Progress
) -> tuple[float, float, Made | None]:
    """The typical norm and the drift, from a build with a tiny drift, and that build."""
    if order.tolerance == 0 or not any(level.drifts for level in levels):
        return 0.0, 0.0, None
    names, renamed = [""] * (len(levels) - 1), partial(_measuring, progress)
    made = build(levels, Allowance(_PROBE), graph, names, in_scratch(graph.scratch), renamed)
    norm, cost = made.embeddings.typical_norm, made.embeddings.usual(BOUND) / _PROBE
    return norm, drift_for(_tolerance(order, norm, most), norm, cost), made


def _measuring(progress: Progress, stage: str, done: int, total: int) -> None:
    progress(stage.replace("Indexing", "Measuring"), done, total)


def _check_weights(index: Index, weights: bytes) -> None:
    if version_of(weights) != index.model_version:
        raise Unavailable(
            f"the weights that the graph holds for an index are damaged: run `constgnn index --model "
            f"{index.owner}`, or the same with --drop"
        )


def _prepare(index: Index, info: GraphInfo, weights: bytes) -> tuple[list[Level], Allowance]:
    _check_weights(index, weights)
    network = Fitted(Network(_model(index.model, weights)), info)
    return network.levels_of(index), network.allowance(index)


def _model(name: str, weights: bytes) -> Model:
    if not isinstance(model := decode(f"model {name!r}", weights), Model):
        raise InvalidRequest(f"model {name!r} is {KINDS[kind_of(model)]}, and an index needs {KINDS['gnn']}")
    return model


def _tolerance(order: Order, norm: float, most: float) -> float:
    usual = min(_SHARE_OF_THE_NORM * norm, max(most, 10 * _LEAST_SHARE * norm))
    return float(f"{usual:.2g}" if order.tolerance is None else order.tolerance)


def _most_for_edges(model: Model) -> float:
    """The tolerance at which two rows decide an edge within a quarter of the default epsilon.

    That leaves room for hubs, whose rows are allowed more error and which take part in many edges.
    """
    decoder = model.decoder
    if not decoder or decoder.scores_pairs or not (head := Head.of(decoder)):
        return math.inf
    ends = Bounded(np.zeros((1, model.widths[-1])), np.array([[_FAR], [0]]))
    slope = decoder.logits(ends, ends, np.zeros((1, decoder.features), np.float32)).errors[BOUND, 0] / _FAR
    return float(Ask().epsilon / 4 / max(head.gain * slope, 1e-30))


def _room(order: Order, norm: float, most: float) -> float:
    """How much rounding a row may have, if it is to answer at the tolerance. A tiny one is meant as zero."""
    tiny = (order.tolerance or 0) <= _LEAST_SHARE * norm
    return SPARE * _tolerance(order._replace(tolerance=None) if tiny else order, norm, most) or math.inf


def _check_order(model: Model, order: Order, info: GraphInfo) -> None:
    if cause := misfit(model, info):
        raise InvalidRequest(
            f"an index of model {order.model!r} does not fit: {cause}. If the graph is to change, run "
            "`constgnn index --drop` first"
        )
    if order.tolerance is None and not info.nodes:
        raise InvalidRequest(f"graph {info.name!r} has no nodes to choose a tolerance by: give one")
    if order.tolerance is not None and not 0 <= order.tolerance < math.inf:
        raise InvalidRequest(f"the tolerance must be a finite number, 0 or more, not {order.tolerance}")
