"""Node types, and the relations between them. A graph without any is one type and one relation."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from constgnn_storage.errors import InvalidRequest

RelationKey = tuple[str, str, str]
"""The source's type, the relation's name and the target's type, as in PyG."""
DUPLICATES = ("merge", "count")
LARGEST_WEIGHT = 1e18
_NAME = re.compile(r"\w[\w .-]{0,63}")


class NodeType(NamedTuple):
    name: str
    features: int
    nodes: int = 0
    radius: float = 0.0
    """Of the ball around zero that holds its features."""
    radius_limit: float | None = None


class Relation(NamedTuple):
    source: str
    name: str
    target: str
    reverse: int | None = None
    """The number of the relation that holds each of its edges the other way round. It may be its own."""
    edges: int = 0

    @property
    def key(self) -> RelationKey:
        return self.source, self.name, self.target


def spelt(key: RelationKey) -> str:
    return f"({', '.join(key)})"


def check_type_name(name: object, kind: str) -> str:
    letters = "".join("a" if unicodedata.category(each)[0] == "M" else each for each in str(name)[:65])
    if not isinstance(name, str) or not _NAME.fullmatch(letters):  # an accent or a vowel sign is a letter
        raise InvalidRequest(
            f"{name!r:.80} cannot name a {kind}: use 1 to 64 letters, digits, spaces, '_', '.' or '-'"
        )
    return name


def type_of(node: str, types: Sequence[NodeType]) -> int:
    """The number of the type that an id starts with."""
    name, _, own = node.partition(":")
    for number, each in enumerate(types):
        if own and each.name == name:
            return number
    cause = f"has the unknown type {name[:80]!r}" if own else "is not written as type:id"
    raise InvalidRequest(f"node {node[:80]!r} {cause}: the types are {', '.join(t.name for t in types)}")


def relation_of(
    source: str, target: str, name: str | None, types: Sequence[NodeType], relations: Sequence[Relation]
) -> int:
    """The number of the relation of an edge between these ids. Its name may be left out if only one fits."""
    ends = tuple(types[type_of(node, types)].name for node in (source, target))
    named = [number for number, each in enumerate(relations) if name in (None, each.name)]
    fitting = [number for number in named if relations[number].key[::2] == ends]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        cause = "could be in several relations, so name one"
    elif named:
        cause = f"leads from {ends[0]} to {ends[1]}, and no relation{f' {name!r}' if name else ''} does"
    else:
        cause = f"has the unknown relation {name!r:.80}"
    known = ", ".join(spelt(relations[number].key) for number in fitting or named or range(len(relations)))
    raise InvalidRequest(f"the edge from {source[:80]!r} to {target[:80]!r} {cause}: {known}")


def relation_named(name: str, relations: Sequence[Relation]) -> int:
    """`name` is a relation's own, or where several share that, SOURCE:NAME:TARGET."""
    found = [number for number, each in enumerate(relations) if name in (each.name, ":".join(each.key))]
    if len(found) == 1:
        return found[0]
    known = ", ".join(":".join(relations[number].key) for number in found or range(len(relations)))
    cause = "several relations are" if found else "no relation is"
    raise InvalidRequest(
        f"{cause} named {name[:80]!r}: {f'use one of {known}' if known else 'it has no types'}"
    )
