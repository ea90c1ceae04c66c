"""Commands that say what a model does on a graph."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, Typer

from constgnn.cli.display import print_table, progress_bars
from constgnn.cli.evaluate import EPSILONS
from constgnn.cli.options import Delta, Device, GraphName, Home, MaxQueries, ModelName, StoreUrl, open_engine
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph, UnknownModel

if TYPE_CHECKING:
    from constgnn.operations.engine import Engine
    from constgnn.operations.schemas.classes import NodesBody
    from constgnn_models.answers.estimator import Estimator
    from constgnn_models.random_balls.model import Rbs

_FINER_SHARES = (0.005, 0.001)
"""Shown where the model has an index."""
_SHARES = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01)
_NEARLY_CONSTANT, _FLAT = 1e-4, 0.01
"""A spread of embeddings, as a share of their norm, and a range of probabilities, that tell nothing apart."""
_CHECK = "Check its weights, its activations and the features."
Sample = Annotated[int, Option("--nodes", min=1, help="How many nodes to look at, picked at random.")]

app = Typer()


@app.command()
def verify(
    expected: Annotated[
        Path | None, Option(help="A .npy of your own code's outputs, one row a node.")
    ] = None,
    graph: GraphName = "default",
    model: ModelName = "default",
    nodes: Sample = 2000,
    max_queries: MaxQueries = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
    trained_here: Annotated[
        bool, Option("--trained-here", help="In place of --expected: `constgnn train` made this version.")
    ] = False,
) -> None:
    """Compare exact answers with your own code's outputs. If they differ, the model is no longer verified."""
    from constgnn_models.answers.survey import compare
    from constgnn_storage.readers import read_matrix

    if (expected is not None) == trained_here:
        raise InvalidRequest("give either your own code's outputs, with --expected, or --trained-here")
    engine = open_engine(home, store_url, device=device, max_queries=max_queries)
    if expected is None:
        engine.registry.vouch(model_id := engine.registry.resolve(model))
        print(f"Model {'@'.join(model_id)} is recorded as trained here, and so as verified.")
        return
    estimator, model_id = engine.estimator(graph, model, reads_index=False)
    with progress_bars() as progress:
        parity = compare(estimator, read_matrix(expected), nodes, engine.settings.max_queries, progress)
    print(parity)
    try:
        if parity.different:
            engine.registry.revoke(model_id)
            print("The model is not verified, and certifies nothing until it is.")
        elif parity.enough:
            engine.registry.vouch(model_id)
    except Unavailable as error:  # a home may be read-only
        listed = "verified" if engine.registry.verified(model_id) else "unverified"
        print(f"note: this is not recorded, so the model is still listed as {listed}: {error}.")
    if parity.different:
        raise Exit(1)


