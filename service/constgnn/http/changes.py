"""Routes that create, change and drop graphs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import BoundedSemaphore
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field, WithJsonSchema

from constgnn.http.wire import describe, read_body, reply
from constgnn.operations.listings import describe_graph
from constgnn.operations.schemas.embeddings import Body, NodeId, example
from constgnn.operations.schemas.stores import ChangesReply, GraphEntry
from constgnn_storage.errors import InvalidRequest, Overloaded
from constgnn_storage.stores.store import MAX_WIDTH, MEAN_THRESHOLD, Store
from constgnn_storage.writes import Changes

router = APIRouter(tags=["changes"])

GraphName = Annotated[str, Path(examples=["payments"])]
_Body = TypeVar("_Body", bound=Body)
_Result = TypeVar("_Result")
_MOST_WRITES = 64
# Writes wait for locks and disks on threads of their own, so they hold up neither answers nor probes.
_writers, _places = ThreadPoolExecutor(_MOST_WRITES, "constgnn-write"), BoundedSemaphore(_MOST_WRITES)


class Node(Body):
    id: NodeId
    features: list[float] = Field([], description="May be left out where the graph has no features.")


class ChangesBody(Body):
    model_config = example(
        upsert_nodes=[{"id": "ann", "features": [0.1, 0.9]}, {"id": 7, "features": [0.5, 0.2]}],
        add_edges=[["ann", 7]],
        batch_id="orders-1042",
    )

    upsert_nodes: list[Annotated[Node, WithJsonSchema(Node.model_json_schema())]] = Field([])
    add_edges: list[tuple[NodeId, NodeId]] = Field([], description="Pairs of source and target.")
    remove_edges: list[tuple[NodeId, NodeId]] = Field([])
    remove_nodes: list[NodeId] = Field([], description="Their edges go with them.")
    batch_id: NodeId | None = Field(None, description="A later batch with the same id is ignored.")

    def apply(self, store: Store, graph: str) -> dict[str, Any]:
        upserts = [(node.id, node.features) for node in self.upsert_nodes]
        changes = Changes(upserts, self.add_edges, self.remove_edges, self.remove_nodes, self.batch_id)
        info = store.apply(graph, changes)
        return {"graph": graph, "graph_version": info.version, "nodes": info.nodes, "edges": info.edges}


class CreateBody(Body):
    model_config = example(features=2, directed=True)

    features: int = Field(ge=0, le=MAX_WIDTH, description="How many features each node has.")
    directed: bool = False
    neighbor_means: bool = Field(True, description="Keep hubs' mean neighbour features: cheaper answers.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="Drives every draw. Default: a random one.")

    def apply(self, store: Store, graph: str) -> dict[str, Any]:
        threshold = MEAN_THRESHOLD if self.neighbor_means else None
        store.create(graph, self.features, directed=self.directed, mean_threshold=threshold, seed=self.seed)
        return describe_graph(store, graph)


class LimitBody(Body):
    model_config = example(radius_limit=25.0)

    radius_limit: float | None = Field(ge=0, description="How far the feature ball may grow. Null: no limit.")

    def apply(self, store: Store, graph: str) -> dict[str, Any]:
        store.set_radius_limit(graph, self.radius_limit)
        return describe_graph(store, graph)


@router.post("/graphs/{graph}/changes", **describe(ChangesBody, ChangesReply))
async def change_graph(request: Request, graph: GraphName) -> Response:
    """Apply a batch whole or not at all, in the order of its fields. It is safe to send twice."""
    body = await _read_json(request, ChangesBody)
    return reply(await _write(request, lambda store: body.apply(store, graph)))


@router.put("/graphs/{graph}", status_code=201, **describe(CreateBody, GraphEntry))
async def create_graph(request: Request, graph: GraphName) -> Response:
    """Create an empty graph. One that exists is never replaced."""
    body = await _read_json(request, CreateBody)
    response = reply(await _write(request, lambda store: body.apply(store, graph)))
    response.status_code = 201
    return response


@router.patch("/graphs/{graph}", **describe(LimitBody, GraphEntry))
async def limit_radius(request: Request, graph: GraphName) -> Response:
    """Set the radius limit, beyond which a write of features is refused."""
    body = await _read_json(request, LimitBody)
    return reply(await _write(request, lambda store: body.apply(store, graph)))


@router.delete("/graphs/{graph}", status_code=204, responses=describe(Body, GraphEntry)["responses"])
async def drop_graph(request: Request, graph: GraphName) -> Response:
    """Delete a graph. A later one of this name goes on from its version number."""
    await _write(request, lambda store: store.drop(graph))
    return Response(status_code=204)


async def _read_json(request: Request, schema: type[_Body]) -> _Body:
    """A page on another site can post a form or plain text here unasked, but not JSON."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidRequest("a route that changes data needs the header 'Content-Type: application/json'")
    return await read_body(request, schema)


async def _write(request: Request, action: Callable[[Store], _Result]) -> _Result:
    if not _places.acquire(blocking=False):
        raise Overloaded(f"{_MOST_WRITES} writes are waiting: send fewer and larger batches")
    future = _writers.submit(action, request.app.state.engine.store)
    future.add_done_callback(lambda _: _places.release())
    return await asyncio.wrap_future(future)
