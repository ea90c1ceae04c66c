"""Commands that put graphs into a store, or take them out."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import (
    EdgeFeatureColumns,
    GraphName,
    Home,
    Seed,
    Separator,
    SourceColumn,
    StoreUrl,
    TargetColumn,
    TimeColumn,
    Window,
    listed,
    open_home,
)
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_name

if TYPE_CHECKING:
    from constgnn_storage.graph.oracles import GraphInfo

app = Typer()

Directed = Annotated[
    bool, Option("--directed", help="Messages flow from source to target only, and not both ways.")
]
NeighborMeans = Annotated[
    bool, Option(help="Store the mean features of each hub's neighbours, which speeds up sampling.")
]


class FillChoice(StrEnum):
    zeros = "zeros"
    mean = "mean"


class DuplicatesChoice(StrEnum):
    merge = "merge"
    tally = "count"


class DecimalChoice(StrEnum):
    point = "point"
    comma = "comma"


@app.command()
def load(
    edges: Annotated[
        Path,
        Argument(
            help="A table of source and target, a .npy, .npz, .mtx or .graphml file, a TUDataset folder, "
            "or a .toml file that lists several tables."
        ),
    ],
    features: Annotated[
        Path | None,
        Option(help="A table with an id column, or a .npy, .npz or .mtx matrix with a row a node."),
    ] = None,
    graph: GraphName = "default",
    directed: Directed = False,
    header: Annotated[
        bool | None,
        Option(help="Whether a text table's first row names its columns.", show_default="detected"),
    ] = None,
    source_column: SourceColumn = None,
    target_column: TargetColumn = None,
    id_column: Annotated[str | None, Option(help="The column of node ids in the --features table.")] = None,
    feature_columns: Annotated[
        str | None,
        Option(help="The columns or GraphML attributes to use as node features: age,balance or 2..9."),
    ] = None,
    no_id_column: Annotated[
        bool, Option("--no-id-column", help="Row i of the feature table is node i.")
    ] = False,
    weight_column: Annotated[
        str | None, Option(help="The column or GraphML attribute that holds the edge weights.")
    ] = None,
    edge_id_column: Annotated[
        str | None, Option(help="The column of edge ids. Writing an id again replaces its edge.")
    ] = None,
    edge_feature_columns: EdgeFeatureColumns = None,
    time_column: TimeColumn = None,
    window: Window = None,
    categorical: Annotated[
        str | None, Option(help="Columns of nodes or edges whose values are categories: country,channel.")
    ] = None,
    no_weights: Annotated[bool, Option("--no-weights", help="Leave out a matrix's values.")] = False,
    duplicates: Annotated[
        DuplicatesChoice | None,
        Option(
            case_sensitive=False,
            help="Whether a repeated edge is one, or counts each time.",
            show_default="merge, but two weights for one edge stop the load",
        ),
    ] = None,
    skip_empty: Annotated[
        bool, Option("--skip-empty", help="Leave out the edges whose source or target is empty.")
    ] = False,
    shared_ids: Annotated[
        bool, Option("--shared-ids", help="An id is the same node in both columns, whatever their names.")
    ] = False,
    source_type: Annotated[str | None, Option(help="The type of the edges' sources, such as user.")] = None,
    target_type: Annotated[str | None, Option(help="The type of their targets.")] = None,
    relation: Annotated[str | None, Option(help="The name of their relation.", show_default="to")] = None,
    relation_column: Annotated[
        str | None, Option(help="Of a table of triples: the column that names each edge's relation.")
    ] = None,
    reverse: Annotated[
        bool,
        Option(
            "--reverse", help="Also keep each directed edge the other way round, as a relation of its own."
        ),
    ] = False,
    feature_type: Annotated[str | None, Option(help="Which of the two types has the --features.")] = None,
    types: Annotated[
        bool, Option("--types", help="Use the labels and types in neo4j-admin or Neptune CSV.")
    ] = False,
    separator: Separator = None,
    decimal: Annotated[
        DecimalChoice | None,
        Option(
            case_sensitive=False,
            help="The decimal mark. With point, commas in a cell make a list.",
            show_default="detected",
        ),
    ] = None,
    fill: Annotated[
        FillChoice | None,
        Option(case_sensitive=False, help="What a missing feature becomes.", show_default="the load stops"),
    ] = None,
    clip: Annotated[
        float | None,
        Option(
            metavar="RADIUS", help="Move outlying feature rows to within this distance of the median row."
        ),
    ] = None,
    neighbor_means: NeighborMeans = True,
    replace: Annotated[bool, Option("--replace", help="Replace a graph of this name.")] = False,
    seed: Seed = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Load a graph from files, and report what was assumed or left out. It is stored whole or not at all."""
    from constgnn_storage.readers import Columns, Types, load_graph, read_input

    with (
        open_home(home, store_url).store as store,
        open_home(home).scratch() as scratch,
        progress_bars() as progress,
    ):
        if check_name(graph, "graph") in store.names() and not replace:
            raise InvalidRequest(f"graph {graph!r} exists: pass --replace, or another --graph")
        data = read_input(
            edges,
            features,
            Types(source_type, target_type, relation, feature_type, types),
            Columns(
                source_column,
                target_column,
                id_column,
                listed(feature_columns),
                weight=weight_column,
                no_id=no_id_column,
                separator=separator,
                decimal=decimal,
                no_weights=no_weights,
                skip_empty=skip_empty,
                shared_ids=shared_ids,
                relation=relation_column,
                edge_id=edge_id_column,
                edge_features=listed(edge_feature_columns) or None,
                time=time_column,
                categorical=tuple(listed(categorical)),
            ),
            scratch=scratch,
            directed=directed,
            header=header,
            fill=fill.value if fill else None,
            progress=progress,
        )
        report = load_graph(
            store,
            graph,
            data,
            reverse=reverse,
            window=window,
            categorical=listed(categorical),
            duplicates=duplicates.value if duplicates else None,
            clip=clip,
            neighbor_means=neighbor_means,
            replace=replace,
            seed=seed,
            scratch=scratch,
            progress=progress,
        )
    print(report)


