"""Routes that classify graphs and nodes, and estimate graph parameters."""

from typing import Any

from fastapi import APIRouter, Request, Response

from constgnn.http.caller import answer, ask_of
from constgnn.http.wire import DirectRoute, describe, read_body
from constgnn.operations.balls import ClassifyGraph, ClassifyInline, ClassifyRooted, Estimate
from constgnn.operations.classes import ClassifyEmbedded
from constgnn.operations.embeddings import Task
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.balls import (
    EstimateBody,
    EstimateReply,
    GraphBody,
    GraphReply,
    NodeBody,
    NodeReply,
)
from constgnn_models.balls.parameters import PARAMETERS, find_parameter
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.sampling.subgraphs import check_size

router = APIRouter(tags=["classes and parameters"], route_class=DirectRoute)
_ESTIMATE = describe(EstimateBody, EstimateReply, path="parameter")
_ESTIMATE["openapi_extra"]["parameters"][0]["example"] = next(iter(PARAMETERS))


@router.post("/classify-graph", **describe(GraphBody, GraphReply))
async def classify_graph(request: Request) -> Response:
    """Class probabilities for a stored graph, a part of one, or an inline graph, each within `epsilon`."""
    body = await read_body(request, GraphBody)
    return await answer(request, graph_task(request.app.state.engine, body))


@router.post("/classify-node/{node:id}", **describe(NodeBody, NodeReply, path="node"))
async def classify_node(request: Request) -> Response:
    """Class probabilities for one node, from a GraphSAGE or a rooted RBS-GNN, each within `epsilon`."""
    body, node = await read_body(request, NodeBody), request.path_params["node"]
    return await answer(request, *node_task(request.app.state.engine, body, node))


@router.post("/estimate/{parameter}", **_ESTIMATE)
async def estimate(request: Request) -> Response:
    """`triangle-density`, `local-clustering` or `edge-density` of an undirected graph, within `epsilon`."""
    body, parameter = await read_body(request, EstimateBody), request.path_params["parameter"]
    find_parameter(parameter)
    return await answer(
        request, Estimate(ask_of(request.app.state.engine, body), body.seed, body.graph, parameter)
    )


def graph_task(engine: Engine, body: GraphBody) -> Task:
    check_size(len(body.nodes or ()), len(body.edges or ()))
    ask = ask_of(engine, body)
    if body.edges is None:
        if body.features is not None or body.directed:
            raise InvalidRequest(
                "features and directed describe an inline graph: send its edges too, even if []"
            )
        return ClassifyGraph(ask, body.seed, body.model, body.graph, body.nodes)
    if "graph" in body.model_fields_set:
        raise InvalidRequest("name a stored graph or send edges, but not both")
    return ClassifyInline(ask, body.seed, body.model, body.edges, body.nodes, body.features, body.directed)


def node_task(engine: Engine, body: NodeBody, node: str) -> tuple[Task, Any]:
    """The task that suits the model, and its item."""
    if engine.kind(body.model) == "sage":
        return ClassifyEmbedded(body.graph, body.model, ask_of(engine, body)), (node, body.seed)
    return ClassifyRooted(ask_of(engine, body), body.seed, body.model, body.graph, node), None
