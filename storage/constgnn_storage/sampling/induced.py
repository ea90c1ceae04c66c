"""The edges among sets of vertices, at a cost that no hub can raise: "Induced edges" in
docs/design/proof-balls.md.

Sets lie end to end: set i is `vertices[offsets[i]:offsets[i + 1]]`, distinct and rising. A place is an index
into `vertices`. Self-loops are left out.
"""

import numpy as np

from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.graph.reads import Reads
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.meter import Meter


def lone(count: int) -> Ints:
    """The owners of `count` queries that one answer makes."""
    return np.zeros(count, np.int64)


def pair_count(size: int, directed: bool) -> int:
    """What probing all pairs costs: the most that one set can."""
    return size * (size - 1) // (1 if directed else 2)


@kernel
def split(offsets: Ints, degrees: Ints, directed: bool) -> tuple[Bools, int]:
    """Which lists to read so that the reads and the probes among the rest are fewest, and their total."""
    read, total = np.zeros(len(degrees), np.bool_), 0
    for i in range(len(offsets) - 1):
        size = offsets[i + 1] - offsets[i]
        order = offsets[i] + np.argsort(degrees[offsets[i] : offsets[i + 1]], kind="mergesort")
        best, least, slots = 0, 0, 0
        for count in range(size + 1):
            rest = size - count
            # A list holds only the edges into its vertex, so a directed graph must probe from all the others.
            cost = slots + (rest * (size - 1) if directed else rest * (rest - 1) // 2)
            if count == 0 or cost < least:
                best, least = count, cost
            if count < size:
                slots += degrees[order[count]]
        for place in order[:best]:
            read[place] = True
        total += least
    return read, total


def induced_edges(
    meter: Meter, offsets: Ints, vertices: Ints, degrees: Ints, read: Bools
) -> tuple[Ints, Ints]:
    """Sources and targets, as places, in two calls to the graph. An undirected edge comes both ways."""
    directed = meter.info.directed
    # A list that several sets want is read once.
    wanted, firsts, lists = np.unique(vertices[read], return_index=True, return_inverse=True)
    starts, listed = meter.draw(lone(len(wanted)), Reads.whole(wanted, degrees[read][firsts]))
    sources, targets = _pairs(offsets, read, directed)
    found = meter.adjacency(lone(len(sources)), vertices[sources], vertices[targets])
    return _collect(offsets, vertices, read, lists, starts, listed, sources, targets, found, directed)


@kernel
def group(keys: Ints, values: Ints, count: int) -> tuple[Ints, Ints]:
    """Offsets and items of `count` lists, where list i holds the values whose key is i, in order."""
    offsets = np.zeros(count + 1, np.int64)
    for key in keys:
        offsets[key + 1] += 1
    offsets = np.cumsum(offsets)
    cursor, items = offsets.copy(), np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        items[cursor[key]] = values[i]
        cursor[key] += 1
    return offsets, items


@kernel
def _pairs(offsets: Ints, read: Bools, directed: bool) -> tuple[Ints, Ints]:
    count = 0
    for i in range(len(offsets) - 1):
        size = offsets[i + 1] - offsets[i]
        rest = size - read[offsets[i] : offsets[i + 1]].sum()
        count += rest * (size - 1) if directed else rest * (rest - 1) // 2
    sources, targets, count = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for i in range(len(offsets) - 1):
        for target in range(offsets[i], offsets[i + 1]):
            if read[target]:
                continue
            for source in range(offsets[i], offsets[i + 1] if directed else target):
                if source != target and (directed or not read[source]):
                    sources[count], targets[count] = source, target
                    count += 1
    return sources, targets


@kernel
def _collect(
    offsets: Ints,
    vertices: Ints,
    read: Bools,
    lists: Ints,
    starts: Ints,
    listed: Ints,
    sources: Ints,
    targets: Ints,
    found: Bools,
    directed: bool,
) -> tuple[Ints, Ints]:
    room = ((starts[lists + 1] - starts[lists]).sum() + found.sum()) * (1 if directed else 2)
    tails, heads = np.empty(room, np.int64), np.empty(room, np.int64)
    count = entry = 0
    for i in range(len(offsets) - 1):
        for target in range(offsets[i], offsets[i + 1]):
            if not read[target]:
                continue
            for neighbor in listed[starts[lists[entry]] : starts[lists[entry] + 1]]:
                source, size = offsets[i], offsets[i + 1] - offsets[i]
                while size > 1:
                    source += size // 2 * (vertices[source + size // 2] <= neighbor)
                    size -= size // 2
                # An undirected edge between two lists that were read shows in both.
                repeat = not directed and read[source] and source > target
                if vertices[source] == neighbor and source != target and not repeat:
                    tails[count], heads[count] = source, target
                    count += 1
            entry += 1
    for i in range(len(found)):
        if found[i]:
            tails[count], heads[count] = sources[i], targets[i]
            count += 1
    if not directed:
        for i in range(count):
            tails[count + i], heads[count + i] = heads[i], tails[i]
        count *= 2
    return tails[:count], heads[:count]
