"""Find how a module takes edge weights, and make a model that is right on any graph that it accepts.

The module is run without weights, and with them wherever it might take them. Where the two runs differ only
in which aggregations read weights, one model serves both kinds of graph.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from constgnn_models.importers.caches import cached_weights
from constgnn_models.importers.calling import ADJACENCY, NEXT_PLACE, Offer, names_weights
from constgnn_models.importers.making import Made, Maker
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe, same
from constgnn_models.importers.pyg_layers import has_torch_sparse
from constgnn_models.importers.running import Run, Runner, cannot_run
from constgnn_models.importers.structure import tensors
from constgnn_models.model.fitting import unmet_need
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.weights import read_weights

_COALESCE = "a change to edge_index by `coalesce` cannot be reproduced: remove it, or load the graph merged"
_MERGED = "an adj_t, which holds each pair once, cannot be reproduced: load the data that holds the adj_t"
_LISTS = 1 << 14
_UNCLEAR = (
    "it is unclear whether the module's `{0}` holds them. Name that parameter adj_t if it is a sparse "
    "matrix, and otherwise edge_index, as in forward=lambda module, x, adj_t: module(x, adj_t)"
)
_CLEAR_IT = "Train it on such a graph, or empty the cache by loading the state_dict into a new module"


def with_needs(maker: Maker, probes: Sequence[Probe], graph: Graph | None) -> Made:
    """It is refused now if the graph is one that it would be refused on."""
    signature, info = maker.runner.signature, graph.info if graph else None
    # An `adj_t` may be meant for an edge_index, and `data` may have to hold an adj_t. PyG's own models take
    # either as `edge_index`, so there the graph tells which.
    named, loaded = signature.adjacency == ADJACENCY, bool(info and info.adj_t)
    sparse = named or (loaded and not signature.requires_weights)
    forms = (sparse, not sparse) if sparse or signature.takes_data else (False,)
    made = _made(maker, first := _first_run(maker.runner, probes, forms), info)
    if named or first.offer.sparse != loaded:  # it takes only one form, so its caller converts the other
        made = _needing(made, edges_as="either")
    elif loaded:
        made = _needing(made, edges_as=ADJACENCY)
    if maker.runner.wants_edge_features:
        made = _needing(made, no_edge_features=True)
    if made.run.tracer.coalesces:
        made = _needing(made, no_repeats=_COALESCE)
    # A graph with types always counts repeats, whether or not it holds any.
    elif (
        first.offer.sparse
        and not has_torch_sparse()
        and (not (graph and first.probe.typed) or _repeats(graph))
    ):
        made = _needing(made, no_repeats=_MERGED)
    if info and (cause := unmet_need(made.model, info)):
        raise InvalidRequest(cause)
    return made


def _repeats(graph: Graph) -> bool:
    for start in range(0, graph.info.lists * graph.info.counted, _LISTS):
        lists = np.arange(start, min(start + _LISTS, graph.info.lists))
        offsets, neighbors = graph.draw(Reads.whole(lists, graph.degree(lists)))
        if (read_weights(graph, lists.repeat(np.diff(offsets)), neighbors)[:, 0] > 1).any():
            return True
    return False


def _first_run(runner: Runner, probes: Sequence[Probe], forms: Sequence[bool]) -> Run:
    """The first that the module gets through: without weights, unless it cannot do without."""
    slots, failures = runner.signature.slots(probes[0].typed, bool(probes[0].attributes)), []
    slots = [slot for slot in slots if names_weights(slot) or "weight" in slot]
    offers = [
        *map(Offer, forms),
        *(Offer(False, (slot,), column) for slot in slots for column in (False, True)),
    ]
    if probes[0].typed and len(probes[0].widths) == 1:
        flat = [offer._replace(flat=True) for offer in offers]
        offers = flat + offers if runner.signature.takes_relations else offers + flat
    for offer in offers:
        for probe in probes:
            if (run := runner.run(probe, offer)).error:
                failures.append(run)
            elif run.tracer.looks_up or not all(each.isfinite().all() for each in tensors(run.output)):
                return runner.run(probe.but(positive=True), offer)
            else:
                return run
    raise cannot_run(failures[0]) from failures[0].error


def _made(maker: Maker, first: Run, info: GraphInfo | None) -> Made:
    runner = maker.runner
    cached = cached_weights(runner.module)
    if first.offer.slots or first.tracer.touched_weights:
        made = maker.make(first)
    elif (second := _weighted_run(runner, first)) is None:
        made = maker.make(first)
        if name := runner.signature.adjacency:
            made = _needing(made, no_weights=_UNCLEAR.format(name))
    elif any(cached.values()) or (first.offer.sparse and _expects_normalised(runner)):
        made = maker.make(second)
    else:
        made = _either(maker, first, second, info)
    for name, weighted in cached.items():
        if weighted and not made.weighted:
            raise InvalidRequest(
                f"the cache of {name} holds a graph with edge weights, which forward does not pass on: give "
                "it a parameter edge_weight, or empty the cache by loading the state_dict into a new module"
            )
    if cached and not any(cached.values()) and made.model.needs.weighs:
        why = f"{next(iter(cached))} would not read them: its cache holds a graph without any. {_CLEAR_IT}"
        made = _needing(made, weighs=(), no_weights=why)
    return made


def _weighted_run(runner: Runner, plain: Run) -> Run | None:
    """With the weights in every slot that takes them. None if there is no such slot."""
    if plain.offer.sparse:
        return runner.run(plain.probe, plain.offer._replace(slots=(ADJACENCY,)))
    taking, failed = list[Run](), list[Run]()
    for slot in runner.signature.slots(
        plain.probe.typed and not plain.offer.flat, bool(plain.probe.attributes)
    ):
        if slot == NEXT_PLACE and taking:
            break
        run = runner.run(plain.probe, offer := plain.offer._replace(slots=(slot,)))
        if run.error and run.tracer.touched_weights:
            run = (
                column if not (column := runner.run(plain.probe, offer._replace(column=True))).error else run
            )
        if run.error:  # as `batch` does, given weights. But a slot that is named for them must not be skipped
            failed += [run] * (names_weights(slot) and run.tracer.touched_weights)
        elif run.tracer.touched_weights or (names_weights(slot) and _differ(run, plain)):
            taking.append(run)
    if len(taking) > 1:
        slots = tuple(run.offer.slots[0] for run in taking)
        return runner.run(plain.probe, taking[0].offer._replace(slots=slots))
    return next(iter(taking + failed), None)


def _differ(first: Run, second: Run) -> bool:
    ours, theirs = (list(tensors(run.output)) for run in (first, second))
    return len(ours) != len(theirs) or not all(map(same, ours, theirs))


def _expects_normalised(runner: Runner) -> bool:
    """`GCNConv(normalize=False)` is given an `adj_t` that was normalised beforehand, and so has values."""
    parts = (part for part in runner.module.modules() if type(part).__name__ in ("GCNConv", "LGConv"))
    return any(not part.normalize for part in parts)


def _either(maker: Maker, without: Run, given: Run, info: GraphInfo | None) -> Made:
    """One model for both runs if there is one. Otherwise that which suits the graph, refusing the other."""
    weighted: Made | None = None
    try:
        weighted, why = maker.make(given), "the module takes other steps: import it again on that graph"
    except InvalidRequest as error:
        if info and info.weighted:
            raise
        why = f"constgnn {error}" if str(error).startswith("cannot") else str(error)
    try:
        plain = maker.make(without)
    except InvalidRequest:
        if weighted and weighted.weighted and not (info and not info.weighted):
            return weighted
        raise
    if weighted:
        steps = weighted.model.aggregations
        both = _needing(plain, weighs=tuple(at for at, step in enumerate(steps) if step.edges.weighted))
        if [step.name for step in steps] == [step.name for step in plain.model.aggregations] and all(
            step.edges.weighted == step.reads_weights for step in steps
        ):
            with suppress(InvalidRequest):
                worst = max(plain.worst, *(check_parity(both.model, *each, True) for each in weighted.checks))
                return both._replace(worst=worst, lines=(weighted if info and info.weighted else plain).lines)
        if info and info.weighted:
            if not weighted.weighted:
                raise InvalidRequest("the module takes other steps when it is given weights, but reads none")
            return weighted
    return _needing(plain, no_weights=why)


def _needing(made: Made, **needs: object) -> Made:
    return made._replace(model=replace(made.model, needs=made.model.needs._replace(**needs)))  # type: ignore[arg-type]
