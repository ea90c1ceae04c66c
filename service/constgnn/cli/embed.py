"""Embeddings from the command line, with no server."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from constgnn.cli.display import progress_bars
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
)
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from constgnn_storage.graph import Graph
    from constgnn_storage.neo4j.vectors import VectorProperty
    from constgnn_storage.store import Store

_BATCH = 1024

app = Typer()


@app.command()
def embed(
    nodes: Annotated[list[str] | None, Argument(help="Node ids.")] = None,
    every: Annotated[bool, Option("--all", help="Embed every node.")] = False,
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    output: Annotated[Path | None, Option(help="Write the lines to this file.")] = None,
    write_property: Annotated[
        str | None,
        Option(help="With a Neo4j store: put each embedding in this node property, and print no lines."),
    ] = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    seed: Seed = None,
    max_queries: MaxQueries = None,
    best_effort: Annotated[
        bool, Option("--best-effort", help="Past --max-queries, give a larger bound, not an error.")
    ] = False,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Print the HTTP reply for each node as one line of JSON. Exits with 1 if any node failed."""
    if bool(nodes) == every:
        raise InvalidRequest("name some nodes, or pass --all, but not both")
    if output and output.suffix.lower() in (".npy", ".parquet", ".csv"):
        raise InvalidRequest(f"the output is JSON lines, not {output.suffix}: name it .jsonl")

    from pydantic_core import to_json

    from constgnn.engine import Engine
    from constgnn.settings import read_settings
    from constgnn.tasks import Embed, retrying
    from constgnn_models.answers import Ask
    from constgnn_storage.durable import replacing

    settings = read_settings(home=home, store=store_url, device=device, max_queries=max_queries)
    ask, engine = Ask(epsilon, delta, settings.max_queries, best_effort), Engine(settings)
    target = None if write_property is None else _vector_property(engine.store, graph, write_property)
    estimator, model_id = engine.estimator(graph, model)
    task = Embed(graph, "@".join(model_id), ask)
    total, done, failed, written = len(nodes) if nodes else estimator.graph.info.nodes, 0, 0, 0
    with engine.store, ExitStack() as stack:
        file = stack.enter_context(replacing(output)) if output else None if target else sys.stdout.buffer
        progress = stack.enter_context(progress_bars()) if every and not (file and file.isatty()) else None
        for batch in _batches(estimator.graph, nodes):
            replies = retrying(partial(task.run, engine, [(node, seed) for node in batch]))
            for reply in replies:
                if file:
                    file.write(to_json(reply) + b"\n")
                if "error" in reply and (failed := failed + 1) <= 10:
                    print(f"error: {reply['error']['detail']}", file=sys.stderr)
            if target:
                written += target.write({r["node"]: r["embedding"] for r in replies if "error" not in r})
            done += len(batch)
            if progress:
                progress("Embedding", done, total)
    if target:
        print(f"Wrote {written:,} embeddings to the property {target.name!r}. To search them, run:")
        print(target.index_statement(estimator.network.widths[-1]))
    if failed:
        raise Exit(1)


def _vector_property(store: "Store", graph: str, name: str) -> "VectorProperty":
    from constgnn_storage.neo4j import Neo4jStore

    if not isinstance(store, Neo4jStore):
        raise InvalidRequest("--write-property writes to Neo4j: name the database with --store")
    return store.vector_property(graph, name)


def _batches(graph: "Graph", nodes: list[str] | None) -> Iterator[list[str]]:
    import numpy as np

    for start in range(0, len(nodes) if nodes else graph.info.nodes, _BATCH):
        if nodes:
            yield [node.encode(errors="backslashreplace").decode() for node in nodes[start : start + _BATCH]]
        else:
            yield graph.ids(np.arange(start, min(start + _BATCH, graph.info.nodes)))