@app.command()
def inspect(
    graph: GraphName = "default",
    model: ModelName = "default",
    delta: Delta = 0.05,
    nodes: Sample = 1000,
    max_queries: MaxQueries = None,
    device: Device = None,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Describe a graph and a model: its versions, its embeddings' size, and the cost of each epsilon."""
    from constgnn.operations.advice import index_advice
    from constgnn.operations.indexing import index_line
    from constgnn.operations.listings import describe_graph, describe_index, describe_model, model_line
    from constgnn.operations.rebuilding import outdated_line
    from constgnn.operations.saving import unverified_lines
    from constgnn.operations.schemas.classes import NodesBody
    from constgnn.python.interface import to_content
    from constgnn_models.answers.classes import Head
    from constgnn_models.registry import ModelId
    from constgnn_storage.graph.description import type_lines

    engine = open_engine(home, store_url, device=device, max_queries=max_queries)
    missing: list[Exception] = []
    try:
        print(_graph_line(describe_graph(info := engine.store.open(graph).info)), *type_lines(info), sep="\n")
    except UnknownGraph as error:
        missing += [error]
    try:
        entry = describe_model(engine.registry, model)
        print(model_line(entry))
        for each in entry["history"] if len(entry["history"]) > 1 else ():
            print("  version {version}, saved {saved}".format(**each) + ", served" * each["served"])
        if not entry.get("verified", True):
            print(*unverified_lines(engine, ModelId(entry["name"], entry["version"])))
        if reason := entry.get("not_approximable"):
            print(f"It has no query budget: {reason}.")
        else:
            print("It can be approximated in constant time, with a proven bound.")
        if "widths" not in entry and not (missing and graph != "default"):
            _print_budgets(engine.classifier(model, entry["kind"] != "rbs")[0].model, delta)
            return
    except UnknownModel as error:
        missing += [error]
    if not missing:
        estimator, model_id = engine.estimator(graph, model)
        info = estimator.graph.info
        if index := info.index_of(*model_id):
            print(index_line(graph, describe_index(info, index)))
        elif index := info.index_of(*model_id, outdated=True):
            print(outdated_line(graph, index))
        _print_costs(estimator, sample := _sample(estimator, nodes), delta, engine.settings.max_queries)
        if head := Head.of(estimator.network.model):
            body = {"nodes": sample, "delta": delta, "graph": graph, "model": "@".join(model_id)}
            _print_classes(engine, NodesBody.parse(to_content(body)), head.gain)
        if advice := index_advice(engine, graph, model_id, estimator.network.model):
            print(advice)
    elif len(missing) == 1 and (graph if isinstance(missing[0], UnknownGraph) else model) == "default":
        print(f"Costs need both a graph and a model, and {missing[0]}.")
    else:
        raise missing[0]


def _sample(estimator: "Estimator", count: int) -> list[str]:
    """Nodes that the model embeds, even if their types are a small part of the graph."""
    from constgnn_storage.graph.oracles import sample_vertices

    graph = estimator.graph
    if not estimator.network.embedded:
        return graph.ids(sample_vertices(graph, count))
    embedded = sum(each.nodes for each in graph.info.types if each.name in estimator.network.embedded)
    nodes = graph.ids(sample_vertices(graph, min(2 * count * graph.info.nodes // max(embedded, 1), 10**6)))
    if not (nodes := list(filter(estimator.network.embeds, nodes))[:count]):
        raise InvalidRequest(
            f"no node of type {' or '.join(estimator.network.embedded)} was found to try the model on"
        )
    return nodes


def _print_costs(estimator: "Estimator", nodes: list[str], delta: float, max_queries: int) -> None:
    import numpy as np

    from constgnn_models.answers import Ask, survey

    scale = survey.scale(estimator, nodes, max_queries)
    print(f"Typical norm {scale.typical_norm:.4g} and spread {scale.spread:.4g}, over {scale.nodes:,} nodes.")
    if scale.nodes > 1 and scale.spread <= _NEARLY_CONSTANT * scale.typical_norm:
        print(f"Warning: the model gives these nodes nearly the same embedding. {_CHECK}")
    if estimator.index and not estimator.sampler:
        _print_row_shares(estimator, nodes, scale.typical_norm)
        return
    if not (sampler := estimator.sampler):
        spent = survey.costs(estimator, nodes, Ask(0, max_queries=max_queries))
        fitting = spent[np.isfinite(spent)]
        print(
            f"Answers are exact, or refused past --max-queries: {len(fitting):,} of {len(spent):,} nodes "
            f"fit, and the costliest took {fitting.max(initial=0):,.0f} queries."
        )
        return
    if sampler.view.unit:
        print("An answer is still certified wherever the vector before normalisation is long enough.")
    print(f"Queries an answer at delta {delta:g}, measured on those nodes, and the budget for any node:")
    rows, indexed = [], estimator.one_row(scale.typical_norm)
    for share in (*_SHARES, *_FINER_SHARES) if indexed else _SHARES:
        ask = Ask(float(f"{share * scale.typical_norm:.3g}"), delta, max_queries)
        spent = np.quantile(survey.costs(estimator, nodes, ask), [0.5, 1], method="lower")
        budget = 1 if estimator.one_row(ask.epsilon) else sampler.plan(ask.epsilon, delta).budget
        measured = ["refused" if np.isinf(value) else f"{value:,.0f}" for value in spent]
        rows.append(
            [
                f"{ask.epsilon:g}",
                f"{100 * share:g}%",
                *measured,
                f"{budget:.3g}" if budget and not estimator.obstacle else "none",
            ]
        )
    print_table(["epsilon", "of the norm", "median", "largest", "budget"], rows)


def _print_row_shares(estimator: "Estimator", nodes: list[str], norm: float) -> None:
    from constgnn_models.answers import Ask

    bounds = estimator.embed(nodes, Ask(1e300)).bounds
    print("The share of those nodes that one row of the index answers. The others need more queries:")
    rows = (
        [f"{share * norm:.3g}", f"{100 * share:g}%", f"{(bounds <= share * norm).mean():.1%}"]
        for share in (*_SHARES, *_FINER_SHARES)
    )
    print_table(["epsilon", "of the norm", "one row"], rows)


def _print_classes(engine: "Engine", body: "NodesBody", gain: float) -> None:
    import numpy as np

    from constgnn.operations.evaluation import trial

    queries = 2 * engine.settings.max_queries
    trials = {each: trial(engine, body.model_copy(update={"epsilon": each}), queries) for each in EPSILONS}
    print(
        f"Those epsilons are about embeddings. A probability moves at most {gain:.3g} times as far. At "
        "/classify-node epsilon is about each probability. The share of labels certified, and the queries:"
    )
    rows = ([f"{each:g}", found.certified(), *found.costs()] for each, found in trials.items())
    print_table(["epsilon", "certified", "median", "largest"], rows)
    if len((finest := trials[EPSILONS[-1]]).replies) > 1:
        ranges = [np.ptp(finest.probabilities(label)) for label in finest.replies[0]["probabilities"]]
        if max(ranges) < _FLAT:
            print(
                f"Warning: the model is nearly constant. No probability varies by more than "
                f"{max(ranges):.2g} among these nodes. {_CHECK}"
            )
    print("`constgnn evaluate --labels FILE` adds the accuracy at each epsilon.")


def _print_budgets(model: "Rbs", delta: float) -> None:
    from constgnn_models.answers import Ask
    from constgnn_models.random_balls.classifier import query_budget

    print(f"The most queries that an answer can cost at delta {delta:g}, on a graph of any size:")
    rows = (
        [f"{epsilon:g}", *(f"{query_budget(model, kind, Ask(epsilon, delta)):.2e}" for kind in (False, True))]
        for epsilon in _SHARES
    )
    print_table(["epsilon", "undirected", "directed"], rows)


def _graph_line(graph: dict[str, Any]) -> str:
    return (
        "graph {name!r}, version {version}: {nodes:,} nodes, {edges:,} {kind} edges, {features:,} features "
        "within radius {feature_radius:.4g}, {means} neighbour means."
    ).format(
        **graph,
        kind="directed" if graph["directed"] else "undirected",
        means="with" if graph["neighbor_means"] else "without",
    )
