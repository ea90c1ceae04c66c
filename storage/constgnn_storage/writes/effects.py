"""What a write does to the stored values, in a form that a store can journal."""

import json
from dataclasses import dataclass, fields, replace
from math import prod

import numpy as np

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.oracles import Ball, GraphInfo

FORMAT = 1
_ALIGN = 8


@dataclass(frozen=True)
class Effects:
    """Absolute values, with no key twice. So they may be applied in any order, and any number of times.

    Vertices `info.nodes` to `old_nodes - 1` cease to exist. Their edges are in `unlinked` and their sums in
    `unsummed`; a store may delete the rest of what it holds on them.
    """

    info: GraphInfo
    """The graph afterwards: its version, counts, ball and radius limit."""
    old_nodes: int
    named: Ints
    """Vertices that are new or now stand for another node. Each is in `featured` and `degrees` too."""
    ids: list[str]
    """The id of each of `named`. It sets both directions: vertex to id, and id to vertex."""
    removed_ids: list[str]
    featured: Ints
    features: Floats
    degrees: Ints
    """Rows of (vertex, degree). Slots at and past the degree hold nothing."""
    placed: Ints
    """Rows of (vertex, neighbour, slot): the edge neighbour -> vertex exists, perhaps newly, in this slot.

    An undirected edge is two such entries, and a self-loop one.
    """
    unlinked: Ints
    """Rows of (vertex, neighbour): the edge neighbour -> vertex is gone."""
    summed: Ints
    sums: Doubles
    unsummed: Ints
    """Vertices that no longer keep a sum."""

    @staticmethod
    def after(info: GraphInfo) -> "Effects":
        """The effects that raise the version and change nothing else."""
        return Effects.none(replace(info, version=info.version + 1))

    @staticmethod
    def none(info: GraphInfo) -> "Effects":
        none = np.empty(0, np.int64)
        return Effects(
            info=info,
            old_nodes=info.nodes,
            named=none,
            ids=[],
            removed_ids=[],
            featured=none,
            features=np.empty((0, info.width), np.float32),
            degrees=none.reshape(0, 2),
            placed=none.reshape(0, 3),
            unlinked=none.reshape(0, 2),
            summed=none,
            sums=np.empty((0, info.width)),
            unsummed=none,
        )

    def to_bytes(self) -> bytes:
        """A line of JSON, then the arrays that it lists, each padded to a multiple of eight bytes."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {"info": vars(self.info) | {"ball": self.info.ball.radius}, "centre": self.info.ball.centre}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        header = {name: value for name, value in values.items() if name not in arrays}
        layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
        line = json.dumps({"format": FORMAT, **header, "arrays": layout}).encode() + b"\n"
        parts = [line, *(array.tobytes() for array in arrays.values())]
        return b"".join(piece for part in parts for piece in (part, bytes(-len(part) % _ALIGN)))

    @staticmethod
    def from_bytes(content: bytes) -> "Effects":
        try:
            end = content.index(b"\n") + 1
            values = json.loads(content[:end])
            if (found := values.pop("format")) != FORMAT:
                raise Unavailable(f"a logged batch is in format {found}, not {FORMAT}: upgrade constgnn")
            for name, dtype, shape in values.pop("arrays"):
                end += -end % _ALIGN
                values[name] = np.frombuffer(content, dtype, prod(shape), end).reshape(shape).copy()
                end += values[name].nbytes
            ball = Ball(values.pop("centre"), values["info"]["ball"])
            return Effects(**values | {"info": GraphInfo(**values["info"] | {"ball": ball})})
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable("a logged batch is damaged: restore the graph from a backup") from error
