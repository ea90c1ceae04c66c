"""The sampled neighbourhood of a batch on a graph with types, or with edges that count several times."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from constgnn_models.training.blocks import Sampler
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import GraphInfo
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

    @staticmethod
    def of(info: GraphInfo, labelled: Iterable[str] | None, relation: str | None) -> "Task":
        """A graph without types has one, with an empty name."""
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
        if not any(each.target in outputs for each in relations):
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


class TypedHop(NamedTuple):
    own: dict[str, Ints]
    drawn: dict[int, Drawn]


class TypedBlock(NamedTuple):
    features: dict[str, Floats]
    hops: list[TypedHop]
    """From the first layer on."""
    order: Ints
    """The row of each root, in the last layer's outputs of all types, end to end."""


class TypedSampler(Sampler):
    def __init__(self, meter: Meter, random: np.random.Generator, task: Task) -> None:
        super().__init__(meter, random)
        self._task, self._spread = task, meter.info.relation_count

    def edges(self, tries: int) -> tuple[Ints, Ints]:
        relation = self._task.learnt or 0
        tries *= self._tries(self._task.relations[relation].target)
        reads = self._reads(self.vertices(tries) * self._spread + relation, 1)
        neighbors = self._meter.draw(lone(tries), reads)[1]
        return reads.vertices[reads.degrees > 0] // self._spread, neighbors // self._spread

    def negatives(self, count: int, neighbors: Ints) -> Ints:
        """Of the same type. Where that is too rare to find, the neighbours of the other nodes serve."""
        name = self._task.relations[self._task.learnt or 0].source
        vertices = self.vertices(count * self._tries(name))
        return np.append(vertices[self._types(vertices) == name], neighbors[::-1])[:count]

    def block(self, roots: Ints, layers: int, fanout: int) -> TypedBlock:
        types, hops = self._types(roots), list[TypedHop]()
        places = {name: np.flatnonzero(types == name) for name in dict.fromkeys(types.tolist())}
        nodes = {name: roots[own] for name, own in places.items()}
        for _ in range(layers):
            hop, nodes = self._hop(nodes, fanout)
            hops.insert(0, hop)
        features = {
            name: self.features(own)[:, : self._task.types[name].features] for name, own in nodes.items()
        }
        return TypedBlock(features, hops, np.concatenate([*places.values()]).argsort())

    def _hop(self, nodes: dict[str, Ints], fanout: int) -> tuple[TypedHop, dict[str, Ints]]:
        """And the nodes of each type that it reads."""
        reached, drawn = {name: [own] for name, own in nodes.items()}, {}
        for number, (source, _, target, *_) in enumerate(self._task.relations):
            if target in nodes:
                reads = self._reads(nodes[target] * self._spread + number, fanout)
                offsets, lists = self._meter.draw(lone(len(reads.vertices)), reads)
                readers, copies = np.arange(len(offsets) - 1).repeat(np.diff(offsets)), np.ones(len(lists))
                if self._meter.info.counted:
                    copies = self._meter.paid(read_traits, reads.vertices[readers], lists)[:, COPIES]
                shares = copies / np.bincount(readers, copies)[readers]
                drawn[number] = Drawn(lists // self._spread, offsets, shares.astype(np.float32))
                reached.setdefault(source, []).append(drawn[number].neighbors)
        below = {name: np.unique(np.concatenate(parts)) for name, parts in reached.items()}
        for number, each in drawn.items():
            places = below[self._task.relations[number].source].searchsorted(each.neighbors)
            drawn[number] = each._replace(neighbors=places)
        return TypedHop({name: below[name].searchsorted(own) for name, own in nodes.items()}, drawn), below

    def _types(self, vertices: Ints) -> Any:
        typed = "" not in self._task.types
        return np.array([node.partition(":")[0] * typed for node in self._meter.paid("ids", vertices)], str)

    def _tries(self, node_type: str) -> int:
        return min(-(-self._meter.info.nodes // max(self._task.types[node_type].nodes, 1)), _MOST_TRIES)
