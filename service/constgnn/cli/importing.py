"""The command that brings in a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from constgnn.cli.options import Home, ModelName
from constgnn_storage.errors import InvalidRequest

app = Typer()


@app.command()
def import_model(
    weights: Annotated[Path, Argument(help="A state_dict, as .safetensors or .pt.")],
    source: Annotated[str, Option("--from", help="The library that trained it: pyg.")],
    aggregator: Annotated[str, Option(help="mean, or gcn for a mean that includes the node itself.")],
    activation: Annotated[str, Option(help="Between layers: relu, sigmoid, tanh or none.")],
    final_activation: Annotated[str, Option(help="After the last layer.")] = "none",
    normalize: Annotated[str, Option(help="L2-normalised layers. Only none can be served.")] = "none",
    model: ModelName = "default",
    home: Home = None,
) -> None:
    """Import GraphSAGE weights. A state_dict does not say how it was used, so run `verify` afterwards."""
    if source.lower() != "pyg":
        raise InvalidRequest(f"cannot import from {source!r}: the only source is pyg")
    if normalize.lower() != "none":
        raise InvalidRequest("cannot reproduce L2-normalised layers (normalize=True)")

    from constgnn.catalog import describe_model, model_line
    from constgnn.home import open_registry
    from constgnn.settings import read_settings
    from constgnn_models.pyg import from_pyg, read_state_dict

    state = read_state_dict(weights)
    sage, names = from_pyg(state, aggregator.lower(), activation.lower(), final_activation.lower())
    registry = open_registry(read_settings(home=home))
    saved = registry.save(model, sage)
    print(f"Imported {model_line(describe_model(registry, '@'.join(saved)))}")
    print(f"Layers in order: {', '.join(name or 'the one SAGEConv' for name in names)}.")
    print("Check the flags against your own embeddings with: constgnn verify --expected Z.npy")
