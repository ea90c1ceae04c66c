"""Scores, classes and neighbours from the command line, with no server. Each prints its route's reply."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from constgnn.cli.options import (
    Delta,
    Device,
    Epsilon,
    GraphName,
    Home,
    MaxQueries,
    ModelName,
    Seed,
    StoreUrl,
    features_of,
    number_or_text,
    open_engine,
    open_home,
)
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from constgnn.operations import home as homes

Assume = Annotated[
    Path | None, Option(help="A JSON file with a batch of changes. Answer as if it had been applied.")
]
BestEffort = Annotated[
    bool, Option("--best-effort", help="If --max-queries is too low, return a larger bound and not an error.")
]
Threshold = Annotated[float | None, Option(help="Ask whether --label is likelier than this.")]
Label = Annotated[str | None, Option(help="The class that --threshold is about.")]
Features = Annotated[str | None, Option(help="The edge's features: 120.5,0.3 or amount=120.5,channel=web.")]
Time = Annotated[str | None, Option(help="Its time, for a model that adds the edge first.")]
Relation = Annotated[str | None, Option(help="Its relation, where the types allow several.")]
CreateNodes = Annotated[bool, Option("--create-nodes", help="Take an unknown end for a new node.")]

app = Typer()


@app.command()
def score(
    source: Annotated[str, Argument(help="A node's id.")],
    targets: Annotated[list[str] | None, Argument(help="The candidates' ids.")] = None,
    target_type: Annotated[
        str | None,
        Option(help="In place of ids: all other nodes of this type. The cost grows with the type."),
    ] = None,
    top: Annotated[
        int | None, Option(help="Return only this many, and try to prove that they are the best.")
    ] = None,
    exclude_neighbors: Annotated[
        bool, Option("--exclude-neighbors", help="Leave out those that share an edge with the source.")
    ] = False,
    similarity: Annotated[str, Option(help="dot, cosine, or model for its own link decoder.")] = "dot",
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    assume: Assume = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    seed: Seed = None,
    max_queries: MaxQueries = None,
    best_effort: BestEffort = False,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Score a node against candidates, best first, each with a bound."""
    body: dict[str, Any] = {
        "source": source,
        "targets": targets or None,
        "target_type": target_type,
        "top": top,
    }
    body |= {"exclude_neighbors": exclude_neighbors, "similarity": similarity, "assume": read_assumed(assume)}
    body |= {"epsilon": epsilon, "delta": delta, "graph": graph, "model": model, "seed": seed}
    with (engine := open_engine(home, store_url, device=device, max_queries=max_queries)).store:
        _print(_perform(engine, "POST /score", body | {"best_effort": best_effort}))


