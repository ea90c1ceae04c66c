"""The page at `/`, and the example nodes that it plots."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from string import Template

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from constgnn.http.wire import describe, reply
from constgnn.operations.schemas.embeddings import Body, example
from constgnn_models.inference.survey import sample_vertices
from constgnn_storage.arrays import Ints
from constgnn_storage.graph.oracles import Graph

_LOOKED_AT, _SHOWN = 1024, 48

router = APIRouter(tags=["listings"])


class ExampleNode(BaseModel):
    node: str
    degree: int


class Examples(BaseModel):
    model_config = example(nodes=[{"node": "0", "degree": 9120}, {"node": "731", "degree": 12}])

    nodes: list[ExampleNode]


@router.get("/", include_in_schema=False)
def page() -> Response:
    html, policy = _assemble()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@router.get(
    "/graphs/{graph}/examples", response_model=Examples, responses=describe(Body, Examples)["responses"]
)
def examples(request: Request, graph: str) -> Response:
    """A few nodes to try, from hubs down to leaves. They are found by sampling, the same each time."""
    handle = request.app.state.engine.store.open(graph)
    if not handle.info.nodes:
        return reply({"nodes": []})
    vertices, degrees = _spread_by_degree(handle)
    pairs = zip(handle.ids(vertices), degrees.tolist(), strict=True)
    return reply({"nodes": [{"node": node, "degree": degree} for node, degree in pairs]})


def _spread_by_degree(graph: Graph) -> tuple[Ints, Ints]:
    """A uniform vertex is rarely a hub, but its neighbour often is."""
    uniform = sample_vertices(graph, _LOOKED_AT)
    degrees = graph.degree(uniform)
    slots = np.random.default_rng(0).integers(degrees[degrees > 0])
    vertices = np.union1d(uniform, graph.neighbor(uniform[degrees > 0], slots))
    degrees = graph.degree(vertices)
    bands = np.rint((_SHOWN - 1) * np.log1p(degrees) / np.log1p(max(degrees.max(), 1)))
    chosen = np.unique(-bands, return_index=True)[1]
    return vertices[chosen], degrees[chosen]


@cache
def _assemble() -> tuple[str, str]:
    """One document, and a policy under which only its own script and style run."""
    folder = files("constgnn.http") / "static"
    html, style, script = ((folder / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Template(html).substitute(style=style, script=script), policy


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