@app.command()
def create(
    graph: Annotated[str, Argument(help="The new graph's name.")],
    features: Annotated[str, Option(help="How many features each node has. With types: user=2,shop=0.")],
    directed: Directed = False,
    relation: Annotated[
        list[str] | None,
        Option(metavar="SOURCE:NAME:TARGET", help="A relation between two types. Repeat it for more."),
    ] = None,
    weighted: Annotated[bool, Option("--weighted", help="Edges have weights.")] = False,
    duplicates: Annotated[
        DuplicatesChoice | None, Option(help="Whether a repeated edge counts each time.")
    ] = None,
    edge_ids: Annotated[bool, Option("--edge-ids", help="Edges have ids.")] = False,
    edge_features: Annotated[int, Option(help="How many features each edge has.")] = 0,
    times: Annotated[bool, Option("--times", help="Edges have times. A window implies it.")] = False,
    window: Window = None,
    neighbor_means: NeighborMeans = True,
    seed: Seed = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Create an empty graph, to be filled through POST /graphs/{graph}/changes."""
    from constgnn.operations.changes import create_graph
    from constgnn.operations.schemas.stores import CreateBody
    from constgnn.python.interface import to_content

    try:
        widths = {name: int(count) for name, _, count in (each.rpartition("=") for each in listed(features))}
        relations = [
            dict(zip(("source", "name", "target"), each.split(":"), strict=True)) for each in relation or ()
        ]
    except ValueError:
        raise InvalidRequest(
            "--features is like 8 or user=2,shop=0, and --relation like user:pays:shop"
        ) from None
    body: dict[str, object] = {
        "features": widths.get("", widths),
        "relations": relations,
        "directed": directed,
    }
    body |= {"weighted": weighted, "duplicates": duplicates, "neighbor_means": neighbor_means, "seed": seed}
    body |= {"edge_ids": edge_ids, "edge_features": edge_features, "times": times, "window": window}
    with (place := open_home(home, store_url)).store as store:
        create_graph(place, CreateBody.parse(to_content(body)), graph)
        print(f"Created {summary(info := store.open(graph).info)}, {info.width:,} features a node.")


@app.command()
def drop(
    graph: Annotated[str, Argument(help="The graph's name.")], home: Home = None, store_url: StoreUrl = None
) -> None:
    """Delete a graph. A later one of this name goes on from its version number."""
    from constgnn.operations.changes import drop_graph

    with (place := open_home(home, store_url)).store:
        drop_graph(place, graph)
    print(f"Dropped graph {graph!r}.")


def summary(info: "GraphInfo") -> str:
    return (
        f"graph {info.name!r}, version {info.version}, with {info.nodes:,} nodes and {info.edge_count:,} "
        f"{'directed' if info.directed else 'undirected'} edges"
    )
