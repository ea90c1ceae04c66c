"""The commands that bring in a model, and choose the version that is served."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import Device, GraphName, Home, ModelName, Promote, StoreUrl, WithIndex, open_home
from constgnn.cli.saving import save_sage
from constgnn_storage.errors import InvalidRequest

app = Typer()
Classes = Annotated[
    str,
    Option(
        help="Names of the outputs, comma-separated. Without a head, it makes them logits.",
        show_default="0,1,... with a head",
    ),
]
Expected = Annotated[
    Path | None,
    Option(help="A .npy of your own code's outputs on --graph. A model that differs is not saved."),
]


@app.command()
def import_model(
    weights: Annotated[Path, Argument(help="A state_dict, as .safetensors or .pt.")],
    source: Annotated[str, Option("--from", help="The library that trained it: pyg or dgl.")],
    aggregator: Annotated[
        str,
        Option(
            help="The aggregation: mean, gcn (a mean with self-loops), pool (max) or symmetric (GCNConv)."
        ),
    ],
    activation: Annotated[str, Option(help="The activation between layers: relu, sigmoid, tanh or none.")],
    final_activation: Annotated[
        str,
        Option(help="After the last convolution, before any head. softmax or log_softmax ends a classifier."),
    ] = "none",
    normalize: Annotated[str, Option(help="The layers that are L2-normalised: none, last or all.")] = "none",
    normalize_at: Annotated[
        str | None,
        Option(
            help="Whether L2 normalisation comes before the activation (normalize=True) or after it.",
            show_default="before for pyg, after for dgl",
        ),
    ] = None,
    batch_norm_at: Annotated[
        str, Option(help="Whether BatchNorm comes before or after the activation.")
    ] = "before",
    batch_norm_eps: Annotated[float, Option(help="The eps of the BatchNorm layers.")] = 1e-5,
    classes: Classes = "",
    model: ModelName = "default",
    index: WithIndex = None,
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
    expected: Expected = None,
    promote: Promote = True,
) -> None:
    """Import GraphSAGE or GCN weights. A state_dict does not say how it was used, so pass --expected too."""
    from constgnn_models.importers import from_state_dict, read_state_dict
    from constgnn_storage.readers import read_matrix

    sage, steps = from_state_dict(
        read_state_dict(weights),
        source,
        aggregator,
        activation,
        final_activation,
        normalize=normalize,
        normalize_at=normalize_at,
        batch_norm_at=batch_norm_at,
        batch_norm_eps=batch_norm_eps,
        classes=_names(classes),
    )
    with (place := open_home(home, store_url)).store:
        outputs = read_matrix(expected) if expected else None
        described, notes = save_sage(
            place, model, sage, graph, index, trusted=False, expected=outputs, promote=promote
        )
    print(f"Imported {described}", *steps, *notes, sep="\n")


@app.command()
def import_module(
    target: Annotated[
        str,
        Argument(help="Your class, or a function that returns the module, as FILE.py:NAME or MODULE:NAME."),
    ],
    weights: Annotated[
        Path | None, Argument(help="A state_dict or a checkpoint. Leave it out if NAME loads its own.")
    ] = None,
    arguments: Annotated[str, Option(help="What NAME is called with, as a JSON object.")] = "{}",
    forward: Annotated[
        str | None, Option(help="The method that takes x and edge_index.", show_default="forward")
    ] = None,
    head: Annotated[
        str | None,
        Option(
            help="What the outputs are: one of several classes, any number of labels, or just values.",
            show_default="by its last steps",
        ),
    ] = None,
    classes: Classes = "",
    expected: Expected = None,
    model: ModelName = "default",
    index: WithIndex = None,
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
    ids: Annotated[
        Path | None,
        Option(help="The nodes of an nn.Embedding's rows: a JSON list, or an object with one for each type."),
    ] = None,
    relations: Annotated[
        str, Option(help="The relations that an edge_type of 0, 1, 2, ... stands for, comma-separated.")
    ] = "",
    promote: Promote = True,
) -> None:
    """Import a PyG model from its class and its weights. It runs your code once, and stores none of it."""
    from constgnn.operations.saving import graph_if_any
    from constgnn_models.importers import from_module, read_module
    from constgnn_storage.readers import read_matrix

    module = read_module(target, _keywords(arguments), weights)
    if forward and not hasattr(module, forward):
        raise InvalidRequest(f"{type(module).__name__} has no method {forward!r}")
    with (place := open_home(home, store_url)).store:
        stored, outputs = graph_if_any(place, graph), read_matrix(expected) if expected else None
        made, steps = from_module(
            module,
            classes=_names(classes),
            forward=forward,
            head=head,
            graph=stored,
            ids=_row_ids(ids),
            relations=_names(relations),
        )
        described, notes = save_sage(place, model, made, graph, index, expected=outputs, promote=promote)
    print(f"Imported {described}", *steps, *notes, sep="\n")


@app.command()
def promote(
    version: Annotated[str, Argument(metavar="NAME@VERSION", help="`constgnn inspect` lists the versions.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and stop.")] = False,
    graph: GraphName = "default",
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Serve a staged or an earlier version of a model. It is first indexed wherever the served one is."""
    from constgnn.operations.indexing import promote_version

    with (place := open_home(home, store_url, device=device)).store, progress_bars() as progress:
        model = promote_version(place, version, graph, print, dry_run, progress)
    print("Nothing was changed." if dry_run else f"Model {model.name!r} now serves version {model.version}.")


def _names(classes: str) -> list[str]:
    return [name.strip() for row in csv.reader(classes.splitlines(), skipinitialspace=True) for name in row]


def _row_ids(path: Path | None) -> dict[str, list[str]]:
    from pydantic import StrictInt, TypeAdapter

    ids = list[StrictInt | str]
    try:
        read = (
            TypeAdapter(ids | dict[str, ids]).validate_python(json.loads(path.read_bytes())) if path else {}
        )
    except ValueError:
        raise InvalidRequest(f'{path} must hold JSON such as ["a", "b"], or {{"user": [1, 2]}}') from None
    return {
        name: list(map(str, own)) for name, own in (read if isinstance(read, dict) else {"": read}).items()
    }


def _keywords(text: str) -> dict[str, Any]:
    try:
        keywords = json.loads(text)
    except ValueError:
        keywords = None
    if not isinstance(keywords, dict):
        raise InvalidRequest(f"""--arguments takes a JSON object, such as '{{"hidden": 64}}', not {text!r}""")
    return keywords
