"""Saving a model: only if it can be served, with a record of whether it is verified, and with its indexes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from constgnn.operations.certificates import doubt
from constgnn.operations.home import Home
from constgnn.operations.indexing import build_for_version
from constgnn_models.inference import survey
from constgnn_models.inference.choice import estimator_of, network_of
from constgnn_models.inference.fitting import fitted
from constgnn_models.refusals import misfit
from constgnn_models.registry import ModelId
from constgnn_models.steps.wired import Embedder
from constgnn_models.wiring.loops import check_loops
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import Graph

_COMPARED = 2000


def save_model(
    home: Home,
    name: str,
    model: Embedder,
    graph: str,
    index: bool | None,
    progress: Progress = no_progress,
    *,
    trusted: bool = True,
    expected: NDArray[Any] | None = None,
) -> tuple[ModelId, list[str]]:
    """Store a new version, and serve it only once it is indexed wherever the name was. Returns notes too.

    With `index` it is also indexed on `graph`. With False no index is built, and none dropped. A model that
    is not `trusted` is verified only by matching the `expected` outputs on `graph`.
    """
    _check_servable(home, graph, model)
    notes = []
    if expected is not None:
        parity = _compare(home, graph, model, expected, progress)
        if parity.different and not trusted and model.needs.weighs and home.store.open(graph).info.weighted:
            # A state_dict does not record whether its module passes the weights on.
            model = replace(model, needs=model.needs._replace(weighs=()))
            parity = _compare(home, graph, model, expected, progress)
            notes.append("It does not read the edge weights.")
        if parity.different or not parity.enough:
            raise InvalidRequest(f"the model is not saved. {parity}")
        notes.append(str(parity))
    saved, indexes = build_for_version(home, name, model, graph, index, progress, trusted or bool(notes))
    return saved, [*notes, *unverified_lines(home, saved), *indexes]


def unverified_lines(home: Home, model: ModelId) -> list[str]:
    why = doubt(home.registry, model)
    return [f"It is not verified, and so certifies no label, threshold or top set: {why}."] if why else []


def graph_if_any(home: Home, graph: str) -> Graph | None:
    """A model may be imported before its graph is loaded."""
    with suppress(UnknownGraph, Unavailable):
        return home.store.open(graph)
    return None


def _check_servable(home: Home, graph: str, model: Embedder) -> None:
    """A model may be saved before its graph is loaded, or while the store is down."""
    with suppress(UnknownGraph, Unavailable):
        stored = home.store.open(graph)
        if not misfit(fitted(model, stored.info), stored.info):
            try:
                check_loops(estimator_of(stored, network_of(model)).network.model, stored)
            except InvalidRequest as error:
                raise InvalidRequest(
                    f"the model is not saved, since graph {graph!r} cannot serve it: {error}"
                ) from None


def _compare(
    home: Home, graph: str, model: Embedder, expected: NDArray[Any], progress: Progress
) -> survey.Parity:
    estimator = estimator_of(home.store.open(graph), network_of(model, home.settings.device))
    return survey.compare(estimator, expected, _COMPARED, home.settings.max_queries, progress)
