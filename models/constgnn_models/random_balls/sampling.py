"""RandomBallSample, for many draws at once. Each round is one call for degrees and one for neighbours."""

from typing import NamedTuple

import numpy as np

from constgnn_models.random_balls.model import Shape
from constgnn_storage.arrays import Ints, Words
from constgnn_storage.graph.streams import below, mix, word
from constgnn_storage.jit import kernel
from constgnn_storage.sampling.induced import group, induced_edges, lone, pair_count, split
from constgnn_storage.sampling.meter import Meter

_NONE = -1
_BLOCK_QUERIES = 1 << 22


class Draws(NamedTuple):
    """Induced subgraphs, end to end. Draw i has the places `offsets[i]` to `offsets[i + 1] - 1`."""

    offsets: Ints
    vertices: Ints
    degrees: Ints
    """In the whole graph."""
    starts: Ints
    neighbors: Ints
    """The places with an edge into place p are `neighbors[starts[p]:starts[p + 1]]`."""
    roots: Ints
    """The place at which each draw's first ball starts."""

    def part(self, first: int, end: int) -> "Draws":
        low, high = self.offsets[first], self.offsets[end]
        return Draws(
            self.offsets[first : end + 1] - low,
            self.vertices[low:high],
            self.degrees[low:high],
            self.starts[low : high + 1] - self.starts[low],
            self.neighbors[self.starts[low] : self.starts[high]] - low,
            self.roots[first:end] - low,
        )


def draw_budget(shape: Shape, directed: bool) -> int:
    """The most queries of one draw: an entry is drawn and has its degree asked, and every pair is probed."""
    return 2 * shape.vertices + pair_count(shape.vertices, directed)


def draws_at_once(shape: Shape, directed: bool) -> int:
    """So many draws keep memory bounded on any graph."""
    return max(1, _BLOCK_QUERIES // draw_budget(shape, directed))


def draw_keys(seed: int, first: int, count: int) -> Words:
    return _keys(np.uint64(seed), first, count)


@kernel
def ball_words(keys: Words, balls: int) -> Words:
    """One row a draw: the random word that picks each ball's start, which is entry 0 of its round 0."""
    out = np.empty((len(keys), balls), np.uint64)
    for draw, key in enumerate(keys):
        for ball in range(balls):
            out[draw, ball] = word(word(word(key, ball), 0), 0)
    return out


def sample(meter: Meter, shape: Shape, keys: Words, root: int | None = None) -> Draws:
    """One draw for each key. Once `meter.refused` is set, the result means nothing."""
    words = ball_words(keys, shape.balls + shape.rooted)[:, int(shape.rooted) :].ravel()
    centres = meter.vertex(lone(len(words)), words).reshape(len(keys), shape.balls)
    if root is not None:
        centres = np.hstack([np.full((len(keys), 1), root), centres])
    return grow(meter, shape, keys, centres)


def grow(meter: Meter, shape: Shape, keys: Words, centres: Ints) -> Draws:
    """The draws whose balls start at `centres`, one row a draw."""
    rounds, degrees = [centres], []
    for number in range(1, shape.radius + 1):
        entries = rounds[-1]
        present = entries != _NONE
        degree = np.zeros_like(entries)
        degree[present] = meter.degree(lone(int(present.sum())), entries[present])
        sources, slots = _slots(keys, entries, degree, centres.shape[1], number, shape.branching)
        drawn = np.full((len(keys), entries.shape[1] * shape.branching), _NONE)
        drawn[np.repeat(degree > 0, shape.branching, axis=1)] = meter.neighbor(
            lone(len(slots)), sources, slots
        )
        rounds.append(drawn)
        degrees.append(degree)
    offsets, vertices, known, roots = _distinct(np.hstack(rounds), np.hstack(degrees))
    unknown = known == _NONE
    known[unknown] = meter.degree(lone(int(unknown.sum())), vertices[unknown])
    read, _ = split(offsets, known, meter.info.directed)
    sources, targets = induced_edges(meter, offsets, vertices, known, read)
    return Draws(offsets, vertices, known, *group(targets, sources, len(vertices)), roots)


@kernel
def components(starts: Ints, neighbors: Ints) -> Ints:
    """Each place's weakly connected component. They are numbered in the order of their first places."""
    parent = np.arange(len(starts) - 1)
    for place in range(len(parent)):
        for other in neighbors[starts[place] : starts[place + 1]]:
            one, two = _leader(parent, place), _leader(parent, other)
            parent[max(one, two)] = min(one, two)
    out, count = np.empty(len(parent), np.int64), 0
    for place in range(len(parent)):
        out[place] = count if parent[place] == place else out[parent[place]]
        count += parent[place] == place
    return out


@kernel
def _leader(parent: Ints, place: int) -> int:
    while parent[place] != place:
        parent[place] = parent[parent[place]]
        place = parent[place]
    return place


@kernel
def _keys(seed: np.uint64, first: int, count: int) -> Words:
    out = np.empty(count, np.uint64)
    for i in range(count):
        out[i] = word(mix(seed), first + i)
    return out


@kernel
def _slots(
    keys: Words, entries: Ints, degrees: Ints, balls: int, number: int, branching: int
) -> tuple[Ints, Ints]:
    """Streams are keyed by draw, ball, round and entry, never by vertex, so all choices are independent."""
    count, width = (degrees > 0).sum() * branching, entries.shape[1] // balls
    sources, slots, count = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for draw, key in enumerate(keys):
        for column in range(entries.shape[1]):
            if degrees[draw, column] > 0:
                stream = word(word(key, column // width), number)
                for branch in range(branching):
                    sources[count] = entries[draw, column]
                    slots[count] = below(
                        word(stream, column % width * branching + branch), degrees[draw, column]
                    )
                    count += 1
    return sources, slots


@kernel
def _distinct(entries: Ints, degrees: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Each row's vertices, rising. `degrees` covers the first columns; where it does not, one is `_NONE`."""
    count, width = entries.shape
    offsets, roots = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    vertices, known, size = np.empty(entries.size, np.int64), np.empty(entries.size, np.int64), 0
    for draw in range(count):
        for code in np.sort(entries[draw] * width + np.arange(width)):
            vertex, column = divmod(code, width)
            if vertex != _NONE and (size == offsets[draw] or vertices[size - 1] != vertex):
                vertices[size] = vertex
                known[size] = degrees[draw, column] if column < degrees.shape[1] else _NONE
                size += 1
            if column == 0:
                roots[draw] = size - 1
        offsets[draw + 1] = size
    return offsets, vertices[:size], known[:size], roots
