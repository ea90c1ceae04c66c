"""Which edges at some nodes move a probability most: exactly if that is affordable, or else roughly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.exact import Floor
from constgnn_models.answers.reach import Crowded, reach
from constgnn_models.answers.removals import Arcs, Removals, roughly
from constgnn_models.index.layout import Numbers
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.step import Bounded
from constgnn_storage.arrays import Bytes, Doubles, Ints
from constgnn_storage.graph.events import Event
from constgnn_storage.graph.relations import COPIES, list_degrees, read_traits
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.writes.keys import runs

_FIRST, _WORK_AT_ONCE, _RANKED_AT_ONCE, _MOST_RANKED = 256, 1 << 16, 1 << 12, 1 << 17
Judge = Callable[[Bounded], tuple[Doubles, Doubles]]
"""From the roots' embeddings, case after case, to each case's probabilities and the bound on them."""


class Candidate(NamedTuple):
    source: str
    target: str
    relation: int
    event: Event | None


class Weighed(NamedTuple):
    probabilities: Doubles
    label: int
    edges: list[tuple[Candidate, float, float]]
    """The best, with their effects and the bounds on those."""
    tried: int
    complete: bool


def weigh(
    meter: Meter, estimator: Estimator, roots: Ints, judge: Judge, label: int | None, top: int, budget: int
) -> Weighed | None:
    """From the whole neighbourhood. None if the meter does not pay for that. The roots are distinct.

    Working in private rows asks nothing of the graph, but is held to the `budget` all the same.
    """
    levels = estimator.fitted.levels(Numbers.DOUBLE)
    found = reach(meter, roots, len(levels) - 1, bool(meter.info.events), together=True)
    meter.charge(**{oracle: each * found.sizes for oracle, each in Floor.of_features(levels).queries.items()})
    if meter.refused:
        return None
    removals = Removals(meter, found, levels)
    (chances,), (bound,) = judge(levels[-1].embeddings(removals.tables[-1]))
    label, waiting = int(chances.argmax()) if label is None else label, removals.candidates
    if len(waiting) > _FIRST:
        waiting = _ranked(levels, removals.tables, removals.arcs, waiting, judge, label)
    effects, bounds, size = np.empty(0), np.empty(0), _FIRST if len(waiting) <= _FIRST else top
    while (done := len(effects)) < len(waiting) and size:
        meter.paid(lambda _: None)  # a chance to give up
        try:
            others, moved = judge(removals.without(waiting[done : done + size]))
        except Crowded:
            size = max(size // 4, 1)
            continue
        effects, bounds = (
            np.append(effects, chances[label] - others[:, label]),
            np.append(bounds, bound + moved),
        )
        left = min(budget - int(meter.counts.sum()) - removals.work, max(_WORK_AT_ONCE, removals.work))
        size = max(left, 0) * len(effects) // max(removals.work, 1)
    best = np.argsort(-np.abs(effects), kind="stable")[:top]
    named = _named(meter, found.vertices, removals.arcs, waiting[best])
    edges = list(zip(named, effects[best].tolist(), bounds[best].tolist(), strict=True))
    return Weighed(chances, label, edges, len(effects), len(effects) == len(waiting))


def shortlist(
    meter: Meter, estimator: Estimator, roots: Ints, judge: Judge, label: int, top: int, budget: int
) -> list[Candidate]:
    """From the index: the likeliest among as many of the edges into the roots as the `budget` pays for."""
    assert estimator.index
    info, levels, columns = meter.info, estimator.fitted.levels_of(estimator.index), estimator.index.columns
    degrees = meter.paid(list_degrees, roots).ravel()
    share = budget // (len(levels) + 1)
    counts = np.minimum(degrees, min(share, _MOST_RANKED) // max(int(np.count_nonzero(degrees)), 1))
    lists = info.lists_of(roots).repeat(counts)
    items = meter.paid("neighbor", lists, runs(0, counts))
    traits = meter.paid(read_traits, lists, items)
    if info.events:
        traits[:, COPIES] = np.minimum(traits[:, COPIES], max(share // max(len(lists), 1), 1))
    events = int(traits[:, COPIES].sum()) if info.events else 0
    rows = len(levels) * len(roots) + (len(levels) - 1) * len(lists)
    bill = {"degree": len(degrees), "neighbor": max(len(lists), events), "index": rows}
    meter.charge(**{oracle: np.array([count]) for oracle, count in bill.items()})
    vertices = np.concatenate([roots, items // info.relation_count])
    targets = np.arange(len(degrees)).repeat(counts) // info.relation_count
    arcs = Arcs.of(meter, targets, len(roots) + np.arange(len(lists)), traits)
    tables = [
        level.present(meter.paid("index", column, roots if level is levels[-1] else vertices), info.name)
        for level, column in zip(levels, columns, strict=True)
    ]
    ranked = _ranked(levels, tables, arcs, np.arange(len(arcs.targets)), judge, label)
    return list(dict.fromkeys(_named(meter, vertices, arcs, ranked[:top])))


def _ranked(
    levels: list[Level], tables: list[Bytes], arcs: Arcs, chosen: Ints, judge: Judge, label: int
) -> Ints:
    parts = (chosen[start : start + _RANKED_AT_ONCE] for start in range(0, len(chosen), _RANKED_AT_ONCE))
    chances = [judge(roughly(levels, tables, arcs, part))[0][:, label] for part in parts]
    moved = np.abs(np.concatenate([[], *chances]) - judge(levels[-1].embeddings(tables[-1]))[0][0, label])
    return chosen[np.argsort(-moved, kind="stable")]


def _named(meter: Meter, vertices: Ints, arcs: Arcs, chosen: Ints) -> list[Candidate]:
    """An event is named as it was written, and any other edge as it leads into a root."""
    sources, targets = (meter.paid("ids", vertices[ends[chosen]]) for ends in (arcs.sources, arcs.targets))
    out = []
    for arc, source, target in zip(chosen.tolist(), sources, targets, strict=True):
        event = arcs.event(arc, meter.info)
        source, target = (event.source, event.target) if event else (source, target)
        out.append(Candidate(source, target, event.relation if event else arcs.relation(arc), event))
    return out
