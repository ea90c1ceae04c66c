"""Holding a graph's events to its lists, its description, and the two ways in which they are found."""

import math
from collections import Counter

import numpy as np

from constgnn_storage.graph.events import in_blocks, time_of, unpacked
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.relations import PAIR, read_traits
from constgnn_storage.graph.snapshot import Snapshot

_AT_ONCE = 1 << 14


def event_findings(graph: StoredGraph, stored: Snapshot) -> list[str]:
    if not (events := (info := graph.info).events):
        return []
    faults, count, timed = Counter[str](), 0, 0
    for block in in_blocks(stored.entries, _AT_ONCE):
        names = [key for key in block if key.startswith("#")]
        pairs = zip(names, graph.entries(names), strict=True)
        faults["cannot be found by their id"] += sum(block.pop(key) != value for key, value in pairs)
        own = unpacked(block.values(), events.width)
        count, timed = count + len(own), timed + sum(not math.isnan(time_of(each)) for each in block.values())
        faults["lie outside the window"] += sum(each.time <= events.cutoff for each in own)
        vertices = graph.find([node for each in own for node in each[-2:]]).reshape(-1, 2).T
        sources, targets = vertices * info.relation_count + np.array(
            [each.relation for each in own], np.int64
        )
        places = np.flatnonzero((vertices >= 0).all(axis=0))
        places = places[graph.slot(targets[places], sources[places]) >= 0]
        numbers = np.array([int(key.partition(".")[0]) for key in block], np.int64)[places]
        right = read_traits(graph, targets[places], sources[places])[:, PAIR] == numbers
        faults["are listed under other nodes than their own"] += len(own) - int(right.sum())
    faults["cannot be found by their time"] += abs(timed - len(graph.due(-math.inf, math.inf)))
    findings = [f"{number:,} of the edges {fault}" for fault, number in faults.items() if number]
    findings += [f"there are {count:,} edges, and the count says {events.count:,}"] * (count != events.count)
    return [f"{finding}: restore a backup, or load the graph again" for finding in findings]
