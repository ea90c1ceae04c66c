"""Options that several commands take, and what they open. Those that default to None come from `Settings`."""

import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from constgnn.operations import engine, home

Home = Annotated[
    Path | None,
    Option(help="The folder that holds the models and the embedded store.", show_default="your data folder"),
]
StoreUrl = Annotated[
    str | None, Option("--store", help="The URL of a Redis or Neo4j store.", show_default="embedded")
]
GraphName = Annotated[str, Option("--graph", envvar="CONSTGNN_GRAPH", help="The graph's name.")]
ModelName = Annotated[str, Option("--model", envvar="CONSTGNN_MODEL", help="The model's name, or name@hash.")]
Device = Annotated[
    str | None, Option(help="Where to compute: auto, cpu, cuda or cuda:N.", show_default="auto")
]
Port = Annotated[int | None, Option(help="The port to listen on. 0 picks a free one.", show_default="8000")]
MaxQueries = Annotated[
    int | None,
    Option(help="The most reads of the graph (queries) that one answer may make.", show_default="10000000"),
]
Epsilon = Annotated[float, Option(help="The largest error allowed. 0 asks for the exact answer.")]
Delta = Annotated[float, Option(help="The chance allowed that the error is larger.")]
WithIndex = Annotated[
    bool | None,
    Option(
        "--index/--no-index",
        help="Index the model on --graph before it is served, or leave every index as it is.",
        show_default="wherever the old version was indexed",
    ),
]
Promote = Annotated[
    bool, Option(help="Serve the new version at once. Otherwise it waits for `constgnn promote`.")
]
Separator = Annotated[
    str | None,
    Option(help="What separates the columns of a text table, such as :: or tab.", show_default="detected"),
]
LabelColumn = Annotated[
    str | None, Option(help="The column of labels in --labels, by name or by number from 1.")
]
IdColumn = Annotated[str | None, Option(help="The column of node ids in --labels.")]
NodeType = Annotated[str | None, Option(help="The type of the nodes in --labels, if their ids leave it out.")]
Seed = Annotated[int | None, Option(min=0, max=2**64 - 1, help="The seed of the random sampling.")]


def one_thread_a_product() -> None:
    """Whole batches run side by side, which beats splitting each small product. It must precede numpy."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def open_home(home: Path | None, store: str | None = None, **options: Any) -> "home.Home":
    from constgnn.operations.home import Home
    from constgnn.settings import read_settings

    return Home(read_settings(home=home, store=store, **options))


def open_engine(home: Path | None, store: str | None, **options: Any) -> "engine.Engine":
    from constgnn.operations.engine import Engine

    return Engine(open_home(home, store, **options).settings)


SourceColumn = Annotated[
    str | None, Option(help="The column of the edges' sources, by name or by number from 1.")
]
TargetColumn = Annotated[str | None, Option(help="The column of the edges' targets.")]
EdgeFeatureColumns = Annotated[
    str | None, Option(help="The columns to use as edge features: amount,fee or 3..9.")
]
TimeColumn = Annotated[
    str | None, Option(help="The column of the edges' times, as ISO 8601 dates or as numbers.")
]
Window = Annotated[
    str | None, Option(help="Drop an edge once it is this much older than the newest: a number, or 90d.")
]


def listed(names: str | None) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def features_of(text: str | None) -> Any:
    """`120.5,0.3` as a list, or `amount=120.5,channel=web` as a dict."""
    parts = [each.partition("=") for each in listed(text)]
    if parts and all(equals for _, equals, _ in parts):
        return {name.strip(): number_or_text(value) for name, _, value in parts}
    return [number_or_text("".join(each)) for each in parts] or None


def number_or_text(text: str) -> Any:
    """Digits with a leading zero, such as a postal code, are text."""
    try:
        return text if re.fullmatch(r"0\d+", text) or not math.isfinite(float(text)) else float(text)
    except ValueError:
        return text
