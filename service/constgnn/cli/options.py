"""Options that several commands take. Those that default to None come from `Settings`."""

from pathlib import Path
from typing import Annotated

from typer import Option

Home = Annotated[
    Path | None, Option(help="Folder of the models and the embedded store.", show_default="your data folder")
]
StoreUrl = Annotated[
    str | None,
    Option(
        "--store",
        help="The URL of a Redis or Neo4j store.",
        show_default="embedded",
    ),
]
GraphName = Annotated[str, Option("--graph", envvar="CONSTGNN_GRAPH", help="The graph's name.")]
ModelName = Annotated[str, Option("--model", envvar="CONSTGNN_MODEL", help="The model's name, or name@hash.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.", show_default="auto")]
Port = Annotated[int | None, Option(help="0 picks a free port.", show_default="8000")]
MaxQueries = Annotated[
    int | None, Option(help="The most that one answer may spend.", show_default="10000000")
]
Epsilon = Annotated[float, Option(help="The largest error allowed. 0 asks for the exact answer.")]
Delta = Annotated[float, Option(help="The chance allowed that the error is larger.")]
Seed = Annotated[int | None, Option(min=0, max=2**64 - 1, help="Drives every draw.")]
