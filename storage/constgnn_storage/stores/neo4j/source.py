"""Which part of a user's database is the graph, and how its property values become ids and features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from neo4j.vector import Vector

from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES
from constgnn_storage.graph.types import LARGEST_WEIGHT, Relation, check_type_name, spelt
from constgnn_storage.stores.neo4j.connection import escape

_ARROWS = {"incoming": "-[{}]->", "outgoing": "<-[{}]-", "both": "-[{}]->"}
_NUMBERS = {int, float, bool}
_LARGEST = 3.4028234e38


class Kind(NamedTuple):
    """One label of a graph with types."""

    label: str
    id: str
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """Of a graph with types, make it with `Source.typed`."""

    label: str
    type: str
    direction: str
    """Which relationships of a node lead to the neighbours it aggregates: incoming, outgoing or both."""
    id: str
    features: tuple[str, ...] = ()
    """Each holds a number, a list of numbers or a vector. A node's features are all of them, end to end."""
    missing: float | None = None
    """Stands in for a feature property that a node lacks. Without it such a node is an error."""
    weight: str | None = None
    """The relationships' property with their weight. One that lacks it weighs 1."""
    counted: bool = False
    """Whether parallel relationships count each time."""
    kinds: tuple[Kind, ...] = ()
    types: tuple[str, ...] = ()
    renames: tuple[tuple[str, str], ...] = ()
    """A label, a type or rev_TYPE, with the name of the node type or relation that it becomes."""
    ends: tuple[tuple[int, int, int], ...] = field(default=(), compare=False)
    """What has been found: places in `types`, each with those in `kinds` of a neighbour and its owner."""

    @staticmethod
    def typed(kinds: Sequence[Kind], types: Sequence[str], direction: str, **options: Any) -> "Source":
        features = tuple(name for kind in kinds for name in kind.features)
        first = kinds[0].label, types[0], direction, kinds[0].id, features
        return Source(*first, kinds=tuple(kinds), types=tuple(types), **options)

    def __post_init__(self) -> None:
        if self.direction not in _ARROWS:
            raise InvalidRequest(f"the direction is {self.direction!r}: use one of {', '.join(_ARROWS)}")
        names = self.label, self.id, *self.features, *self.every_type, *(t for k in self.kinds for t in k[:2])
        for name in names + (() if self.weight is None else (self.weight,)):
            check_token(name)
        known = {*(kind.label for kind in self.kinds), *self.types, *(f"rev_{name}" for name in self.types)}
        if unknown := dict(self.renames).keys() - known:
            raise InvalidRequest(f"cannot rename {min(unknown)!r}: it is not among the labels and types")
        for name in self.names:
            check_type_name(name, "node type (--rename gives it another name)")
        if len(set(self.names)) < len(self.kinds) or len(set(self.types)) < len(self.types):
            raise InvalidRequest("a label, a node type's name or a relationship type is given twice")
        if self.missing is not None and not abs(self.missing) <= _LARGEST:
            raise InvalidRequest(f"--missing is {self.missing}: features must be finite float32 numbers")

    @property
    def directed(self) -> bool:
        return self.direction != "both"

    @property
    def names(self) -> list[str]:
        """Of the node types."""
        return [self._renamed(kind.label) for kind in self.kinds]

    @cached_property
    def parts(self) -> list[tuple[str, "Source"]]:
        """For each label: what its ids start with, and a source of its nodes alone."""
        alone = partial(replace, self, kinds=(), types=(), renames=())
        kinds = zip(self.names, self.kinds, strict=True)
        return [(f"{name}:", alone(**kind._asdict())) for name, kind in kinds] or [("", self)]

    @property
    def every_type(self) -> tuple[str, ...]:
        return self.types or (self.type,)

    @cached_property
    def relations(self) -> dict[Relation, str]:
        """Each with its relationships' type. They are named as PyG's ToUndirected would name them."""
        found: list[tuple[Relation, str]] = []
        for place, near, far in self.ends:
            kind, source, target = self.types[place], self.names[near], self.names[far]
            forth = self._renamed(kind)
            back, at = dict(self.renames).get(f"rev_{kind}", f"rev_{forth}"), len(found)
            if self.directed:
                found.append(
                    (Relation(source, forth if self.direction == "incoming" else back, target), kind)
                )
            else:
                found.append((Relation(source, forth, target, at + (near != far)), kind))
                if near != far:
                    found.append((Relation(target, back, source, at), kind))
        keys = [relation.key for relation, _ in found]
        for key in keys:
            check_type_name(key[1], "relation (--rename gives it another name)")
            if keys.count(key) > 1:
                raise InvalidRequest(f"two relations would both be {spelt(key)}: --rename one")
        return dict(found)

    def edge(self, neighbor: str = "a", owner: str = "b", name: str = "r", only: str | None = None) -> str:
        """The pattern of a relationship that makes `neighbor` a neighbour of `owner`."""
        types = "|".join(map(escape, [only] if only else self.every_type))
        return f"({neighbor}){_ARROWS[self.direction].format(f'{name}:{types}')}({owner})"

    def links(self, node: str) -> str:
        """A node's real degree. Neo4j keeps this count, as long as nothing is asked of the far end."""
        patterns = (
            self.edge("", node, "", each) if self.directed else f"({node})-[:{escape(each)}]-()"
            for each in self.every_type
        )
        return " + ".join(f"COUNT {{ {pattern} }}" for pattern in patterns)

    def real_id(self, node: str) -> str:
        """The id that a node's own properties give it. A type's name has no quote or backslash."""
        if not self.kinds:
            return f"toStringOrNull({node}.{escape(self.id)})"
        return self._by_label(node, [f"'{prefix}' + {part.real_id(node)}" for prefix, part in self.parts])

    def values(self, node: str) -> str:
        """Its feature properties. With types, they follow the place of its label."""
        if not self.kinds:
            return f"[{', '.join(f'{node}.{escape(name)}' for name in self.features)}]"
        each = [f"[{place}] + {part.values(node)}" for place, (_, part) in enumerate(self.parts)]
        return f"coalesce({self._by_label(node, each)}, [-1])"

    def split(self, lengths: Sequence[int | None]) -> list[list[int | None]]:
        """The `lengths` of all feature properties, label by label."""
        rest = iter(lengths)
        return [[next(rest) for _ in part.features] for _, part in self.parts]

    def _by_label(self, node: str, values: Sequence[str]) -> str:
        cases = (
            f"WHEN {node}:{escape(kind.label)} THEN {value}"
            for kind, value in zip(self.kinds, values, strict=True)
        )
        return f"CASE {' '.join(cases)} END"

    def _renamed(self, name: str) -> str:
        return dict(self.renames).get(name, name)

    def node_id(self, value: Any) -> str:
        if type(value) in (str, int) and 0 < len(str(value).encode()) <= MAX_ID_BYTES:
            return str(value)
        found = f"no {self.id!r}" if value is None else f"{self.id!r} = {value!r:.80}"
        raise InvalidRequest(
            f"a {self.label!r} node has {found}: an id is an integer, or text of 1 to {MAX_ID_BYTES} bytes"
        )

    def matrix(
        self, rows: Sequence[Sequence[Any]], lengths: Sequence[int | None], node: Callable[[int], str]
    ) -> Floats:
        """From each node's `values`. `lengths` has each property's list length, or None for one number.

        `node` gives the id at a place, for an error.
        """
        if self.kinds:
            return self._padded(rows, self.split(lengths), node)
        columns = [_even(*each) for each in zip(zip(*rows, strict=True), lengths, strict=False)]
        even = [column for column in columns if column is not None]
        with np.errstate(over="ignore"):
            if even and len(even) == len(lengths):
                return np.column_stack(even).astype(np.float32)
            numbers = [self._row(values, lengths, partial(node, at)) for at, values in enumerate(rows)]
            return np.array(numbers, np.float32).reshape(len(rows), width_of(lengths))

    def _padded(
        self, rows: Sequence[Sequence[Any]], lengths: list[list[int | None]], node: Callable[[int], str]
    ) -> Floats:
        out = np.zeros((len(rows), max(map(width_of, lengths))), np.float32)
        kinds = np.array([row[0] for row in rows])
        if (kinds < 0).any():
            raise InvalidRequest(f"node {node(int(kinds.argmin()))!r} has lost its label")
        for place, (_, part) in enumerate(self.parts):
            own = np.flatnonzero(kinds == place).tolist()
            block = part.matrix([rows[at][1:] for at in own], lengths[place], lambda at: node(own[at]))  # noqa: B023
            out[own, : block.shape[1]] = block
        return out

    def _row(
        self, values: Sequence[Any], lengths: Sequence[int | None], node: Callable[[], str]
    ) -> list[float]:
        row: list[float] = []
        for name, value, length in zip(self.features, values, lengths, strict=True):
            numbers = [value] if (listed := numbers_in(value)) is None else listed
            wanted = 1 if length is None else length
            if value is None and self.missing is not None:
                numbers = [self.missing] * wanted
            elif value is None:
                raise InvalidRequest(
                    f"node {node()!r} has no {name!r}: set it, or name a stand-in with --missing"
                )
            elif not _NUMBERS.issuperset(map(type, numbers)):
                raise InvalidRequest(
                    f"{name!r} of node {node()!r} is {value!r:.80}: features must be numbers"
                )
            elif len(numbers) != wanted:
                raise InvalidRequest(
                    f"{name!r} of node {node()!r} has length {len(numbers)}, but {wanted} on other nodes"
                )
            row += numbers
        return row


