"""Routes that answer with embeddings, or say what they would cost."""

from fastapi import APIRouter, Request, Response

from constgnn.http.caller import Caller, answer, ask_of
from constgnn.http.wire import DirectRoute, describe, read_body, reply
from constgnn.operations.embeddings import Embed, Explain
from constgnn.operations.schemas.embeddings import BatchBody, BatchReply, EmbedBody, EmbedReply, PlanReply
from constgnn_storage.errors import TooLarge

router = APIRouter(tags=["embeddings"], route_class=DirectRoute)


@router.post("/embed/{node:id}", **describe(EmbedBody, EmbedReply, path="node"))
async def embed_node(request: Request) -> Response:
    """One node's embedding, within `epsilon` of the full-neighbourhood one with probability 1 - `delta`."""
    body = await read_body(request, EmbedBody)
    task = Embed(body.graph, body.model, ask_of(request.app.state.engine, body))
    return await answer(request, task, (request.path_params["node"], body.seed))


@router.post("/embed", **describe(BatchBody, BatchReply))
async def embed_nodes(request: Request) -> Response:
    """Many nodes' embeddings, in order. `delta` holds for each alone. A failed node has its own `error`."""
    body = await read_body(request, BatchBody)
    if len(body.nodes) > (limit := request.app.state.engine.settings.max_batch):
        raise TooLarge(f"{len(body.nodes)} nodes are more than this server's limit of {limit} a request")
    task = Embed(body.graph, body.model, ask_of(request.app.state.engine, body))
    return reply({"results": await Caller(request).submit(task, [(node, body.seed) for node in body.nodes])})


@router.post("/plan", **describe(EmbedBody, PlanReply))
async def plan(request: Request) -> Response:
    """The sample sizes and query budget of a request, beside the paper's counts. It makes no query."""
    body = await read_body(request, EmbedBody)
    return await answer(request, Explain(body.graph, body.model, ask_of(request.app.state.engine, body)))
