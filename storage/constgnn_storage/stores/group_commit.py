"""One commit for the batches at the front of a line, with one pass over each index. Each fails alone."""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING

from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.graph.seeds import derived
from constgnn_storage.stores.indexing import IndexUpdate, followed
from constgnn_storage.stores.line import Accepted, Line, fail, halve
from constgnn_storage.writes import Changes, Effects
from constgnn_storage.writes.difference import Difference
from constgnn_storage.writes.group import Group

if TYPE_CHECKING:
    from constgnn_storage.stores.store import Store


class _NothingToKeep(Exception):
    """Ends a commit without a write, which a full store would refuse."""


def commit_front(store: "Store", name: str, line: Line) -> None:
    """The group is chosen once it is this process's turn, so it has all that came during the wait."""
    requests, receipts = line.front(), list[Receipt]()
    had_turn, planned_on, losses, rewritten = False, None, list[tuple[int, int]](), 0

    def plan(graph: StoredGraph) -> Effects | None:
        nonlocal requests, had_turn, planned_on, rewritten
        requests, had_turn, rewritten = line.front(), True, 0
        batches = [each.changes for each in requests]
        group = Group(graph, batches, receipts_of(store, name, batches))
        for place in group.repeats:
            requests[place].future.set_result(Accepted(graph.info, applied=False))
        for place, refusal in group.refusals.items():
            fail([requests[place]], refusal)
        if not (requests := [requests[place] for place in group.members]):
            raise _NothingToKeep
        batches = [batches[place] for place in group.members]
        receipts[:] = (Receipt(each.batch_id, each.digest) for each in batches if each.batch_id)
        if (effects := group.plan()) is not None:
            effects = _reseeded(effects, graph.info)
            updates = _index_updates(store, graph, effects) if graph.info.indexes else []
            effects, rewritten = reduce(followed, updates, effects), sum(each.row_count for each in updates)
        planned_on, losses[:] = graph.info.version, group.losses(effects)
        return effects

    try:
        store.make_room(name)
        info = store.commit(name, plan, receipts)
    except _NothingToKeep:
        pass
    except Exception as error:
        unwritten = planned_on is None or isinstance(error, InvalidRequest)
        if had_turn and len(requests) > 1 and (unwritten or _lacks(store, name, planned_on, receipts)):
            halve(requests)
        else:
            fail(requests, error)
    except BaseException:
        cause = f"a write to graph {name!r} was interrupted, and may have been applied: send it again"
        fail(requests if had_turn else requests[:1], Unavailable(cause))
        raise
    else:
        for request, lost in zip(requests, losses, strict=True):
            request.future.set_result(Accepted(info, True, *lost, rewritten))


def receipts_of(store: "Store", name: str, batches: Sequence[Changes]) -> dict[str, Receipt]:
    batch_ids = [each.batch_id for each in batches if each.batch_id is not None]
    return {each.batch_id: each for each in store.receipts(name, batch_ids)} if batch_ids else {}


def _lacks(store: "Store", name: str, version: int | None, receipts: Sequence[Receipt]) -> bool:
    """Whether a failed commit on this version is sure not to have landed. It cannot, after this turn."""
    lacks = False

    def look(graph: StoredGraph) -> None:
        nonlocal lacks
        if receipts:
            lacks = not store.receipts(name, [each.batch_id for each in receipts])
        else:
            lacks = graph.info.version == version
        raise _NothingToKeep

    with suppress(Exception):
        store.commit(name, look)
    return lacks


def _index_updates(store: "Store", graph: StoredGraph, effects: Effects) -> list[IndexUpdate]:
    started, indexer = time.perf_counter(), store.need_indexer(graph.info.name)
    difference = Difference.of(graph, effects)
    updates = [indexer.follow(index, difference) for index in graph.info.indexes if not index.outdated]
    if store.on_index_update:
        store.on_index_update(updates, time.perf_counter() - started)
    return updates


def _reseeded(effects: Effects, before: GraphInfo) -> Effects:
    """So a version number that comes back, after a failover, brings other draws."""
    seed = derived(before.next_seed, b"after " + effects.fingerprint())
    info = dataclasses.replace(effects.info, seed=seed, seed_was_shown=False)
    return dataclasses.replace(effects, info=info)
