"""What embeddings, gradients and random balls all refuse, in the same words."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.steps.added_loop import AddedLoop
from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.sources import Features, Learned
from constgnn_models.steps.symmetric import Symmetric
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_storage.arrays import Words
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, UnknownNode
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.types import spelt, type_of


def check_fit(model: Embedder, info: GraphInfo) -> None:
    if cause := misfit(model, info):
        raise InvalidRequest(cause)


def misfit(model: Embedder, info: GraphInfo) -> str | None:
    """Why the model cannot run on the graph."""
    if (
        not (info.types or info.valued or info.adj_t or isinstance(model, Wired))
        and info.width == model.widths[0]
    ):
        return None  # every answer from one row comes here
    wires, graph = model.wires if isinstance(model, Wired) else (), f"graph {info.name!r}"
    wanted = {name for name in model.node_types if name} if isinstance(model, Wired) else set()
    held = {each.name: each.features for each in info.types}
    if wanted - held.keys() or (held and not wanted):
        ours, theirs = (
            f"the types {', '.join(sorted(each))}" if each else "no types" for each in (wanted, held)
        )
        return f"the model has {ours}, but {graph} has {theirs}"
    if info.width != model.widths[0] > 0 and not held:
        return f"the model takes {model.widths[0]} features a node, but {graph} has {info.width}"
    relations = [each.key for each in info.relations]
    for step, _ in wires:
        if isinstance(step, Features) and (width := held[step.node_type]) != step.width():
            return f"the model takes {step.width()} features of a {step.node_type!r}, but {graph} has {width}"
        if isinstance(step, Aggregation) and held and step.edges.relation not in relations:
            known = ", ".join(map(spelt, relations))
            return f"the model has the relation {spelt(step.edges.relation)}, but {graph} has only {known}"
        if isinstance(step, Aggregation) and step.edges.weighted and not info.weighted:
            return f"the model reads edge weights, but {graph} was loaded without any"
    if needs_fitting(model, info):
        return f"the model reads the weights or repeats of {graph}, and this has no meaning for those yet"
    return unmet_need(model, info)


def unmet_need(model: Embedder, info: GraphInfo) -> str | None:
    if info.weighted and model.needs.no_weights:
        return f"graph {info.name!r} has edge weights, and with those {model.needs.no_weights}"
    if info.counted and model.needs.no_repeats:
        return f"graph {info.name!r} counts repeated edges, and with those {model.needs.no_repeats}"
    other_form = model.needs.edges_as not in ("either", "adj_t" if info.adj_t else "edge_index")
    if other_form and (info.weighted or _adds_loops(model)):
        return (
            f"the model was made for an {model.needs.edges_as}, but graph {info.name!r} was loaded "
            f"{'from' if info.adj_t else 'without'} an adj_t that has values or self-loops, which PyG's "
            "layers read differently in the two forms: import the live module, or train, on this graph"
        )
    return None


def _adds_loops(model: Embedder) -> bool:
    if isinstance(model, Wired):
        return any(isinstance(step, Symmetric | AddedLoop) for step, _ in model.wires)
    return any(isinstance(stage.aggregation, Symmetric) for stage in model.stages)


def needs_fitting(model: Embedder, info: GraphInfo) -> bool:
    """Whether it runs on this graph only as `fitting.fitted` makes it."""
    if info.weighted and model.needs.weighs:
        return True
    wires = model.wires if isinstance(model, Wired) and (info.valued or info.types) else ()
    return any(isinstance(step, AddedLoop) and (step.edges.weighted or not info.simple) for step, _ in wires)


def unmatched_rows(model: Embedder, graph: Graph) -> str | None:
    """Why the model's learned rows are not for this graph's nodes. Nodes that writes removed do not count."""
    for table in model.tables if isinstance(model, Wired) else ():
        if cause := _unmatched(table, table.node_type in model.needs.numbered, graph):
            return (
                f"the model has learned rows for nodes that graph {graph.info.name!r} does not have, "
                f"{cause}. Load the graph with those ids, or import the model again with ids= or --ids"
            )
    return None


def _unmatched(table: Learned, numbered: bool, graph: Graph) -> str | None:
    info, missing = graph.info, np.flatnonzero(graph.find(table.landmarks) < 0)
    if not next((each.nodes for each in info.types if each.name == table.node_type), info.nodes):
        return None
    # Ids that count from 1 would shift every row, and only the absence of node 0 shows it.
    if numbered and len(missing) > info.removed:
        return f"such as {table.landmarks[missing[0]][:80]!r}"
    all_missing = len(missing) == len(table.landmarks) and len(table.places) > info.removed
    if all_missing and (graph.find(list(table.places)) < 0).all():
        return f"such as {table.landmarks[0][:80]!r}, and for none that it has"
    return None


def unknown_node(info: GraphInfo, node: str) -> UnknownNode:
    try:
        if info.types:
            type_of(node, info.types)
    except InvalidRequest as error:
        return UnknownNode(str(error))
    return UnknownNode.of(info.name, node)


def checked_seeds(seeds: int | Sequence[int], count: int) -> Words:
    keys = np.empty(count, np.uint64)
    try:
        keys[:] = seeds
    except OverflowError:
        raise InvalidRequest("seed must be an integer from 0 to 2^64 - 1") from None
    return keys


def far_features(rounding: float) -> InvalidRequest:
    return InvalidRequest(
        f"float32 rounding could reach {rounding:.2g} here, more than epsilon, because "
        "the features lie far from zero for their spread: centre them, or ask for epsilon 0"
    )


def too_dear(what: str, ask: Ask, fitting: float | None, or_else: str = "") -> BudgetExceeded:
    """`fitting` is the smallest epsilon whose budget is within `max_queries`."""
    advice = "no epsilon is sure to fit so few"
    if fitting is not None:
        advice = f"the smallest epsilon that is sure to fit is {fitting:g}{or_else}"
    return BudgetExceeded(
        f"{what} needs more than max_queries = {ask.max_queries} at epsilon {ask.epsilon:g}: {advice}",
        fitting,
    )
