"""Graph parameters that are means of bits (Appendix D.1). Each ignores self-loops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.random_balls.averaging import Average, Source, average, schedule
from constgnn_models.random_balls.sampling import ball_words, draw_keys
from constgnn_storage.arrays import Bools, Doubles, Ints, Words
from constgnn_storage.errors import InvalidRequest, NotEstimable
from constgnn_storage.graph.streams import each_below
from constgnn_storage.names import check_choice
from constgnn_storage.sampling.induced import lone
from constgnn_storage.sampling.meter import Meter

_BLOCK = 1 << 15


def triangle_density(meter: Meter, words: Words) -> Bools:
    """Algorithm 2: whether three uniform vertices are a triangle. The mean is 6T / n^3."""
    u, v, q = _vertices(meter, words)
    bits: Bools = (u != v) & (u != q) & (q != v)
    for one, two in ((u, v), (u, q), (q, v)):
        bits = _adjacent(meter, one, two, bits)
    return bits


def edge_density(meter: Meter, words: Words) -> Bools:
    """Whether two uniform vertices are adjacent. The mean is 2m / n^2."""
    u, v = _vertices(meter, words)
    return _adjacent(meter, u, v, u != v)


def local_clustering(meter: Meter, words: Words) -> Bools:
    """Whether two different neighbours of a uniform vertex are adjacent, or zero if it has fewer.

    They are the first two of three different slots that are not the vertex's own self-loop.
    """
    (centres,) = _vertices(meter, words[:1])
    degrees = meter.degree(lone(len(centres)), centres)
    first, second, third = (each_below(words[i + 1], np.maximum(degrees - i, 1)) for i in range(3))
    second += second >= first
    third += third >= np.minimum(first, second)
    third += third >= np.maximum(first, second)

    def neighbors(slots: Ints, wanted: Bools, otherwise: Ints) -> Ints:
        out = otherwise.copy()
        out[wanted] = meter.neighbor(lone(int(wanted.sum())), centres[wanted], slots[wanted])
        return out

    u, v = neighbors(first, degrees > 1, centres), neighbors(second, degrees > 1, centres)
    u, v = (neighbors(third, (end == centres) & (degrees > 2), end) for end in (u, v))
    return _adjacent(meter, u, v, (u != centres) & (v != centres))


class Parameter(NamedTuple):
    bits: Callable[[Meter, Words], Bools]
    """Takes `words` rows of random words, with one column a draw."""
    words: int
    least_queries: int
    most_queries: int


PARAMETERS = {
    "triangle-density": Parameter(triangle_density, 3, 3, 6),
    "local-clustering": Parameter(local_clustering, 4, 2, 6),
    "edge-density": Parameter(edge_density, 2, 2, 3),
}
_UNBOUNDED = "it has no upper limit, and every estimable parameter has one (Maehara and NT, Proposition 21)"
NOT_ESTIMABLE = {
    **dict.fromkeys(("node-count", "edge-count", "triangle-count", "diameter"), _UNBOUNDED),
    **dict.fromkeys(("min-degree", "max-degree", "average-degree"), _UNBOUNDED),
    **dict.fromkeys(("minimum-degree", "maximum-degree"), _UNBOUNDED),
    "connectivity": "one edge between two large cliques changes it, and a sample almost never holds it "
    "(Maehara and NT, Proposition 22)",
}


def find_parameter(name: str) -> Parameter:
    if name in NOT_ESTIMABLE:
        raise NotEstimable(f"no algorithm estimates {name} in constant time: {NOT_ESTIMABLE[name]}")
    return PARAMETERS[check_choice("parameter", name, PARAMETERS)]


def query_budget(parameter: Parameter, ask: Ask) -> int:
    return schedule(1, ask.epsilon, ask.delta).checks[-1] * parameter.most_queries


def estimate(meter: Meter, parameter: Parameter, ask: Ask, seed: int) -> Average:
    info = meter.info
    info.require_simple("graph parameters")
    if info.directed:
        raise InvalidRequest(
            f"graph {info.name!r} is directed, and parameters are defined on undirected graphs"
        )
    if not info.nodes:
        raise InvalidRequest(f"graph {info.name!r} has no nodes, so its parameters are not defined")

    def draw(first: int, count: int) -> Doubles:
        words = np.ascontiguousarray(ball_words(draw_keys(seed, first, count), parameter.words).T)
        return parameter.bits(meter, words).astype(np.float64)[:, None]

    return average(Source(draw, 1, parameter.least_queries, parameter.most_queries, _BLOCK), meter, ask)


def _vertices(meter: Meter, words: Words) -> Ints:
    return meter.vertex(lone(words.size), words.ravel()).reshape(words.shape)


def _adjacent(meter: Meter, sources: Ints, targets: Ints, wanted: Bools) -> Bools:
    """False, at no cost, where not `wanted`."""
    out = np.zeros_like(wanted)
    out[wanted] = meter.adjacency(lone(int(wanted.sum())), sources[wanted], targets[wanted])
    return out
