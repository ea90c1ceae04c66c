"""The checks of a batch that depend on the batches before it: its nodes must exist, and its times fit."""

import math
from dataclasses import replace

import numpy as np

from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.graph.events import Events
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.times import window_of
from constgnn_storage.writes.batch import LATE, Batch
from constgnn_storage.writes.changes import Changes, check_id


def admitted(
    batch: Batch, changes: Changes, absent: set[str], info: GraphInfo, before: Events | None
) -> Batch:
    """`absent` are the ids that have no node, and `before` is as its group's earlier batches leave it."""
    ends = batch.additions.ends
    if before:
        cutoff = (after := _advanced(batch, changes, before, info.name)).cutoff
        events = [each._replace(time=LATE) if each.time <= cutoff else each for each in batch.events]
        staying = (each[-2:] for each in events if each.time != LATE)
        ends = [node for pair in staying if batch.leaving.isdisjoint(pair) for node in pair] if absent else []
        batch = batch._replace(events=events, after=after)
    unknown = [node for node in ends if node in absent and node not in batch.upserts] if absent else []
    if unknown and not changes.create_nodes:
        raise UnknownNode(
            f"graph {info.name!r} has no node {unknown[0][:80]!r}: add it with upsert_nodes first, or pass "
            "create_nodes"
        )
    zeros = {check_id(node, "node id"): np.zeros(info.width, np.float32) for node in unknown}
    return batch._replace(upserts=batch.upserts | zeros) if zeros else batch


def _advanced(batch: Batch, changes: Changes, before: Events, name: str) -> Events:
    settings = dict(changes.settings)
    if (window := settings.get("window")) is not None:
        settings["window"] = window_of(window, before.clock)
    after = replace(before, **settings)
    known = [time for time in (after.clock, changes.now) if time is not None]
    times = [each.time for each in batch.events if not math.isnan(each.time)]
    if known and times and after.window is not None and max(times) > max(known) + after.window:
        _check_steps(batch, max(known), after.window, name)
    return replace(after, clock=max([*known, *times], default=None))


def _check_steps(batch: Batch, clock: float, window: float, name: str) -> None:
    """A backlog may span many windows, if its events would pass one by one in the order of their times."""
    for event in sorted((each for each in batch.events if each.time > clock), key=lambda each: each.time):
        if event.time > clock + window:
            edge = (
                f"{event.id[:80]!r}" if event.id else f"from {event.source[:80]!r} to {event.target[:80]!r}"
            )
            raise InvalidRequest(
                f"the edge {edge} has the time {event.time:.15g}, which is more than a window ahead of the "
                f"clock of graph {name!r}, {clock:.15g}, and would empty the graph: check its unit, or pass "
                "it as `now` too"
            )
        clock = event.time
