"""Routes that say what the service holds."""

from collections.abc import Callable, Iterable
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from constgnn.api.schemas import Problem, example
from constgnn.api.wire import reply
from constgnn.catalog import describe_graph, describe_model
from constgnn.problems import problem
from constgnn_storage.errors import ConstgnnError

router = APIRouter(tags=["listings"])


class Unreadable(BaseModel):
    name: str
    error: Problem


class GraphEntry(BaseModel):
    model_config = example(
        name="default",
        version=1,
        nodes=1000,
        edges=9000,
        directed=False,
        features=128,
        feature_radius=1.02,
        radius_limit=10.2,
        neighbor_means=True,
    )

    name: str
    version: int
    nodes: int
    edges: int
    directed: bool
    features: int
    feature_radius: float
    radius_limit: float | None
    neighbor_means: bool


class ModelEntry(BaseModel):
    model_config = example(
        name="default",
        version="5f0c1a7be2d94c33",
        versions=["5f0c1a7be2d94c33"],
        kind="sage",
        aggregator="mean",
        widths=[128, 64, 64],
        activations=["relu", "none"],
    )

    name: str
    version: str
    versions: list[str]
    kind: str
    aggregator: str
    widths: list[int]
    activations: list[str]


class ClassifierEntry(BaseModel):
    model_config = example(
        name="rbs",
        version="9b1d04c7e6a2f358",
        versions=["9b1d04c7e6a2f358"],
        kind="rbs",
        radius=2,
        branching=5,
        balls=3,
        inputs="degree",
        features=0,
        classes=["ordinary", "ring"],
    )

    name: str
    version: str
    versions: list[str]
    kind: str = Field(description="`rbs` classifies graphs, and `rooted-rbs` nodes.")
    radius: int
    branching: int
    balls: int
    inputs: str
    features: int = Field(description="How many features, or kinds of label, a node has. 0 if none is read.")
    classes: list[str]


class Graphs(BaseModel):
    graphs: list[GraphEntry | Unreadable]


class Models(BaseModel):
    models: list[ModelEntry | ClassifierEntry | Unreadable]


@router.get("/graphs", response_model=Graphs)
def graphs(request: Request) -> Response:
    store = request.app.state.engine.store
    return reply({"graphs": _entries(store.names(), lambda name: describe_graph(store, name))})


@router.get("/models", response_model=Models)
def models(request: Request) -> Response:
    registry = request.app.state.engine.registry
    return reply({"models": _entries(registry.names(), lambda name: describe_model(registry, name))})


def _entries(names: Iterable[str], describe: Callable[[str], dict[str, Any]]) -> list[dict[str, Any]]:
    """One damaged entry does not hide the others."""
    entries = []
    for name in names:
        try:
            entries.append(describe(name))
        except ConstgnnError as error:
            entries.append({"name": name, "error": problem(error)})
    return entries
