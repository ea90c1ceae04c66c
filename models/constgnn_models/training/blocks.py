"""The sampled neighbourhood of a batch (Hamilton et al., Algorithm 2), read through the oracles.

A graph without types has one type and one relation, with empty names.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from constgnn_storage.arrays import Floats, Ints, Words
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import GraphInfo, block_rows
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.relations import COPIES, read_traits
from constgnn_storage.graph.types import NodeType, Relation, relation_named, spelt, type_of
from constgnn_storage.sampling.induced import lone
from constgnn_storage.sampling.meter import Meter

_MOST_TRIES = 32
"""A node of one type is found among uniform vertices, in at most this many tries."""


class Task(NamedTuple):
    types: dict[str, NodeType]
    relations: tuple[Relation, ...]
    outputs: tuple[str, ...]
    """The types that get an embedding."""
    learnt: int | None
    """Without labels: the relation in whose lists the edges to learn from are drawn."""
    raw: bool = False
    """Whether the first layer averages the features as they are stored, which the store can do for it.

    That makes a plain GraphSAGE. Otherwise the features' centre is taken off first, in float64.
    """

    @staticmethod
    def of(info: GraphInfo, labelled: Iterable[str] | None, relation: str | None) -> "Task":
        types = {
            each.name: each for each in info.types or [NodeType("", info.width, info.nodes, info.ball.radius)]
        }
        relations, learnt = info.relations or (Relation("", "", "", edges=info.edges),), None
        if labelled is not None:
            outputs = sorted(
                {info.types[type_of(node, info.types)].name for node in labelled} if info.types else {""}
            )
            if len(outputs) > 1:
                raise InvalidRequest(f"the labels are on the types {' and '.join(outputs)}: label only one")
        else:
            named = relations[number := _learnt(relations, relation)]
            if not named.edges:
                raise InvalidRequest(f"the relation {spelt(named.key)} has no edges to learn from")
            # So that a user is held against random movies, and not a movie against random users.
            learnt, outputs = number if named.reverse is None else named.reverse, sorted({*named.key[::2]})
        if outputs and not any(each.target in outputs for each in relations):
            raise InvalidRequest(
                f"no relation leads to the type {outputs[0]}, so its nodes have no neighbours"
            )
        return Task(types, relations, tuple(outputs), learnt)


def _learnt(relations: tuple[Relation, ...], name: str | None) -> int:
    if name is not None:
        return relation_named(name, relations)
    if len(relations) > 1 + (relations[0].reverse == 1):
        known = ", ".join(":".join(each.key) for each in relations)
        raise InvalidRequest(f"give labels, or with --relation the one whose edges to learn: {known}")
    return 0


class Drawn(NamedTuple):
    """Of one relation: the rows that each node reads, among those of the source's type, and their shares."""

    neighbors: Ints
    offsets: Ints
    shares: Floats


class Hop(NamedTuple):
    """Where a layer finds its inputs among the outputs of the layer below."""

    own: dict[str, Ints]
    drawn: dict[int, Drawn]
    degrees: dict[int, Ints]


class Block(NamedTuple):
    features: dict[str, Floats]
    means: dict[int, Floats]
    """Only in a `raw` task. The `features` are then the first layer's own, and its hop has only degrees."""
    hops: list[Hop]
    """From the first layer on."""
    order: Ints
    """The row of each root, in the last layer's outputs of all types, end to end."""


