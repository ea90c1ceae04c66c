"""A model on one graph: whether it fits, and the steps that it runs there."""

from dataclasses import replace
from itertools import count, repeat

import numpy as np

from constgnn_models.model.model import Listing, Model
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.degrees import ByDegree, Degree, LoopedDegree, LoopedSum, uneven_loop
from constgnn_models.model.steps.joins import Add
from constgnn_models.model.steps.sources import Features, Learned, One, stored
from constgnn_models.model.steps.total import Sum
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.loops import uneven
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.types import RelationKey, spelt
from constgnn_storage.graph.weights import read_weights

_AT_ONCE = 1 << 16


def fitted(model: Model, info: GraphInfo) -> Model:
    """With the weights that it reads wherever there are any. An index's rows follow from these steps.

    No oracle gives a sum of weights or of copies. Where GCN's degree is one, it becomes one more aggregate,
    and the model sees one hop further.
    """
    if info.simple and not info.weighted and not any(step.edges.reversed for step in model.aggregations):
        return model
    steps, moved, places, degrees = Listing(), [0], count(), dict[object, int]()

    def total(kind: type[Sum], looped: type[Sum], like: Aggregation, value: int) -> int:
        summed = steps.add((looped if like.skips_loops else kind)().over(like.edges), value)
        return steps.add(Add(), summed, value) if like.includes_self and not like.skips_loops else summed

    for step, given in model.steps:
        inputs = [moved[value] for value in given]
        if isinstance(step, Aggregation) and step.edges.reversed:
            step = step.over(
                step.edges._replace(relation=_held_as(step.edges, info) or ("", "", ""), reversed=False)
            )
        if isinstance(step, Aggregation) and next(places) in model.needs.weighs and info.weighted:
            step = step.over(step.edges._replace(weighted=True))
        if (
            isinstance(step, Aggregation)
            and step.scales_by_degree
            and (step.edges.weighted or not info.simple)
        ):
            if (key := (step.name, step.edges)) not in degrees:
                degrees[key] = total(
                    Degree, LoopedDegree, step, steps.add(One(stored(step.edges.relation[0])))
                )
            sent = steps.add(ByDegree(), inputs[0], degrees[key])
            moved.append(steps.add(ByDegree(), total(Sum, LoopedSum, step, sent), degrees[key]))
        else:
            moved.append(steps.add(step, *inputs))
    outputs, needs = tuple(moved[value] for value in model.outputs), model.needs._replace(weighs=())
    return replace(model, steps=tuple(steps), outputs=outputs, needs=needs)


def _held_as(edges: Edges, info: GraphInfo) -> RelationKey | None:
    """The relation in which the graph lists these edges by their targets, if it does."""
    keys = [each.key for each in info.relations] or [Edges().relation]
    if (key := edges.stored) not in keys:
        return None
    number = info.reverses[keys.index(key)] if edges.reversed else keys.index(key)
    return keys[number] if number >= 0 else None


def check_fit(model: Model, info: GraphInfo) -> None:
    if cause := misfit(model, info):
        raise InvalidRequest(cause)


def misfit(model: Model, info: GraphInfo) -> str | None:
    """Why the model cannot run on the graph."""
    graph, wanted = f"graph {info.name!r}", {name for name in model.node_types if name}
    held = {each.name: each.features for each in info.types}
    if wanted - held.keys() or (held and not wanted):
        ours, theirs = (
            f"the types {', '.join(sorted(each))}" if each else "no types" for each in (wanted, held)
        )
        return f"the model has {ours}, but {graph} has {theirs}"
    if info.width != model.widths[0] > 0 and not held:
        return f"the model takes {model.widths[0]} features a node, but {graph} has {info.width}"
    relations = [each.key for each in info.relations]
    for step, _ in model.steps:
        if isinstance(step, Features) and (width := held[step.node_type]) != step.width():
            return f"the model takes {step.width()} features of a {step.node_type!r}, but {graph} has {width}"
        if isinstance(step, Aggregation) and not _held_as(step.edges, info):
            if (key := step.edges.stored) in relations or not held:
                return (
                    f"the model sends messages against the edges{f' of {spelt(key)}' * bool(held)}, and "
                    f"{graph} does not keep their reverse: load it with --reverse, or with reverse=True"
                )
            has = ", ".join(map(spelt, relations))
            return f"the model has the relation {spelt(key)}, but {graph} has only {has}"
        if isinstance(step, Aggregation) and step.reads_weights and not info.weighted:
            return f"the model reads edge weights, but {graph} was loaded without any"
    return unmet_need(model, info) or misnamed(model, info)


