"""The application: its routes, its worker's lifetime, and its error handlers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from types import SimpleNamespace

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from constgnn.http import page, status
from constgnn.http.gate import Gate, document_keys
from constgnn.http.lengths import check_lengths
from constgnn.http.routes import Shortcut, add_routes
from constgnn.http.wire import refuse
from constgnn.http.writes import Writes
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.embeddings import BatchBody
from constgnn.operations.schemas.problems import document, problem
from constgnn.scheduling.metrics import Metrics
from constgnn.scheduling.readiness import Readiness
from constgnn.scheduling.rebuilds import Rebuilds
from constgnn.scheduling.warming import Warming
from constgnn.scheduling.worker import Worker
from constgnn.settings import Settings, read_settings
from constgnn_storage.errors import ConstgnnError


def create_app(settings: Settings | None = None) -> FastAPI:
    engine = Engine(settings or read_settings())
    metrics = Metrics(engine.store)
    worker, rebuilds = Worker(engine, metrics), Rebuilds(engine)
    warming = Warming(engine, partial(check_lengths, BatchBody, bytearray(), engine.settings))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with engine.store:
            await asyncio.to_thread(warming.start)
            worker.start()
            rebuilds.start()
            yield
            await asyncio.to_thread(rebuilds.stop)
            await worker.stop()
            metrics.flush()

    app = FastAPIOffline(
        title="constgnn",
        version=version("constgnn"),
        summary="Graph neural network answers with a proven error bound, at a cost that ignores graph size.",
        lifespan=lifespan,
        redirect_slashes=False,
        redoc_url=None,
        static_url=page.DOCS_FILES,
        swagger_ui_parameters={"tryItOutEnabled": True},
    )
    app.state = SimpleNamespace(  # type: ignore[assignment]  # Starlette's own is slow to read
        engine=engine,
        settings=engine.settings,
        metrics=metrics,
        worker=worker,
        readiness=Readiness(engine, worker, warming),
        writes=Writes(),
    )
    app.add_middleware(Shortcut)
    app.add_middleware(Gate, settings=engine.settings, metrics=metrics)
    app.include_router(status.router)
    add_routes(app)
    app.include_router(page.router)
    document_keys(app)

    @app.exception_handler(ConstgnnError)
    async def refusal(request: Request, error: ConstgnnError) -> Response:
        return refuse(problem(error))

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        code = "unknown_route" if error.status_code == 404 else "invalid_request"
        detail = f"{error.detail}: /docs lists the routes and their methods"
        return refuse(document(error.status_code, code, detail), error.headers)

    return app
