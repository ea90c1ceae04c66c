"""Routes that say how the service is doing."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from constgnn.http.wire import refusals, reply
from constgnn.operations.schemas.embeddings import example

router = APIRouter(tags=["status"])


class Health(BaseModel):
    model_config = example(status="ok")

    status: str


@router.get("/healthz", response_model=Health)
async def healthz() -> Response:
    """Answers while the process is up."""
    return reply({"status": "ok"})


@router.get("/readyz", response_model=Health, responses=refusals(503))
def readyz(request: Request) -> Response:
    """200 while the kernels are warm, the worker runs, the store answers, and all that is stored opens."""
    request.app.state.readiness.check()
    return reply({"status": "ready"})


@router.get("/metrics", response_class=Response, responses=refusals(401, 403))
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    request.app.state.metrics.flush()
    return Response(await run_in_threadpool(request.app.state.metrics.render), media_type=CONTENT_TYPE_LATEST)
