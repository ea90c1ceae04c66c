"""The command that brings in a model."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from constgnn.cli.options import GraphName, Home, ModelName, StoreUrl, WithIndex, open_home
from constgnn.cli.saving import save_sage

app = Typer()


@app.command()
def import_model(
    weights: Annotated[Path, Argument(help="A state_dict, as .safetensors or .pt.")],
    source: Annotated[str, Option("--from", help="The library that trained it: pyg or dgl.")],
    aggregator: Annotated[
        str,
        Option(help="mean; gcn, a mean that includes the node itself; pool (max); symmetric, for GCNConv."),
    ],
    activation: Annotated[str, Option(help="Between layers: relu, sigmoid, tanh or none.")],
    final_activation: Annotated[
        str,
        Option(help="After the last convolution, before any head. softmax or log_softmax ends a classifier."),
    ] = "none",
    normalize: Annotated[str, Option(help="The layers that are L2-normalised: none, last or all.")] = "none",
    normalize_at: Annotated[
        str | None,
        Option(
            help="before the activation, like normalize=True, or after it, like F.normalize at the end.",
            show_default="before for pyg, after for dgl",
        ),
    ] = None,
    batch_norm_at: Annotated[str, Option(help="before the activation, or after it.")] = "before",
    batch_norm_eps: Annotated[float, Option(help="The eps of the BatchNorm layers.")] = 1e-5,
    classes: Annotated[
        str,
        Option(
            help="Names of the outputs, comma-separated. Without a head, it makes them logits.",
            show_default="0,1,... with a head",
        ),
    ] = "",
    model: ModelName = "default",
    index: WithIndex = None,
    graph: GraphName = "default",
    home: Home = None,
    store_url: StoreUrl = None,
    expected: Annotated[
        Path | None,
        Option(help="A .npy of your own code's outputs on --graph. A model that differs is not saved."),
    ] = None,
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
        classes=[
            name.strip() for row in csv.reader(classes.splitlines(), skipinitialspace=True) for name in row
        ],
    )
    with (place := open_home(home, store_url)).store:
        outputs = read_matrix(expected) if expected else None
        described, notes = save_sage(place, model, sage, graph, index, trusted=False, expected=outputs)
    print(f"Imported {described}", *steps, *notes, sep="\n")
