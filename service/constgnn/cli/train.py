"""Commands that train a model."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import Device, GraphName, Home, Seed, StoreUrl
from constgnn_storage.errors import InvalidRequest

_CLASSES_SHOWN = 20

app, kinds = Typer(), Typer(help="Train a model.", no_args_is_help=True)
app.add_typer(kinds, name="train")


@kinds.command()
def rbs(
    dataset: Annotated[Path | None, Argument(help="A TUDataset folder, for a graph classifier.")] = None,
    labels: Annotated[
        Path | None, Option(help="A table of id and label, for a node classifier on --graph.")
    ] = None,
    graph: GraphName = "default",
    model: Annotated[
        str | None, Option(help="The model's name.", show_default="rbs, or with --labels default")
    ] = None,
    radius: Annotated[int, Option(min=1, help="Rounds of sampling in a ball.")] = 2,
    branching: Annotated[int, Option(min=1, help="Neighbours that each entry draws in a round.")] = 5,
    balls: Annotated[int, Option(min=1, help="Balls in a draw.")] = 3,
    inputs: Annotated[str, Option(help="Of a vertex: none, degree, labels, features or auto.")] = "auto",
    epochs: Annotated[int, Option(min=1)] = 60,
    hidden: Annotated[int, Option(min=2, max=1024, help="The GIN's width.")] = 64,
    layers: Annotated[int, Option(min=1, max=16, help="The GIN's depth.")] = 3,
    validation: Annotated[float, Option(min=0, max=0.9, help="The share held out to pick the epoch.")] = 0.1,
    seed: Seed = 0,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Train an RBS-GNN on random balls, for /classify-graph or, with --labels, for /classify-node."""
    if (dataset is None) == (labels is None):
        raise InvalidRequest("name a TUDataset folder, or pass --labels for a stored graph, but not both")

    import torch

    from constgnn.catalog import describe_model, model_line
    from constgnn.home import open_registry, open_store
    from constgnn.settings import read_settings
    from constgnn_models.balls.model import Shape
    from constgnn_models.balls.training import Examples, Recipe, train
    from constgnn_storage.readers import read_collection, read_labels

    settings = read_settings(home=home, store=store_url, device=device)
    shape, registry = Shape(radius, branching, balls, rooted=labels is not None), open_registry(settings)
    name, inputs = model or ("default" if labels else "rbs"), inputs.lower()
    registry.check_kind(name, shape.kind)
    recipe = Recipe(epochs=epochs, hidden=hidden, layers=layers, validation=validation, seed=seed or 0)
    torch.set_num_threads(1)  # the products are small, and the weights then repeat on any number of cores
    with ExitStack() as stack:
        if dataset:
            collection, inputs = read_collection(dataset, inputs)
            examples = Examples.of_graphs(collection)
        elif labels:
            stored = stack.enter_context(open_store(settings)).open(graph)
            examples = Examples.of_nodes(stored, *read_labels(labels, stored))
            if inputs == "auto":
                inputs = "features" if stored.info.width else "degree"
        trained = train(
            examples, shape, inputs, recipe, settings.device, stack.enter_context(progress_bars())
        )
    saved = registry.save(name, trained.model)
    print(f"Trained {model_line(describe_model(registry, '@'.join(saved)))}")
    counts = Counter(examples.labels)
    shown = ", ".join(f"{label!r} ({counts[label]:,})" for label in trained.model.classes[:_CLASSES_SHOWN])
    print(f"Labels: {shown}{', ...' if len(counts) > _CLASSES_SHOWN else '.'}")
    if trained.held_out:
        print(
            f"Kept epoch {trained.epoch} of {epochs}. Validation accuracy {trained.accuracy:.1%} on "
            f"{trained.held_out:,} of {len(examples.labels):,} examples; the commonest label scores "
            f"{trained.majority:.1%}."
        )
    else:
        print("No example was held out, so the last epoch was kept and its accuracy is not known.")
