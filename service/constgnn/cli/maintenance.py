"""Commands that look after a stored graph."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.graphs import summary
from constgnn.cli.options import GraphName, Home, StoreUrl, open_home
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.scratch import sweep_scratch

app = Typer()
_WORTH_SHRINKING = 0.95


@app.command()
def copy(
    to: Annotated[str, Option(help="A store's URL, or a home folder for its embedded store.")],
    graph: GraphName = "default",
    new_name: Annotated[str | None, Option("--as", help="The copy's name.", show_default="the same")] = None,
    replace: Annotated[bool, Option("--replace", help="Replace a graph of that name.")] = False,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Copy one version of a graph to another store, where it gives the same answers for the same seed."""
    if not to:
        raise InvalidRequest("--to is empty: give a store's URL or a folder")
    # A mistyped URL must not become a folder, least of all one named after a password.
    is_url = ":" in to and not Path(to).is_absolute()
    place = (None, to) if is_url else (Path(to), "")
    with (
        open_home(home, store_url).store as store,
        open_home(home).scratch() as scratch,
        open_home(*place).store as target,
        progress_bars() as progress,
    ):
        info = store.copy(
            graph, target, new_name=new_name, replace=replace, scratch=scratch, progress=progress
        )
    print(f"Copied to {summary(info)}.")


@app.command()
def check(
    graph: GraphName = "default",
    repair: Annotated[bool, Option("--repair", help="Correct what differs. Writers wait meanwhile.")] = False,
    shrink: Annotated[bool, Option("--shrink", help="Repair, and shrink the feature radius to fit.")] = False,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Check a graph's lists, means, indexes and feature radius. Exit with 1 if anything is wrong."""
    from constgnn_storage.stores.check import check_graph

    with (
        open_home(home, store_url).store as store,
        open_home(home).scratch() as scratch,
        progress_bars() as progress,
    ):
        report = check_graph(store, graph, repair=repair, shrink=shrink, scratch=scratch, progress=progress)
    print(f"Checked {summary(report.info)}: {'it is damaged' if report.findings else 'it is clean'}.")
    for finding in report.findings:
        print(f"problem: {finding}")
    if not report.written:
        for index in (each for each in report.stale if each.outdated):
            print(f"note: the index of model {index.owner} is outdated and unused. --repair builds it.")
    if report.written:
        done = (
            "Repaired it"
            if report.findings
            else "Built its indexes"
            if report.stale
            else "Shrank its feature ball"
        )
        print(f"{done}: version {report.written.version} has radius {report.written.ball.radius:.4g}.")
    elif report.findings:
        if report.repairable:
            print("Run again with --repair to correct this.")
        raise Exit(1)
    elif report.smallest_radius < _WORTH_SHRINKING * report.info.ball.radius:
        print(
            f"note: --shrink would take the radius from {report.info.ball.radius:.4g} to "
            f"{report.smallest_radius:.4g}, which makes sampled answers cheaper."
        )


@app.command()
def limit(
    radius: Annotated[str, Argument(help="A number, or none.")],
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Limit how far new features may lie from the centre of the others. Writes beyond it are refused."""
    try:
        number = None if radius.lower() == "none" else float(radius)
    except ValueError:
        raise InvalidRequest(f"a radius limit is a number or 'none', not {radius!r}") from None
    from constgnn.operations.changes import configure_graph
    from constgnn.operations.schemas.stores import SettingsBody

    with (place := open_home(home, store_url)).store:
        entry = configure_graph(place, SettingsBody.model_construct(radius_limit=number), graph)
    stated = "no radius limit" if number is None else f"the radius limit {number:g}"
    print(
        f"Graph {graph!r}, version {entry['version']}, has radius {entry['feature_radius']:.4g} and {stated}."
    )


@app.command()
def window(
    span: Annotated[str, Argument(help="A number in the times' unit, a span such as 90d, or none.")],
    drop_idle: Annotated[bool | None, Option(help="Remove a node when its last edge expires.")] = None,
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Set how long a graph keeps its edges. Those that are older leave at once."""
    from constgnn_storage.writes import Changes

    settings = {"window": None if span.lower() == "none" else span}
    with open_home(home, store_url).store as store:
        idle = {} if drop_idle is None else {"drop_idle": drop_idle}
        info = store.apply(graph, Changes(settings={**settings, **idle}))
    print(f"Graph {graph!r}, version {info.version}, has {info.edge_count:,} edges and the window {span}.")


@app.command()
def compact(graph: GraphName = "default", home: Home = None, store_url: StoreUrl = None) -> None:
    """Rewrite an embedded graph's files without its log of changes, and erase removed nodes."""
    from constgnn_storage.stores.embedded import EmbeddedStore

    with (place := open_home(home, store_url)).store as store, progress_bars() as progress:
        if not isinstance(store, EmbeddedStore):
            raise InvalidRequest("only the embedded store has a log to compact")
        sweep_scratch(place.folder)
        info = store.compact(graph, progress)
    print(f"Compacted {summary(info)}.")
