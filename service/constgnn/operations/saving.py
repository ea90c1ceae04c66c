"""Saving a model: only if it can be served, with a record of whether it is verified, and with its indexes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from constgnn.operations.certificates import doubt
from constgnn.operations.home import Home
from constgnn.operations.indexing import build_for_version
from constgnn_models.answers import survey
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.fitting import check_loops, misfit, with_names
from constgnn_models.model.model import Model
from constgnn_models.network import Network
from constgnn_models.registry import ModelId
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import Graph

_COMPARED = 2000


def save_model(
    home: Home,
    name: str,
    model: Model,
    graph: str,
    index: bool | None,
    progress: Progress = no_progress,
    *,
    trusted: bool = True,
    expected: NDArray[Any] | None = None,
    promote: bool = True,
) -> tuple[ModelId, list[str]]:
    """Store a new version, and serve it only once it is indexed wherever the name was. Returns notes too.

    With `index` it is also indexed on `graph`. With False no index is built, and none dropped. A model that
    is not `trusted` is verified only by matching the `expected` outputs on `graph`. Without `promote` it is
    only staged.
    """
    model, notes = _checked(home, graph, model), []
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
    saved, indexes = build_for_version(
        home, name, model, graph, index, progress, trusted or bool(notes), promote
    )
    return saved, [*notes, *unverified_lines(home, saved), *indexes]


def unverified_lines(home: Home, model: ModelId) -> list[str]:
    why = doubt(home.registry, model)
    return [f"It is not verified, and so certifies no label, threshold or top set: {why}."] if why else []


def graph_if_any(home: Home, graph: str) -> Graph | None:
    """A model may be imported before its graph is loaded."""
    with suppress(UnknownGraph, Unavailable):
        return home.store.open(graph)
    return None


def _checked(home: Home, graph: str, model: Model) -> Model:
    """With the names of the graph's features. It may be saved before its graph is loaded, or is reachable."""
    with suppress(UnknownGraph, Unavailable):
        stored = home.store.open(graph)
        if not misfit(model, stored.info):
            try:
                Estimator(stored, Network(model))
                check_loops(model, stored)
            except InvalidRequest as error:
                raise InvalidRequest(
                    f"the model is not saved, since graph {graph!r} cannot serve it: {error}"
                ) from None
            return with_names(model, stored.info)
    return model


def _compare(
    home: Home, graph: str, model: Model, expected: NDArray[Any], progress: Progress
) -> survey.Parity:
    estimator = Estimator(home.store.open(graph), Network(model, home.settings.device))
    return survey.compare(estimator, expected, _COMPARED, home.settings.max_queries, progress)
