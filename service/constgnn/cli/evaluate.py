"""Choosing an epsilon for a classifier, against known labels."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from constgnn.cli.answers import Label, Threshold
from constgnn.cli.display import print_table, progress_bars
from constgnn.cli.options import (
    Delta,
    Device,
    EdgeFeatureColumns,
    GraphName,
    Home,
    IdColumn,
    LabelColumn,
    MaxQueries,
    ModelName,
    NodeType,
    Seed,
    Separator,
    SourceColumn,
    StoreUrl,
    TargetColumn,
    TimeColumn,
    listed,
    open_engine,
)
from constgnn_storage.errors import InvalidRequest

EPSILONS = (0.2, 0.1, 0.05, 0.02, 0.01)

app = Typer()


@app.command()
def evaluate(
    labels: Annotated[Path, Option(help="A table of node ids, or of edges, with their true labels.")],
    epsilon: Annotated[
        list[float] | None,
        Option(
            help="An error to allow in each probability. Repeat it to compare several.",
            show_default="0.2 to 0",
        ),
    ] = None,
    threshold: Threshold = None,
    label: Label = None,
    delta: Delta = 0.05,
    nodes: Annotated[
        int, Option(min=1, help="The most labelled nodes or edges to ask about, picked at random.")
    ] = 2000,
    node_type: NodeType = None,
    label_column: LabelColumn = None,
    id_column: IdColumn = None,
    source_column: SourceColumn = None,
    target_column: TargetColumn = None,
    edge_feature_columns: EdgeFeatureColumns = None,
    time_column: TimeColumn = None,
    separator: Separator = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    seed: Seed = None,
    max_queries: MaxQueries = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Print a classifier's accuracy, AUC, share of certified answers and cost, at several epsilons."""
    import numpy as np

    from constgnn.operations.certificates import class_number
    from constgnn.operations.edges import asked_fields
    from constgnn.operations.evaluation import quality, trial
    from constgnn.operations.listings import describe_model
    from constgnn.operations.saving import unverified_lines
    from constgnn.operations.schemas.classes import NodesBody
    from constgnn.operations.schemas.edges import EdgesBody
    from constgnn.python.interface import to_content
    from constgnn_models.registry import ModelId
    from constgnn_storage.readers import Columns, read_labels
    from constgnn_storage.readers.labelled_edges import read_labelled_edges

    engine = open_engine(home, store_url, device=device, max_queries=max_queries)
    with engine.store:
        entry, stored = describe_model(engine.registry, model), engine.store.open(graph)
        if not (classes := entry["classes"] or entry.get("edge_classes")):
            raise InvalidRequest(f"model {model!r} has no classes, and so nothing to hold against labels")
        columns = Columns(
            source_column,
            target_column,
            id_column,
            label=label_column,
            separator=separator,
            time=time_column,
            edge_features=listed(edge_feature_columns),
        )
        kind = "nodes" if entry["classes"] else "edges"
        if decoder := getattr(engine.registry.load(engine.registry.resolve(model)), "decoder", None):
            edges, names = read_labelled_edges(
                labels, columns, decoder.ends, asked_fields(decoder, stored.info)
            )
        else:
            vertices, names = read_labels(
                labels, stored, lambda text: print(f"note: {text}"), columns, node_type
            )
        for name in sorted({*names, label or classes[0]}):
            class_number(model, classes, name)
        chosen = np.random.default_rng(0).permutation(len(names))[:nodes]
        truth = [names[at] for at in chosen]
        positive = label or (classes[1] if len(classes) == 2 else None)
        body: dict[str, object] = {
            "delta": delta,
            "graph": graph,
            "model": "{name}@{version}".format(**entry),
        }
        if decoder:
            body |= {"edges": [edges[at] for at in chosen], "create_nodes": True}
        else:
            body["nodes"] = stored.ids(vertices[chosen])
        body |= {"seed": seed, "threshold": threshold, "label": None if threshold is None else label}
        rows = []
        with progress_bars() as progress:
            for each in epsilon or ((*EPSILONS, 0) if "widths" in entry else EPSILONS):
                found = trial(
                    engine,
                    (EdgesBody if decoder else NodesBody).parse(to_content(body | {"epsilon": each})),
                    progress=progress,
                )
                row = {"epsilon": f"{each:g}"} | quality(found, truth, positive, threshold is not None)
                row["certified"] = found.certified(
                    "label_certified" if threshold is None else "above_certified"
                )
                rows.append(row | dict(zip(("median", "largest"), found.costs(), strict=True)))
                if found.refused:
                    print(
                        f"note: at epsilon {each:g}, {found.refused:,} {kind} need more than --max-queries."
                    )
    claim = "label" if threshold is None else f"side of {threshold:g}"
    about = f" The AUC is that of class {positive!r}." if positive else ""
    print(
        f"Model {body['model']} on {len(truth):,} of {len(names):,} labelled {kind}, at delta {delta:g}."
        f"{about}\n"
        f"Certified is the share whose {claim} is proved to be the exact model's. "
        "The last two columns are queries an answer."
    )
    if "widths" in entry:
        for line in unverified_lines(engine, ModelId(entry["name"], entry["version"])):
            print(line)
    print_table(list(rows[0]), (list(row.values()) for row in rows))
