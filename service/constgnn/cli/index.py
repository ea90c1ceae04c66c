"""The command that builds or drops an index."""

from typing import Annotated

from typer import Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import Device, GraphName, Home, ModelName, StoreUrl, open_home
from constgnn_storage.errors import InvalidRequest

app = Typer()


@app.command()
def index(
    graph: GraphName = "default",
    model: ModelName = "default",
    tolerance: Annotated[
        float | None,
        Option(
            help="The largest error of an answer from the index. A lower one makes writes slower.",
            show_default="a hundredth of the typical norm",
        ),
    ] = None,
    drop: Annotated[bool, Option("--drop", help="Delete the model's index.")] = False,
    sole_writer: Annotated[
        bool,
        Option("--sole-writer", help="For an attached Neo4j graph: promise that only constgnn changes it."),
    ] = False,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Store each node's embedding under a model. Every write then keeps it within the tolerance."""
    if drop and tolerance is not None:
        raise InvalidRequest("--drop takes no --tolerance: to change it, build the index again")
    from constgnn.operations.indexing import build_index, drop_index, index_line

    with (place := open_home(home, store_url, device=device)).store:
        if drop:
            print(
                f"Dropped the index of {' and '.join(drop_index(place, graph, model))} from graph {graph!r}."
            )
            return
        with progress_bars() as progress:
            entry = build_index(place, graph, model, tolerance, sole_writer, progress)
    print(index_line(graph, entry))