@app.command()
def classify_node(
    nodes: Annotated[list[str], Argument(help="Node ids.")],
    threshold: Threshold = None,
    label: Label = None,
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    assume: Assume = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    seed: Seed = None,
    max_queries: MaxQueries = None,
    best_effort: BestEffort = False,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Print each node's class probabilities as a line of JSON. Exit with 1 if any node fails."""
    body: dict[str, Any] = {
        "nodes": nodes,
        "threshold": threshold,
        "label": label,
        "assume": read_assumed(assume),
    }
    body |= {"epsilon": epsilon, "delta": delta, "graph": graph, "model": model, "seed": seed}
    with (engine := open_engine(home, store_url, device=device, max_queries=max_queries)).store:
        replies = _perform(engine, "POST /classify-node", body | {"best_effort": best_effort})["results"]
    for reply in replies:
        _print(reply)
    if any("error" in reply for reply in replies):
        raise Exit(1)


@app.command()
def classify_edge(
    source: Annotated[str, Argument(help="A node's id.")],
    target: Annotated[str, Argument(help="A node's id.")],
    features: Features = None,
    time: Time = None,
    relation: Relation = None,
    create_nodes: CreateNodes = False,
    threshold: Threshold = None,
    label: Label = None,
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    assume: Assume = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    max_queries: MaxQueries = None,
    best_effort: BestEffort = False,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Print the class probabilities of a new edge as JSON. The edge is not written."""
    from constgnn.results import error_of

    edge = _edge(source, target, relation, time, features)
    body: dict[str, Any] = {"edges": [edge], "create_nodes": create_nodes, "assume": read_assumed(assume)}
    body |= {"threshold": threshold, "label": label, "epsilon": epsilon, "delta": delta, "graph": graph}
    with (engine := open_engine(home, store_url, device=device, max_queries=max_queries)).store:
        (reply,) = _perform(
            engine, "POST /classify-edge", body | {"model": model, "best_effort": best_effort}
        )["results"]
    if "error" in reply:
        raise error_of(reply["error"])
    _print(reply)


@app.command()
def explain(
    node: Annotated[str, Argument(help="A node's id, or the source of a new edge.")],
    target: Annotated[str | None, Argument(help="The target of that edge.")] = None,
    label: Annotated[str | None, Option(help="The class to explain.", show_default="the likeliest")] = None,
    top: Annotated[int, Option(help="How many edges to give.")] = 10,
    features: Features = None,
    time: Time = None,
    relation: Relation = None,
    create_nodes: CreateNodes = False,
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    assume: Assume = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    max_queries: MaxQueries = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """List the edges whose removal would most change the class of a node, or of a new edge."""
    if target is None and (features or time or relation):
        raise InvalidRequest("--features, --time and --relation describe an edge: give its target too")
    body: dict[str, Any] = (
        {"node": node} if target is None else {"edge": _edge(node, target, relation, time, features)}
    )
    body |= {"label": label, "top": top, "create_nodes": create_nodes, "assume": read_assumed(assume)}
    body |= {"epsilon": epsilon, "delta": delta, "graph": graph, "model": model}
    with (engine := open_engine(home, store_url, device=device, max_queries=max_queries)).store:
        _print(_perform(engine, "POST /explain", body))


def _edge(source: str, target: str, relation: str | None, time: str | None, features: str | None) -> Any:
    ends = {"source": source, "target": target, "relation": relation}
    return ends | {"time": time and number_or_text(time), "features": features_of(features)}


@app.command()
def neighbors(
    node: Annotated[str, Argument(help="A node's id.")],
    relation: Annotated[str | None, Option(help="List only this relation.")] = None,
    offset: Annotated[int, Option(help="Where the page starts.")] = 0,
    limit: Annotated[int, Option(help="The length of the page, at most 10,000.")] = 100,
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Print one page of the nodes whose edges point to a node."""
    query = {"graph": graph, "node": node, "relation": relation, "offset": offset, "limit": limit}
    with (opened := open_home(home, store_url)).store:
        _print(_perform(opened, "GET /graphs/{graph}/neighbors/{node}", query))


def read_assumed(path: Path | None) -> dict[str, Any] | None:
    """The file holds the body of a request to change a graph, in UTF-8, 16 or 32."""
    try:
        batch = json.loads(path.read_bytes()) if path else {}
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not JSON: {error}") from None
    if not isinstance(batch, dict):
        raise InvalidRequest(f'{path} must hold one object, such as {{"add_edges": [["a", "b"]]}}')
    return batch if path else None


def _perform(home: "homes.Home", route: str, body: dict[str, Any]) -> Any:
    from constgnn.operations.table import ASK, OPERATIONS
    from constgnn.python.interface import to_content
    from constgnn.results import error_of

    operation = OPERATIONS[route]
    assert operation.body
    outcome = operation.run(home, operation.body.parse(to_content(body)))
    reply = outcome.reply(outcome.run(home)) if operation.access is ASK else outcome
    if "error" in reply:
        raise error_of(reply["error"])
    return reply


def _print(reply: dict[str, Any]) -> None:
    from constgnn.operations.work import to_text

    sys.stdout.buffer.write(to_text(reply) + b"\n")
    sys.stdout.flush()
