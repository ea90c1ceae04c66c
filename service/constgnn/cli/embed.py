"""Embeddings from the command line, with no server."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from constgnn.cli.answers import Assume, read_assumed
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
    one_thread_a_product,
)
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from constgnn_storage.stores.neo4j.vectors import VectorProperty
    from constgnn_storage.stores.store import Store

_FAILURES_SHOWN = 10
_MISLEADING = (".csv", ".tsv", ".npz", ".pt", ".pq", ".gz")

app = Typer()


@app.command()
def embed(
    nodes: Annotated[list[str] | None, Argument(help="Node ids.")] = None,
    every: Annotated[
        bool, Option("--all", help="Embed every node, of the types that the model embeds.")
    ] = False,
    types: Annotated[
        list[str] | None, Option("--type", help="With --all: only nodes of this type. It may be repeated.")
    ] = None,
    since: Annotated[
        int | None,
        Option(
            "--changed-since",
            metavar="VERSION",
            help="With --all and an index: only nodes whose embedding may have moved since the export that "
            "named this version, and the ids of those removed.",
        ),
    ] = None,
    ledger: Annotated[
        Path | None,
        Option(
            help="With --changed-since: a file of your own for what this export saw. It holds the ids, so "
            "that a removal needs no full export.",
            show_default="one in the home, without ids",
        ),
    ] = None,
    epsilon: Epsilon = 0.1,
    delta: Delta = 0.05,
    joint: Annotated[
        bool, Option("--joint", help="Make delta hold for all rows together, over all shards.")
    ] = False,
    output: Annotated[
        Path | None, Option(help="A .parquet or .npy file, which resumes if interrupted, or a .jsonl file.")
    ] = None,
    shard: Annotated[
        str, Option(metavar="I/N", help="Embed only part I of N, counted from 1.", show_default=False)
    ] = "1/1",
    restart: Annotated[
        bool, Option("--restart", help="Discard an unfinished export to --output, and do not resume it.")
    ] = False,
    write_property: Annotated[
        str | None,
        Option(help="With a Neo4j store: put each embedding in this node property, and print no lines."),
    ] = None,
    assume: Assume = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    seed: Seed = None,
    max_queries: MaxQueries = None,
    best_effort: Annotated[
        bool,
        Option("--best-effort", help="If --max-queries is too low, return a larger bound and not an error."),
    ] = False,
    threads: Annotated[
        int | None, Option(help="How many batches are embedded at once.", show_default="all cores")
    ] = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Embed nodes to Parquet, .npy, or one line of JSON each. Exits with 1 if any node failed."""
    if bool(nodes) == every:
        raise InvalidRequest("name some nodes, or pass --all, but not both")
    if not every and (types or since is not None):
        raise InvalidRequest("--type and --changed-since choose among --all, and do not go with named nodes")
    if ledger and since is None:
        raise InvalidRequest("--ledger goes with --changed-since")
    if ledger and output and ledger.resolve() == output.resolve():
        raise InvalidRequest("--ledger and --output must be two files")
    if output:
        _check_output(output)
    one_thread_a_product()

    from constgnn.export.files import FileExport
    from constgnn.export.formats import WRITERS
    from constgnn.export.lines import line_file, reply_batches
    from constgnn.export.selection import Selection, Shard, chosen_types, embedded_nodes
    from constgnn.export.threads import cores
    from constgnn.operations.embeddings import Embed
    from constgnn.operations.engine import Engine
    from constgnn.operations.reading import Assumed
    from constgnn.operations.schemas.assuming import Assuming
    from constgnn.operations.work import to_text
    from constgnn.python.interface import to_content
    from constgnn.settings import read_settings
    from constgnn_models.answers import Ask
    from constgnn_storage.graph.data import no_progress

    table = output if output and output.suffix.lower() in WRITERS else None
    if table and write_property is not None:
        raise InvalidRequest(f"write to {table.suffix} or to --write-property, but not both at once")
    if assume and (every or table or write_property is not None):
        raise InvalidRequest("--assume goes with named nodes, and its answers are given as lines of JSON")
    assumed = Assumed.of(Assuming.parse(to_content({"assume": read_assumed(assume)})).assume)
    settings = read_settings(
        home=home, store=store_url, device=device, max_queries=max_queries, threads=threads
    )
    threads = settings.threads if "threads" in settings.model_fields_set else cores()
    ask, part = Ask(epsilon, delta, settings.max_queries, best_effort), Shard.parse(shard)
    named = [node.encode(errors="backslashreplace").decode() for node in nodes] if nodes else None
    engine = Engine(settings.model_copy(update={"threads": 1}))  # whole batches run side by side instead
    failures, written = _Failures(), 0
    with engine.store, ExitStack() as stack:
        target = None if write_property is None else _vector_property(engine.store, graph, write_property)
        estimator, model_id = engine.estimator(graph, model, reads_index=bool(epsilon))
        shown = every and (output or target or not sys.stdout.isatty())
        progress = stack.enter_context(progress_bars()) if shown else no_progress
        chosen, changed = chosen_types(estimator, types or ()), None
        if since is not None:
            from constgnn.export.changed import Tracker

            tracker = Tracker(engine, graph, model_id, chosen, ask, ledger, threads, progress)
            changed = stack.enter_context(tracker.since(since))
            estimator = changed.estimator
        elif every and chosen:
            named = embedded_nodes(engine.store, estimator.graph, chosen)
        selection = changed.selection(part) if changed else Selection(estimator.graph, named, part, every)
        record = changed.record() if changed else {}
        if joint:  # the union bound
            ask = replace(ask, delta=delta / max(selection.total, 1))
        if table:
            export = FileExport(engine, estimator, model_id, selection, ask, seed, record)
            resumed = export.write(table, threads, restart, progress, failures.add)
        else:
            file = stack.enter_context(line_file(output)) if output else None if target else sys.stdout.buffer
            if file and record:
                file.write(to_text(record) + b"\n")
            task = Embed(graph, "@".join(model_id), ask, assumed)
            batches = reply_batches(engine, task, selection, seed, threads, progress)
            for replies in stack.enter_context(closing(batches)):
                for reply in replies:
                    if file:
                        file.write(to_text(reply) + b"\n")
                    if "error" in reply:
                        failures.add(reply["error"]["detail"])
                if target:
                    written += target.write(
                        {r["node"]: r["embedding"].tolist() for r in replies if "error" not in r}
                    )
    if table:
        earlier = f", {resumed:,} of them from an earlier run" if resumed else ""
        print(
            f"Wrote {len(selection.rows):,} rows to {table}{earlier}: graph {graph!r}, version "
            f"{estimator.graph.info.version}, model {'@'.join(model_id)}.\nWith probability 1 - {delta:g}, "
            f"{'all rows at once are' if joint else 'any one row is'} within the error bound."
        )
    if target:
        print(f"Wrote {written:,} embeddings to the property {target.name!r}. To search them, run:")
        print(target.index_statement(estimator.network.widths[-1]))
    if changed:
        print(changed.summary(), file=sys.stdout if output or target else sys.stderr)
    if failures.count:
        marked = ": their rows hold NaN, and a bound of infinity" if table else ""
        print(f"error: {failures.count:,} of {len(selection.rows):,} nodes failed{marked}", file=sys.stderr)
        raise Exit(1)


class _Failures:
    count = 0

    def add(self, detail: str) -> None:
        self.count += 1
        if self.count <= _FAILURES_SHOWN:
            print(f"error: {detail}", file=sys.stderr)


def _check_output(output: Path) -> None:
    """Before the work, which may take hours."""
    if output.is_dir():
        raise InvalidRequest(f"{output} is a folder: name a .parquet, .npy or .jsonl file")
    if not output.parent.is_dir():
        raise InvalidRequest(f"cannot write {output}: there is no folder {output.parent}")
    if output.suffix.lower() in _MISLEADING:
        raise InvalidRequest(
            f"embeddings are not written as {output.suffix}: name a .parquet, .npy or .jsonl file"
        )


def _vector_property(store: "Store", graph: str, name: str) -> "VectorProperty":
    from constgnn_storage.stores.neo4j import Neo4jStore

    if not isinstance(store, Neo4jStore):
        raise InvalidRequest("--write-property writes to Neo4j: name the database with --store")
    return store.vector_property(graph, name)
