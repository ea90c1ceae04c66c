"""Whole neighbourhoods of a batch. Each answer pays for its own, and what they share is read once."""

from typing import NamedTuple

import numpy as np

from constgnn_models.sampler.kernels import number
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.graph.relations import COPIES, list_degrees, whole_lists
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter

_MOST_HELD = 1 << 23
"""Several answers go together only while their lists, and their sets of vertices, stay within this."""


class Crowded(Exception):
    """The batch must be split."""


class Reach(NamedTuple):
    """Vertices have places in the order reached, so those within k hops are the first `ends[k]`."""

    vertices: Ints
    ends: list[int]
    roots: Ints
    """The place of each answer's node."""
    degrees: Ints
    offsets: Ints
    neighbors: Ints
    """The lists of all but the last hop's vertices, as places."""
    traits: Ints
    sizes: Ints
    """How many vertices each answer reaches."""


def reach(meter: Meter, roots: Ints, hops: int, by_event: bool = False, together: bool = False) -> Reach:
    """It asks once for the degree and the list of each vertex within `hops` - 1 hops.

    `by_event` pays for each further copy of an edge too. With `together`, distinct roots are one answer.
    If the meter refuses any answer, the result is of no use for the others either.
    """
    places, firsts = number(roots)
    vertices, ends, owners = roots[firsts], [len(firsts)], np.arange(answers := 1 if together else len(roots))
    starts, members = np.append(owners, len(roots)), places
    degrees = neighbors = further = np.empty(0, np.int64)
    traits = []
    offsets, paid = np.zeros(1, np.int64), np.zeros((3, answers), np.int64)
    for _ in range(hops):
        askers, new = owners.repeat(np.diff(starts)), slice(len(degrees), len(vertices))
        meter.charge(degree=(np.diff(starts) - paid[0]) * meter.info.relation_count)
        counts = _wanted_degrees(meter, vertices, new, members[~meter.over[askers]])
        degrees = np.append(degrees, counts.sum(axis=1))
        paid[0], listed = np.diff(starts), np.bincount(askers, degrees[members], answers).astype(np.int64)
        meter.charge(neighbor=listed - paid[1])
        paid[1], counts = listed, counts * _among(members[~meter.over[askers]], len(vertices))[new, None]
        most = np.minimum(listed[~meter.over], meter.info.nodes).sum()
        if answers > 1 and max(most, offsets[-1] + counts.sum()) > _MOST_HELD:
            raise Crowded
        bounds, found, of_these = meter.paid(whole_lists, vertices[new], counts)
        traits.append(of_these)
        if by_event:
            further = np.append(further, np.diff(np.append(0, (of_these[:, COPIES] - 1).cumsum())[bounds]))
            owed = np.bincount(askers, further[members], answers).astype(np.int64)
            meter.charge(neighbor=owed - paid[2])
            paid[2] = owed
        numbers, firsts = number(reached := np.concatenate([vertices, found]))
        offsets, neighbors = (
            np.append(offsets, offsets[-1] + bounds[1:]),
            np.append(neighbors, numbers[len(vertices) :]),
        )
        vertices = reached[firsts]
        ends.append(len(vertices))
        starts, members = _widen(starts, members, offsets, neighbors, meter.over, len(vertices))
    return Reach(vertices, ends, places, degrees, offsets, neighbors, np.concatenate(traits), np.diff(starts))


def _among(places: Ints, count: int) -> Bools:
    marks = np.zeros(count, bool)
    marks[places] = True
    return marks


def _wanted_degrees(meter: Meter, vertices: Ints, new: slice, wanted: Ints) -> Ints:
    asked, degrees = (
        _among(wanted, len(vertices))[new],
        np.zeros((new.stop - new.start, meter.info.relation_count), np.int64),
    )
    degrees[asked] = meter.paid(list_degrees, vertices[new][asked])
    return degrees


@kernel
def _widen(
    starts: Ints, members: Ints, offsets: Ints, neighbors: Ints, over: Bools, count: int
) -> tuple[Ints, Ints]:
    """Each answer's set of places, with their neighbours added. One that is over its cap gains none."""
    most = len(members)
    for going in np.flatnonzero(~over):
        own = members[starts[going] : starts[going + 1]]
        most += min(count, (offsets[own + 1] - offsets[own]).sum())
    bounds, out = np.zeros_like(starts), np.empty(most, np.int64)
    last_owner, size = np.full(count, -1), 0
    for owner in range(len(over)):
        own = members[starts[owner] : starts[owner + 1]]
        for place in own:
            last_owner[place], out[size] = owner, place
            size += 1
        for place in own[: 0 if over[owner] else len(own)]:
            for neighbor in neighbors[offsets[place] : offsets[place + 1]]:
                if last_owner[neighbor] != owner:
                    last_owner[neighbor], out[size] = owner, neighbor
                    size += 1
        bounds[owner + 1] = size
    return bounds, out[:size]
