"""Commands that train a model."""

import signal
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from constgnn.cli.display import progress_bars
from constgnn.cli.options import (
    Device,
    GraphName,
    Home,
    IdColumn,
    LabelColumn,
    NodeType,
    Promote,
    Seed,
    Separator,
    StoreUrl,
    WithIndex,
    open_home,
)
from constgnn.cli.saving import save_sage
from constgnn_models.training.recipe import Recipe
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from constgnn.operations import home as homes
    from constgnn_models.codec import AnyModel
    from constgnn_models.registry import Registry
    from constgnn_storage.graph.data import Progress

_CLASSES_SHOWN = 20

app, kinds = Typer(), Typer(help="Train a model.", no_args_is_help=True)
app.add_typer(kinds, name="train")


@kinds.command()
def sage(
    labels: Annotated[
        Path | None, Option(help="A table of id and label. Without it, embeddings are learnt from the edges.")
    ] = None,
    graph: GraphName = "default",
    model: Annotated[str, Option(envvar="CONSTGNN_MODEL", help="The model's name.")] = "default",
    aggregator: Annotated[
        str, Option(help="The aggregation: mean, or gcn to include the node itself.")
    ] = Recipe.aggregator,
    layers: Annotated[int, Option(help="The depth. Each layer multiplies the cost.")] = Recipe.layers,
    hidden: Annotated[int, Option(help="The width of each layer, and of the embedding.")] = Recipe.hidden,
    activation: Annotated[str, Option(help="The activation: relu, sigmoid or tanh.")] = Recipe.activation,
    max_norm: Annotated[
        float | None,
        Option(
            help="The largest operator norm of a saved matrix, or inf. Lower makes answers cheaper.",
            show_default="a bound that follows the features' scale",
        ),
    ] = Recipe.max_norm,
    steps: Annotated[int, Option(help="The most steps to take.")] = Recipe.steps,
    batch: Annotated[int, Option(help="How many examples each step uses.")] = Recipe.batch,
    fanout: Annotated[int, Option(help="How many neighbours a node samples in each layer.")] = Recipe.fanout,
    learning_rate: Annotated[float, Option(help="AdamW's learning rate.")] = Recipe.learning_rate,
    weight_decay: Annotated[float, Option(help="AdamW's weight decay.")] = Recipe.weight_decay,
    dropout: Annotated[float, Option(help="The rate of dropout.")] = Recipe.dropout,
    validation: Annotated[
        float, Option(help="The share of the examples that is held out for validation.")
    ] = Recipe.validation,
    patience: Annotated[int, Option(help="Stop after this many validations with no gain.")] = Recipe.patience,
    seed: Seed = Recipe.seed,
    index: WithIndex = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
    relation: Annotated[
        str | None, Option(help="On a graph with types and without --labels: the relation to learn from.")
    ] = None,
    node_type: NodeType = None,
    label_column: LabelColumn = None,
    id_column: IdColumn = None,
    separator: Separator = None,
    promote: Promote = True,
) -> None:
    """Train a GraphSAGE on a stored graph, for /embed and, with --labels, for /classify-node."""
    _need_labels(labels, node_type, label_column, id_column, separator)
    recipe = Recipe(
        layers=layers,
        hidden=hidden,
        aggregator=aggregator.lower(),
        activation=activation.lower(),
        max_norm=max_norm,
        steps=steps,
        batch=batch,
        fanout=fanout,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        dropout=dropout,
        validation=validation,
        patience=patience,
        seed=seed or 0,
        relation=relation,
    )
    with _stoppable(model) as progress:
        from constgnn_models.training.trainer import train
        from constgnn_storage.readers import Columns, read_labels

        place = _prepare(home, store_url, device)
        place.registry.check_kind(model, "gnn")
        with place.store as store:
            labelled = None
            if labels:
                columns = Columns(id=id_column, label=label_column, separator=separator)
                vertices, texts = read_labels(labels, stored := store.open(graph), _note, columns, node_type)
                labelled = dict(zip(stored.ids(vertices), texts, strict=True))
            trained = train(partial(store.open, graph), labelled, recipe, place.settings.device, progress)
    with (place := _prepare(home, store_url, device)).store:
        described, notes = save_sage(place, model, trained.model, graph, index, promote=promote)
    print(f"Trained {described}")
    if labelled:
        _print_labels(labelled.values(), trained.model.classes)
    kept = f"Kept step {trained.step:,} of {trained.steps:,}."
    if trained.score is None or trained.baseline is None:
        print(f"{kept} No example was held out, so its quality is not known.")
    elif labelled:
        print(kept, _accuracy(trained.score, trained.baseline, trained.held_out, len(labelled)))
    else:
        print(
            f"{kept} Learnt from edges, without labels. On {trained.held_out:,} draws of held-out edges, a "
            f"neighbour scores above a random node {trained.score:.1%} of the time; chance is 50%."
        )
    for note in trained.notes:
        _note(note)
    for line in notes:
        print(line)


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
    radius: Annotated[int, Option(min=1, help="How many hops a sampled neighbourhood (a ball) reaches.")] = 2,
    branching: Annotated[int, Option(min=1, help="How many neighbours a node samples at each hop.")] = 5,
    balls: Annotated[int, Option(min=1, help="How many balls make up one sample of the graph.")] = 3,
    inputs: Annotated[str, Option(help="A node's input: none, degree, labels, features or auto.")] = "auto",
    epochs: Annotated[int, Option(min=1, help="How many passes to make over the examples.")] = 60,
    hidden: Annotated[int, Option(min=2, max=1024, help="The GIN's width.")] = 64,
    layers: Annotated[int, Option(min=1, max=16, help="The GIN's depth.")] = 3,
    validation: Annotated[
        float, Option(min=0, max=0.9, help="The share that is held out for validation.")
    ] = 0.1,
    seed: Seed = 0,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
    draws: Annotated[
        int, Option(min=1, max=32, help="How many samples of an example the loss averages.")
    ] = 1,
    label_column: LabelColumn = None,
    id_column: IdColumn = None,
    separator: Separator = None,
    promote: Promote = True,
) -> None:
    """Train an RBS-GNN on random balls, for /classify-graph or, with --labels, for /classify-node."""
    if (dataset is None) == (labels is None):
        raise InvalidRequest("name a TUDataset folder, or pass --labels for a stored graph, but not both")
    _need_labels(labels, label_column, id_column, separator)

    name, inputs = model or ("default" if labels else "rbs"), inputs.lower()
    with _stoppable(name) as progress, ExitStack() as stack:
        from constgnn_models.random_balls import training
        from constgnn_models.random_balls.model import Shape
        from constgnn_storage.readers import Columns, read_collection, read_labels

        place = _prepare(home, store_url, device)
        shape = Shape(radius, branching, balls, rooted=labels is not None)
        place.registry.check_kind(name, shape.kind)
        if dataset:
            collection, inputs = read_collection(dataset, inputs, _note)
            examples = training.Examples.of_graphs(collection)
        elif labels:
            stored = stack.enter_context(place.store).open(graph)
            columns = Columns(id=id_column, label=label_column, separator=separator)
            examples = training.Examples.of_nodes(stored, *read_labels(labels, stored, _note, columns))
            if inputs == "auto":
                inputs = "features" if stored.info.width else "degree"
        recipe = training.RbsRecipe(
            epochs, hidden, layers, validation=validation, seed=seed or 0, draws=draws
        )
        trained = training.train(examples, shape, inputs, recipe, place.settings.device, progress)
    _save(place.registry, name, trained.model, promote)
    _print_labels(examples.labels, trained.model.classes)
    if trained.accuracy is None or trained.majority is None:
        print("No example was held out, so the last epoch was kept and its accuracy is not known.")
    else:
        scored = _accuracy(trained.accuracy, trained.majority, trained.held_out, len(examples.labels))
        print(f"Kept epoch {trained.epoch} of {epochs}. {scored}")


