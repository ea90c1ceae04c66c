"""Which part of a user's database is the graph, and how its property values become ids and features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES
from constgnn_storage.stores.neo4j.connection import escape

_ARROWS = {"incoming": "-[{}]->", "outgoing": "<-[{}]-", "both": "-[{}]->"}
_NUMBERS = {int, float, bool}
_LARGEST = 3.4028234e38


@dataclass(frozen=True)
class Source:
    label: str
    type: str
    direction: str
    """Which relationships of a node lead to the neighbours it aggregates: incoming, outgoing or both."""
    id: str
    features: tuple[str, ...] = ()
    """Each holds a number or a list of numbers. A node's features are all of them, end to end."""
    missing: float | None = None
    """Stands in for a feature property that a node lacks. Without it such a node is an error."""

    def __post_init__(self) -> None:
        if self.direction not in _ARROWS:
            raise InvalidRequest(f"the direction is {self.direction!r}: use one of {', '.join(_ARROWS)}")
        for name in (self.label, self.type, self.id, *self.features):
            check_token(name)
        if self.missing is not None and not abs(self.missing) <= _LARGEST:
            raise InvalidRequest(f"--missing is {self.missing}: features must be finite float32 numbers")

    @property
    def directed(self) -> bool:
        return self.direction != "both"

    def edge(self, neighbor: str = "a", owner: str = "b", name: str = "r") -> str:
        """The pattern of a relationship that makes `neighbor` a neighbour of `owner`."""
        return f"({neighbor}){_ARROWS[self.direction].format(f'{name}:{escape(self.type)}')}({owner})"

    def links(self, node: str) -> str:
        """A node's real degree. Neo4j keeps this count, as long as nothing is asked of the far end."""
        pattern = self.edge("", node, "") if self.directed else f"({node})-[:{escape(self.type)}]-()"
        return f"COUNT {{ {pattern} }}"

    def values(self, node: str) -> str:
        return f"[{', '.join(f'{node}.{escape(name)}' for name in self.features)}]"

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
        columns = [_even(*each) for each in zip(zip(*rows, strict=True), lengths, strict=False)]
        even = [column for column in columns if column is not None]
        with np.errstate(over="ignore"):
            if even and len(even) == len(lengths):
                return np.column_stack(even).astype(np.float32)
            numbers = [self._row(values, lengths, partial(node, at)) for at, values in enumerate(rows)]
            width = sum(1 if length is None else length for length in lengths)
            return np.array(numbers, np.float32).reshape(len(rows), width)

    def _row(
        self, values: Sequence[Any], lengths: Sequence[int | None], node: Callable[[], str]
    ) -> list[float]:
        row: list[float] = []
        for name, value, length in zip(self.features, values, lengths, strict=True):
            numbers = value if isinstance(value, list) else [value]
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


def _even(column: Sequence[Any], length: int | None) -> Doubles | None:
    """A property of many nodes at once, if all of them hold as many numbers as they should."""
    numbers = column
    if length is not None:
        if set(map(type, column)) != {list} or set(map(len, column)) != {length}:
            return None
        numbers = list(chain.from_iterable(column))
    if not _NUMBERS.issuperset(map(type, numbers)):
        return None
    return np.array(numbers, np.float64).reshape(len(column), 1 if length is None else length)


def check_token(name: str) -> str:
    if not name or "\0" in name or name.encode(errors="replace").decode() != name:
        raise InvalidRequest(f"{name!r} cannot name a label, relationship type or property")
    return name