def numbers_in(value: Any) -> list[Any] | None:
    """The items of a LIST or a VECTOR."""
    return value.to_native() if isinstance(value, Vector) else value if isinstance(value, list) else None


def checked_weights(values: Sequence[Any], name: str, edge: Callable[[int], str]) -> Floats:
    """From the relationships' property `name`. `edge` describes the one at a place, for an error."""
    for at, value in enumerate(values):
        if value is not None and not (type(value) in (int, float) and abs(value) <= LARGEST_WEIGHT):
            raise InvalidRequest(f"{name!r} {edge(at)} is {value!r:.80}: a weight is a finite number")
    return np.array([1 if value is None else value for value in values], np.float32)


def width_of(lengths: Sequence[int | None]) -> int:
    return sum(1 if length is None else length for length in lengths)


def _even(column: Sequence[Any], length: int | None) -> Doubles | None:
    """A property of many nodes at once, if all of them hold as many numbers as they should."""
    numbers = column
    if length is not None:
        if (kinds := set(map(type, column))) not in ({list}, {Vector}) or set(map(len, column)) != {length}:
            return None
        if kinds == {Vector}:
            return np.array([vector.to_numpy() for vector in column], np.float64)
        numbers = list(chain.from_iterable(column))
    if not _NUMBERS.issuperset(map(type, numbers)):
        return None
    return np.array(numbers, np.float64).reshape(len(column), 1 if length is None else length)


def check_token(name: str) -> str:
    if not name or "\0" in name or name.encode(errors="replace").decode() != name:
        raise InvalidRequest(f"{name!r} cannot name a label, relationship type or property")
    return name
