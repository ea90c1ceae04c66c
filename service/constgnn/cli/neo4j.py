"""Commands for a graph that already lives in Neo4j."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option, Typer, confirm

from constgnn.cli.display import progress_bars
from constgnn.cli.options import GraphName, Home, Seed, StoreUrl, Window, open_home
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_name

if TYPE_CHECKING:
    from constgnn_storage.graph.oracles import GraphInfo
    from constgnn_storage.stores.neo4j import Neo4jStore

app = Typer()
group = Typer(help="Serve a graph that already lives in Neo4j.", no_args_is_help=True)
app.add_typer(group, name="neo4j")

Labels = Annotated[
    list[str] | None,
    Option("--label", help="The label of the graph's nodes. With several, ids are LABEL:ID."),
]
Types = Annotated[
    list[str] | None, Option("--type", help="The type of its relationships. Repeat it for more relations.")
]
Direction = Annotated[
    Literal["incoming", "outgoing", "both"] | None,
    Option(help="Which relationships of a node lead to the neighbours it aggregates.", show_default="both"),
]
IdProperties = Annotated[
    list[str] | None,
    Option("--id-property", help="The property with a node's id: text or an integer. Or LABEL.PROPERTY."),
]
Features = Annotated[
    list[str] | None,
    Option("--feature", help="A property with numbers, or LABEL.PROPERTY. Repeat it for more, in order."),
]
Renames = Annotated[
    list[str] | None,
    Option("--rename", metavar="OLD=NEW", help="The model's name for a label, a type or rev_TYPE."),
]
Weight = Annotated[str | None, Option("--weight-property", help="The property with a relationship's weight.")]
Duplicates = Annotated[
    Literal["merge", "count"] | None,
    Option(help="Whether parallel relationships are one edge, or count each time.", show_default="merge"),
]
Missing = Annotated[
    float | None, Option(help="The number that stands in for a missing feature.", show_default="an error")
]
Neo4jUrl = Annotated[str | None, Option("--store", help="bolt://USER:PASSWORD@HOST:PORT, or neo4j://.")]


@group.command()
def attach(
    labels: Labels = None,
    types: Types = None,
    direction: Direction = None,
    ids: IdProperties = None,
    features: Features = None,
    missing: Missing = None,
    renames: Renames = None,
    weight: Weight = None,
    duplicates: Duplicates = None,
    graph: GraphName = "default",
    neighbor_means: Annotated[
        bool | None,
        Option(
            help="Store the mean features of each hub's neighbours. Other writers do not update them.",
            show_default="no",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be added, and stop.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask, even at a terminal.")] = False,
    seed: Seed = None,
    home: Home = None,
    store_url: Neo4jUrl = None,
) -> None:
    """Add the properties and indexes that let constgnn serve the graph where it is.

    Run it again to finish an interrupted run, or to take in other writers' changes: an option left out then
    keeps its value.
    """
    from constgnn_storage.stores.neo4j.choice import Choice
    from constgnn_storage.stores.store import MEAN_THRESHOLD

    chosen = Choice(labels, types, direction, ids, features, missing, renames, weight, duplicates)
    with _open(home, store_url) as store:
        known, threshold = store.attached(graph) or (None, None)
        source = chosen.source(known)
        if neighbor_means is not None:
            threshold = MEAN_THRESHOLD if neighbor_means else None
        additions = store.additions(graph, source, mean_threshold=threshold)
        print(f"Attaching graph {graph!r} adds the following, and changes nothing else:")
        print(*(f"  {line}" for line in additions), sep="\n", flush=True)
        if dry_run:
            return
        if not (yes or known) and sys.stdin.isatty():
            confirm("Go on?", abort=True)
        with progress_bars() as progress:
            report = store.attach(graph, source, mean_threshold=threshold, seed=seed, progress=progress)
    _print_report("Attached", report.info, report.notes, report.duplicates)
    print(f"Wrote to {report.nodes_written:,} nodes and {report.relationships_written:,} relationships.")


@group.command()
def detach(graph: GraphName = "default", home: Home = None, store_url: Neo4jUrl = None) -> None:
    """Remove all that attach added. Your own data stays."""
    with _open(home, store_url) as store, progress_bars() as progress:
        progress("Removing", 0, 1)
        store.detach(graph)
        progress("Removing", 1, 1)
    print(f"Detached graph {graph!r}.")


@group.command()
def mirror(
    url: Annotated[
        str,
        Option("--from", envvar="CONSTGNN_MIRROR_FROM", help="bolt://USER:PASSWORD@HOST:PORT, or neo4j://."),
    ],
    labels: Labels = None,
    types: Types = None,
    direction: Direction = None,
    ids: IdProperties = None,
    features: Features = None,
    missing: Missing = None,
    renames: Renames = None,
    weight: Weight = None,
    duplicates: Duplicates = None,
    edge_id_property: Annotated[str | None, Option(help="The property with a relationship's id.")] = None,
    edge_feature: Annotated[
        list[str] | None, Option(help="A relationship's property with numbers. Repeat it for more, in order.")
    ] = None,
    time_property: Annotated[str | None, Option(help="The property with a relationship's time.")] = None,
    window: Window = None,
    graph: GraphName = "default",
    neighbor_means: Annotated[bool, Option(help="Store the mean features of each hub's neighbours.")] = True,
    replace: Annotated[bool, Option("--replace", help="Replace a graph of that name.")] = False,
    seed: Seed = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Copy the graph into Redis or the embedded store, writing nothing to Neo4j.

    With --replace, the copy takes the place of a graph in one step, while the service keeps answering.
    """
    from constgnn_storage.readers.events import settled_events
    from constgnn_storage.readers.weights import with_duplicates
    from constgnn_storage.stores.neo4j import Neo4jStore, read_source
    from constgnn_storage.stores.neo4j.choice import Choice
    from constgnn_storage.stores.neo4j.events import EventProperties
    from constgnn_storage.stores.store import MEAN_THRESHOLD

    check_name(graph, "graph")
    properties = EventProperties(edge_id_property, edge_feature or (), time_property)
    repeats = duplicates or ("count" if any(properties) else None)
    source = Choice(labels, types, direction, ids, features, missing, renames, weight, repeats).source()
    with open_home(home, store_url).store as store, progress_bars() as progress:
        if isinstance(store, Neo4jStore):
            raise InvalidRequest(
                "--store or CONSTGNN_STORE names Neo4j, and a mirror goes to Redis or to the embedded store, "
                "which is --store ''"
            )
        if graph in store.names() and not replace:  # this, or a store that is down, before the long read
            raise InvalidRequest(f"graph {graph!r} exists: pass --replace to overwrite it, or name another")
        data = read_source(url, source, progress, properties)
        data = settled_events(with_duplicates(data, duplicates) if data.events else data, window)
        threshold = MEAN_THRESHOLD if neighbor_means else None
        report = store.publish(
            graph, data, mean_threshold=threshold, replace=replace, seed=seed, progress=progress
        )
    _print_report("Mirrored", report.info, data.notes, report.duplicates)


def _open(home: Path | None, url: str | None) -> "Neo4jStore":
    from constgnn_storage.stores.neo4j import Neo4jStore

    if not (url := open_home(home, url).settings.store):
        raise InvalidRequest(
            "name the database with --store bolt://USER:PASSWORD@HOST:PORT, or CONSTGNN_STORE"
        )
    return Neo4jStore(url)


def _print_report(verb: str, info: "GraphInfo", notes: tuple[str, ...], duplicates: int) -> None:
    from constgnn_storage.graph.description import type_lines

    sizes = f"{info.nodes:,} nodes, {info.edge_count:,} {'directed' if info.directed else 'undirected'} edges"
    features = "" if info.types else f", {info.width:,} features within radius {info.ball.radius:.4g}"
    print(f"{verb} graph {info.name!r}, version {info.version}: {sizes}{features}.")
    for line in [*type_lines(info), *(f"note: {note}" for note in notes)]:
        print(line)
    if duplicates and not info.counted:
        print(
            f"warning: {duplicates:,} parallel relationships count once. PyG would count each, and so does "
            "--duplicates count."
        )