class Sampler:
    """The draws of one step. All are charged to the meter's first answer."""

    def __init__(self, meter: Meter, random: np.random.Generator, task: Task) -> None:
        self._meter, self._random, self._task, self._relations = meter, random, task, len(task.relations)

    def vertices(self, count: int) -> Ints:
        return self._meter.vertex(lone(count), self._words(count))

    def edges(self, tries: int) -> tuple[Ints, Ints]:
        """Uniform vertices, less those with no edge to learn from, and a uniform neighbour of each."""
        relation = self._task.learnt or 0
        tries *= self._tries(self._task.relations[relation].target)
        reads = self._reads(self.vertices(tries), relation, 1)
        neighbors = self._meter.draw(lone(tries), reads)[1]
        return reads.vertices[reads.degrees > 0] // self._relations, neighbors // self._relations

    def negatives(self, count: int, neighbors: Ints) -> Ints:
        """Vertices of the type of the `neighbors`. Where that is too rare to find, those themselves serve."""
        name = self._task.relations[self._task.learnt or 0].source
        vertices = self.vertices(count * self._tries(name))
        return np.append(vertices[self._types(vertices) == name], neighbors[::-1])[:count]

    def block(self, roots: Ints, layers: int, fanout: int) -> Block:
        meter, types, hops = self._meter, self._types(roots), list[Hop]()
        places = {name: np.flatnonzero(types == name) for name in dict.fromkeys(types.tolist())}
        nodes = {name: roots[own] for name, own in places.items()}
        order = np.concatenate([*places.values()]).argsort()
        for _ in range(layers - self._task.raw):
            hop, nodes = self._hop(nodes, fanout)
            hops.insert(0, hop)
        if not self._task.raw:
            features = {
                name: meter.feature(lone(len(own)), own)[:, : self._task.types[name].features]
                for name, own in nodes.items()
            }
            return Block(features, {}, hops, order)
        # With neighbour means the first layer is exact, as it is when served.
        reads = self._reads(nodes[""], 0, max(fanout, meter.info.mean_threshold or 0))
        own, means = np.hsplit(self._gathered(reads), 2)
        return Block({"": own}, {0: means}, [Hop({}, {}, {0: reads.degrees}), *hops], order)

    def _hop(self, nodes: dict[str, Ints], fanout: int) -> tuple[Hop, dict[str, Ints]]:
        """And the nodes of each type that it reads."""
        reached, drawn, degrees = {name: [own] for name, own in nodes.items()}, {}, {}
        for number, (source, _, target, *_) in enumerate(self._task.relations):
            if target in nodes:
                reads = self._reads(nodes[target], number, fanout)
                drawn[number], degrees[number] = self._drawn(reads), reads.degrees
                reached.setdefault(source, []).append(drawn[number].neighbors)
        below, rows = {}, {}
        for name, parts in reached.items():
            below[name], places = np.unique(np.concatenate(parts), return_inverse=True)
            rows[name] = iter(np.split(places, np.cumsum([len(part) for part in parts])))
        own = {name: next(rows[name]) for name in nodes}
        for number, each in drawn.items():
            drawn[number] = each._replace(neighbors=next(rows[self._task.relations[number].source]))
        return Hop(own, drawn, degrees), below

    def _drawn(self, reads: Reads) -> Drawn:
        offsets, lists = self._meter.draw(lone(len(reads.vertices)), reads)
        readers, copies = np.arange(len(offsets) - 1).repeat(np.diff(offsets)), np.ones(len(lists))
        if self._meter.info.counted:
            copies = self._meter.paid(read_traits, reads.vertices[readers], lists)[:, COPIES]
        shares = copies / np.bincount(readers, copies)[readers]
        return Drawn(lists // self._relations, offsets, shares.astype(np.float32))

    def _gathered(self, reads: Reads) -> Floats:
        """Rows [x(u) | mean_w x(w)]."""
        fetch = self._meter.gather(lone(len(reads.vertices)), reads)
        rows = np.empty((len(reads.vertices), 2 * self._meter.info.width), np.float32)
        step = block_rows(rows.shape[1], self._meter.block_bytes)
        for start in range(0, len(rows), step):
            rows[start : start + step] = fetch(slice(start, start + step))
        return rows

    def _reads(self, vertices: Ints, relation: int, limit: int) -> Reads:
        count, lists = len(vertices), vertices * self._relations + relation
        degrees = self._meter.degree(lone(count), lists)
        return Reads(lists, degrees, np.full(count, limit, np.int64), self._words(count))

    def _words(self, count: int) -> Words:
        return self._random.integers(2**64, size=count, dtype=np.uint64)

    def _types(self, vertices: Ints) -> Any:
        if "" in self._task.types:
            return np.full(len(vertices), "")
        return np.array([node.partition(":")[0] for node in self._meter.paid("ids", vertices)], str)

    def _tries(self, node_type: str) -> int:
        count = self._task.types[node_type].nodes if node_type else self._meter.info.nodes
        return min(-(-self._meter.info.nodes // max(count, 1)), _MOST_TRIES)
