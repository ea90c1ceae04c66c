"""A batch of changes as a user states it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_ID_BYTES


class Edge(NamedTuple):
    source: str
    target: str
    relation: str | None = None
    """It may be left out where the two types allow only one."""
    weight: float | None = None
    """Without one, a new edge or copy weighs 1, and an edge that exists keeps its weight."""
    id: str | None = None
    """An edge that has this id already is replaced."""
    time: float | None = None
    features: Sequence[float] | Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Changes:
    """Applied in the order of the fields. An edge is (source, target), or an `Edge`."""

    upsert_nodes: Sequence[tuple[str, ArrayLike | Mapping[str, Any]]] = ()
    """Ids and their features. Of two entries for one id, the later wins."""
    add_edges: Sequence[tuple[str, str] | Edge] = ()
    remove_edges: Sequence[tuple[str, str] | Edge] = ()
    remove_nodes: Sequence[str] = ()
    batch_id: str | None = None
    """The same batch is ignored if it comes again under this id, and any other is refused."""
    remove_ids: Sequence[str] = ()
    """Of edges, which go along with `remove_edges`."""
    create_nodes: bool = False
    """Whether an unknown end of an added edge becomes a node, with features of zero."""
    now: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """A new `window` or `drop_idle`."""

    @cached_property
    def digest(self) -> str:
        """Of what the batch means, whatever the order of its nodes and of edges between different pairs."""
        with np.errstate(over="ignore"):
            rows = {
                node: row if isinstance(row, Mapping) else np.asarray(row, "<f4").tobytes().hex()
                for node, row in self.upsert_nodes
            }
        edges = [
            sorted(map(_spelt, listed), key=itemgetter(0, 1))
            for listed in (self.add_edges, self.remove_edges)
        ]
        parts: list[object] = [rows, *edges, sorted(set(self.remove_nodes))]
        further = sorted(set(self.remove_ids)), self.create_nodes, self.now is not None and [self.now]
        text = json.dumps(parts + [further] * any(further), sort_keys=True, default=float)
        return blake2b(text.encode(), digest_size=16).hexdigest()


def _spelt(edge: tuple[str, str] | Edge) -> tuple[object, ...]:
    """Digests are stored, so an edge that is no event is spelt with four fields."""
    whole = Edge(*edge)
    if whole[4:] == (None, None, None):
        return whole[:4]
    return *whole[:-1], whole.features if isinstance(whole.features, Mapping | None) else list(whole.features)


def check_id(text: str, kind: str) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        size = 0
    if not 0 < size <= MAX_ID_BYTES:
        raise InvalidRequest(f"{text[:80]!r} cannot be a {kind}: use 1 to {MAX_ID_BYTES} bytes of UTF-8")
    return text