def _need_labels(labels: Path | None, *options: str | None) -> None:
    if labels is None and any(options):
        raise InvalidRequest("--node-type, --label-column, --id-column and --separator go with --labels")


def _prepare(home: Path | None, store_url: str | None, device: str | None) -> "homes.Home":
    import torch

    torch.set_num_threads(1)  # the products are small, and the weights then repeat on any number of cores
    return open_home(home, store_url, device=device)


def _save(registry: "Registry", name: str, model: "AnyModel", promote: bool) -> None:
    from constgnn.operations.listings import describe_model, model_line

    registry.vouch(saved := registry.put(name, model))
    if promote:
        registry.promote(saved)
    print(f"Trained {model_line(describe_model(registry, '@'.join(saved)))}")


def _note(text: str) -> None:
    print(f"Note: {text}")


def _print_labels(labels: Iterable[str], classes: Sequence[str]) -> None:
    counts = Counter(labels)
    shown = ", ".join(f"{label!r} ({counts[label]:,})" for label in classes[:_CLASSES_SHOWN])
    print(f"Labels: {shown}{', ...' if len(counts) > _CLASSES_SHOWN else '.'}")


def _accuracy(accuracy: float, majority: float, held_out: int, examples: int) -> str:
    return (
        f"Validation accuracy {accuracy:.1%} on {held_out:,} of {examples:,} examples; the commonest label "
        f"scores {majority:.1%}."
    )


@contextmanager
def _stoppable(name: str) -> Iterator["Progress"]:
    """Progress bars for work that Ctrl-C or `kill` may end, with a message and the shell's usual status."""
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def report(stage: str, done: int, total: int) -> None:
        if received:  # raised inside a finalizer or a compiler's callback, the first was swallowed
            raise KeyboardInterrupt
        show(stage, done, total)

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with progress_bars() as show:
            yield report
    except BaseException:
        if not received:
            raise
        print(f"Training was interrupted. Nothing was saved: model {name!r} is as it was.", file=sys.stderr)
        raise Exit(128 + received[0]) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