def with_names(model: Model, info: GraphInfo) -> Model:
    """It then fits no graph that has other names for the features which it reads."""
    programs = [step.program for step in model.aggregations]
    on_edges = any(reader and reader.features for reader in (*programs, model.decoder))
    names = tuple(
        (owner, tuple(own))
        for owner, own in info.feature_names.items()
        if on_edges or owner.startswith("nodes")
    )
    return replace(model, needs=model.needs._replace(names=names))


def misnamed(model: Model, info: GraphInfo) -> str | None:
    """A graph that has no names for its features is taken on trust."""
    for owner, names in model.needs.names:
        for number, (ours, theirs) in enumerate(
            zip(names, info.feature_names.get(owner, ()), strict=False), 1
        ):
            if ours != theirs:
                return (
                    f"the model was made on {owner} whose feature {number} is {ours!r}, but in graph "
                    f"{info.name!r} it is {theirs!r}. Load the same columns in the same order, or import the "
                    f"model again with --graph {info.name}"
                )
    return None


def _unmet_on_edges(model: Model, info: GraphInfo) -> str | None:
    graph, events, keys = f"graph {info.name!r}", info.events, [each.key for each in info.relations]
    widths = dict(zip(keys or [Edges().relation], events.widths if events else repeat(0), strict=False))
    programs = [(step.edges.stored, step.program.features) for step in model.aggregations if step.program]
    for key, read in programs:
        if read and read != widths.get(key):
            of = f" of {spelt(key)}" * bool(keys)
            return f"the model takes {read} features an edge{of}, but {graph} has {widths.get(key, 0)}"
    held = [width for key, width in widths.items() if model.decoder and key[::2] == model.decoder.ends]
    if (decoder := model.decoder) and decoder.features and decoder.features not in held:
        has = max(held, default=0)
        return f"the model's head takes {decoder.features} features an edge, but {graph} has {has}"
    reads = any(read for _, read in programs) or bool(decoder and decoder.features)
    if events and events.width and model.needs.no_edge_features:
        return f"{graph} has edge features, and the model was imported without any: import it again"
    if events and events.maybe_weights and not reads and (model.needs.weighs or model.needs.no_weights):
        return (
            f"the edge_attr of {graph} may be meant for the model's weights: load it again with "
            'weight_column="edge_attr" if it is, and otherwise with edge_feature_columns=["edge_attr"]'
        )
    if info.counted and not events and any(step.reads_each_edge for step in model.aggregations):
        return (
            f"{graph} counts repeated edges, and keeps only their total weight, so a function of each copy's "
            "weight cannot be reproduced: load it merged, or with ids for its edges"
        )
    return None


def unmet_need(model: Model, info: GraphInfo) -> str | None:
    if info.weighted and model.needs.no_weights:
        return f"graph {info.name!r} has edge weights, and with those {model.needs.no_weights}"
    if info.counted and model.needs.no_repeats:
        return f"graph {info.name!r} counts repeated edges, and with those {model.needs.no_repeats}"
    other_form = model.needs.edges_as not in ("either", "adj_t" if info.adj_t else "edge_index")
    adds_loops = any(step.scales_by_degree and step.includes_self for step in model.aggregations)
    if other_form and (info.weighted or adds_loops):
        return (
            f"the model was made for an {model.needs.edges_as}, but graph {info.name!r} was loaded "
            f"{'from' if info.adj_t else 'without'} an adj_t that has values or self-loops, which PyG's "
            "layers read differently in the two forms: import the live module, or train, on this graph"
        )
    return _unmet_on_edges(model, info)


def unmatched_rows(model: Model, graph: Graph) -> str | None:
    """Why the model's learned rows are not for this graph's nodes. Nodes that writes removed do not count."""
    for table in model.tables:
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


def check_loops(model: Model, graph: Graph) -> None:
    """Refuse a graph where the model would take the weight of a self-loop whose copies differ in it."""
    info = graph.info
    if not (info.counted and info.weighted):
        return
    steps = fitted(model, info).aggregations
    wanted = {step.edges.relation for step in steps if isinstance(step, LoopedSum) and step.edges.weighted}
    keys = [each.key for each in info.relations] or [("", "", "")]
    for relation in (number for number, key in enumerate(keys) if key in wanted):
        for start in range(0, info.nodes, _AT_ONCE):
            lists = np.arange(start, min(start + _AT_ONCE, info.nodes)) * info.relation_count + relation
            looped = lists[graph.adjacency(lists, lists)]
            if len(found := looped[uneven(*read_weights(graph, looped, looped).T)]):
                raise uneven_loop(f"at node {graph.ids(found[:1] // info.relation_count)[0]!r}")
