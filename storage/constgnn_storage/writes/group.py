"""Several callers' batches as one, which leaves the graph as they would one after another."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import GraphInfo, StoredGraph
from constgnn_storage.graph.receipts import Receipt
from constgnn_storage.writes.admission import admitted
from constgnn_storage.writes.batch import LATE, Batch, Edges, checked, joined
from constgnn_storage.writes.changes import Changes
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.feature_ball import with_grown_balls
from constgnn_storage.writes.planner import find_nodes, plan_batch


class Group:
    """The longest start of a line of batches that can be applied as one. Each is judged by itself."""

    def __init__(self, graph: StoredGraph, line: Sequence[Changes], receipts: Mapping[str, Receipt]) -> None:
        self.repeats: list[int] = []
        """The places in the line of those that the graph holds already."""
        self.refusals: dict[int, Exception] = {}
        self.members: dict[int, Batch] = {}
        self._graph, candidates = graph, dict(self._candidates(graph.info, line, receipts))
        self._vertex_of, absent = find_nodes(graph, candidates.values())
        events = graph.info.events
        for place, checked_batch in candidates.items():
            try:
                batch = admitted(checked_batch, line[place], absent, graph.info, events)
                if len(candidates) > 1:  # the plan sees only the last features of each node
                    with_grown_balls(graph.info, batch.upserts)
            except Exception as error:
                self.refusals[place] = error
            else:
                self.members[place], events = batch, batch.after
                absent.difference_update(batch.upserts)

    def plan(self) -> Effects | None:
        return plan_batch(self._graph, joined(list(self.members.values())), self._vertex_of)

    def losses(self, effects: Effects | None) -> list[tuple[int, int]]:
        """For each member, how many events its clock has made expire, and how many of its own were late."""
        cutoffs = [each.after.cutoff if each.after else 0 for each in self.members.values()]
        expired = np.bincount(
            np.searchsorted(cutoffs, effects.expired if effects else []), minlength=len(cutoffs)
        )
        late = (sum(event.time == LATE for event in each.events) for each in self.members.values())
        return list(zip(expired.tolist(), late, strict=True))

    def _candidates(
        self, info: GraphInfo, line: Sequence[Changes], receipts: Mapping[str, Receipt]
    ) -> Iterator[tuple[int, Batch]]:
        """A batch adds before it removes. So the group ends where one adds what an earlier one removes.

        It also ends at the second use of a batch id, whose fate depends on that of the first. With events it
        ends after any removal, and a change of the window is a group of its own.
        """
        batch_ids, nodes, pairs = set[str](), set[str](), set[frozenset[str]]()
        for place, changes in enumerate(line):
            if changes.batch_id in batch_ids or (place and changes.settings):
                return
            try:
                if is_repeat(info, changes, receipts):
                    self.repeats.append(place)
                    continue
                batch = checked(changes, info)
            except Exception as error:
                self.refusals[place] = error
                continue
            if nodes and not (nodes.isdisjoint(batch.upserts) and nodes.isdisjoint(batch.additions.ends)):
                return
            if pairs and not pairs.isdisjoint(_pairs(batch.additions)):
                return
            yield place, batch
            removes = batch.dropped or batch.removals.ends or batch.leaving
            if info.events and (removes or changes.settings or info.events.drop_idle):
                return
            if changes.batch_id is not None:
                batch_ids.add(changes.batch_id)
            if place + 1 < len(line):
                nodes.update(batch.leaving)
                pairs.update(_pairs(batch.removals))


def is_repeat(info: GraphInfo, changes: Changes, receipts: Mapping[str, Receipt]) -> bool:
    """Whether this version of the graph holds the batch already. Another under its id is refused."""
    if changes.batch_id is None or not (known := receipts.get(changes.batch_id)):
        return False
    if known.digest not in ("", changes.digest):
        raise InvalidRequest(
            f"graph {info.name!r} has applied other changes under the batch id {known.batch_id[:80]!r}, "
            "so these are not applied: give each batch an id of its own"
        )
    return known.version <= info.version


def _pairs(edges: Edges) -> Iterator[frozenset[str]]:
    return map(frozenset, zip(edges.ends[::2], edges.ends[1::2], strict=True))
