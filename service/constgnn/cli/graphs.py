"""Commands that put graphs into a store."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import GraphName, Home, Seed, StoreUrl
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_name

if TYPE_CHECKING:
    from constgnn_storage.store import LoadReport

app = Typer()


@app.command()
def load(
    edges: Annotated[Path, Argument(help="A table of source and target, or a .npy of shape (2, m).")],
    features: Annotated[
        Path | None, Option(help="A table with the id first, or a .npy whose row i is node i.")
    ] = None,
    graph: GraphName = "default",
    directed: Annotated[bool, Option("--directed", help="A node aggregates only the edges into it.")] = False,
    header: Annotated[
        bool | None,
        Option(help="Whether a text table's first row names its columns.", show_default="detected"),
    ] = None,
    neighbor_means: Annotated[
        bool, Option(help="Keep hubs' mean neighbour features: cheaper answers.")
    ] = True,
    replace: Annotated[bool, Option("--replace", help="Replace a graph of this name.")] = False,
    seed: Seed = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Load a graph from CSV, Parquet or .npy files. It is published whole or not at all."""
    from constgnn.home import open_store
    from constgnn.settings import read_settings
    from constgnn_storage.readers import read_graph
    from constgnn_storage.store import MEAN_THRESHOLD

    settings = read_settings(home=home, store=store_url)
    store, folder = open_store(settings), settings.home.expanduser()
    if check_name(graph, "graph") in store.names() and not replace:
        raise InvalidRequest(f"graph {graph!r} exists: pass --replace, or another --graph")
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the store, since the system's temporary folder may live in memory.
    with tempfile.TemporaryDirectory(prefix=".load-", dir=folder) as scratch, progress_bars() as progress:
        data = read_graph(
            edges, features, scratch=Path(scratch), directed=directed, header=header, progress=progress
        )
        threshold = MEAN_THRESHOLD if neighbor_means else None
        report = store.publish(
            graph, data, mean_threshold=threshold, replace=replace, seed=seed, progress=progress
        )
    _print_report(report, data.notes, as_pyg_holds_it=edges.suffix.lower() == ".npy")


def _print_report(report: "LoadReport", notes: tuple[str, ...], as_pyg_holds_it: bool) -> None:
    info = report.info
    print(
        f"Loaded graph {info.name!r}, version {info.version}: {info.nodes:,} nodes, {info.edges:,} "
        f"{'directed' if info.directed else 'undirected'} edges, {report.self_loops:,} of them self-loops, "
        f"{info.width:,} features within radius {info.ball.radius:.4g}."
    )
    for note in notes:
        print(f"note: {note}")
    if report.duplicates:
        print(
            f"warning: {report.duplicates:,} duplicate edges were collapsed. PyG counts each copy, so its "
            "embeddings differ unless you coalesce its edge_index."
        )
    if report.one_way and as_pyg_holds_it:
        print(
            f"warning: {report.one_way:,} edges are listed one way only and were taken as undirected. "
            "PyG follows them one way: pass --directed to do the same."
        )
