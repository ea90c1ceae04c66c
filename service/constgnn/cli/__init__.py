"""The command line. Commands import what is slow (torch, numba, pydantic) only when they run."""

import sys

import typer

from constgnn.cli import embed, graphs, models, serve
from constgnn_storage.errors import ConstgnnError

app = typer.Typer(
    help="Graph neural network answers with a proven error bound, at a cost that ignores the graph's size.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.demo)
app.command()(graphs.load)
app.command()(models.import_model)
app.command()(models.verify)
app.command()(models.inspect)
app.command()(embed.embed)
app.command()(serve.serve)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="constgnn")
    except (ConstgnnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
