"""The command line. Commands import what is slow (torch, numba, pydantic) only when they run."""

import atexit
import gc
import sys

import typer

from constgnn.cli import (
    answers,
    distance,
    embed,
    evaluate,
    graphs,
    importing,
    index,
    maintenance,
    models,
    neo4j,
    serve,
    train,
)
from constgnn_storage.errors import ConstgnnError

_SELDOM = 200_000

app = typer.Typer(
    help="Graph neural network answers with a proven error bound, at a cost that ignores the graph's size.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (
    serve,
    graphs,
    importing,
    index,
    models,
    embed,
    answers,
    evaluate,
    train,
    distance,
    maintenance,
    neo4j,
):
    app.add_typer(commands.app)


def _leave_quickly() -> None:
    """torch's optimisers import triton, which reports all that is not collected as a leak."""
    (gc.unfreeze if "triton" in sys.modules else gc.freeze)()


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the collector would walk the libraries while they load, and again at the exit
        gc.set_threshold(_SELDOM)
        atexit.register(_leave_quickly)
    try:
        app(arguments, prog_name="constgnn")
    except (ConstgnnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
