"""Routes that say what the service holds."""

from collections.abc import Callable, Iterable
from typing import Any

from fastapi import APIRouter, Request, Response

from constgnn.http.wire import reply
from constgnn.operations.listings import describe_graph, describe_model
from constgnn.operations.schemas.problems import problem
from constgnn.operations.schemas.stores import Graphs, Models
from constgnn_models.registry import Registry
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.stores.store import Store

router = APIRouter(tags=["listings"])


@router.get("/graphs", response_model=Graphs)
def graphs(request: Request) -> Response:
    return reply(list_graphs(request.app.state.engine.store))


@router.get("/models", response_model=Models)
def models(request: Request) -> Response:
    return reply(list_models(request.app.state.engine.registry))


def list_graphs(store: Store) -> dict[str, Any]:
    return {"graphs": _entries(store.names(), lambda name: describe_graph(store, name))}


def list_models(registry: Registry) -> dict[str, Any]:
    return {"models": _entries(registry.names(), lambda name: describe_model(registry, name))}


def _entries(names: Iterable[str], describe: Callable[[str], dict[str, Any]]) -> list[dict[str, Any]]:
    """One damaged entry does not hide the others."""
    entries = []
    for name in names:
        try:
            entries.append(describe(name))
        except ConstgnnError as error:
            entries.append({"name": name, "error": problem(error)})
    return entries
