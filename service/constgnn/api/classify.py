"""Routes that classify graphs and nodes, and estimate graph parameters."""

from fastapi import APIRouter, Request, Response

from constgnn import node_classes
from constgnn.api.ball_schemas import EstimateBody, EstimateReply, GraphBody, GraphReply, NodeBody, NodeReply
from constgnn.api.caller import answer, ask_of
from constgnn.api.wire import DirectRoute, describe, read_body
from constgnn.ball_tasks import ClassifyGraph, ClassifyInline, Estimate
from constgnn_models.balls.parameters import PARAMETERS, find_parameter
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.subgraphs import check_size

router = APIRouter(tags=["classes and parameters"], route_class=DirectRoute)
_ESTIMATE = describe(EstimateBody, EstimateReply, path="parameter")
_ESTIMATE["openapi_extra"]["parameters"][0]["example"] = next(iter(PARAMETERS))


@router.post("/classify-graph", **describe(GraphBody, GraphReply))
async def classify_graph(request: Request) -> Response:
    """Class probabilities for a stored graph, a part of one, or an inline graph, each within `epsilon`."""
    body = await read_body(request, GraphBody)
    check_size(len(body.nodes or ()), len(body.edges or ()))
    ask = ask_of(request, body)
    if body.edges is None:
        if body.features is not None or body.directed:
            raise InvalidRequest(
                "features and directed describe an inline graph: send its edges too, even if []"
            )
        return await answer(request, ClassifyGraph(ask, body.seed, body.model, body.graph, body.nodes))
    if "graph" in body.model_fields_set:
        raise InvalidRequest("name a stored graph or send edges, but not both")
    task = ClassifyInline(ask, body.seed, body.model, body.edges, body.nodes, body.features, body.directed)
    return await answer(request, task)


@router.post("/classify-node/{node:id}", **describe(NodeBody, NodeReply, path="node"))
async def classify_node(request: Request) -> Response:
    """Class probabilities for one node, from a GraphSAGE or a rooted RBS-GNN, each within `epsilon`."""
    body, node = await read_body(request, NodeBody), request.path_params["node"]
    engine, ask = request.app.state.engine, ask_of(request, body)
    return await answer(
        request, *node_classes.classify_node(engine, body.graph, body.model, ask, node, body.seed)
    )


@router.post("/estimate/{parameter}", **_ESTIMATE)
async def estimate(request: Request) -> Response:
    """`triangle-density`, `local-clustering` or `edge-density` of an undirected graph, within `epsilon`."""
    body, parameter = await read_body(request, EstimateBody), request.path_params["parameter"]
    find_parameter(parameter)
    return await answer(request, Estimate(ask_of(request, body), body.seed, body.graph, parameter))
