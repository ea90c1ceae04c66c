"""The oracles: all that an estimator may know of a graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from constgnn_storage.arrays import Bools, Bytes, Doubles, Floats, Ints, Words
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import FEATURES, SUMS, Column, EdgeColumns
from constgnn_storage.graph.events import Events
from constgnn_storage.graph.fields import Fields, names_of
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.reads import WHOLE, Reads, list_offsets, slots
from constgnn_storage.graph.seeds import new_secret, seed_of
from constgnn_storage.graph.streams import each_below
from constgnn_storage.graph.types import NodeType, Relation, spelt

ORACLES = ("degree", "neighbor", "feature", "neighbor_mean", "vertex", "adjacency", "index")
RADIUS_LIMIT_FACTOR = 10
"""A loaded graph starts with a radius limit of this many times its radius."""


def block_rows(width: int, block_bytes: int = 1 << 20) -> int:
    """Vectors travel in blocks of bounded size, whatever a request reaches."""
    return max(64, block_bytes // (4 * max(width, 1)))


@dataclass(frozen=True, eq=False)
class Ball:
    centre: Doubles
    radius: float

    @property
    def extent(self) -> float:
        """The length of the longest vector in it."""
        return float(np.linalg.norm(self.centre)) + self.radius


@dataclass(frozen=True)
class GraphInfo:
    name: str
    version: int
    seed: int
    """The secret behind `default_seed`. No reply shows it."""
    directed: bool
    nodes: int
    edges: int
    """An undirected edge counts once."""
    ball: Ball
    """Holds every feature vector."""
    radius_limit: float | None
    mean_threshold: int | None
    """`neighbor_mean` answers above this degree. None where the graph keeps no means."""
    extra_columns: tuple[Column, ...] = ()
    """Those besides `FEATURES` and `SUMS`."""
    indexes: tuple[Index, ...] = ()
    """Their columns are among the extra ones."""
    types: tuple[NodeType, ...] = ()
    relations: tuple[Relation, ...] = ()
    edge_columns: EdgeColumns = field(default_factory=EdgeColumns)
    weighted: bool = False
    counted: bool = False
    """Whether a repeated edge counts each time."""
    removed: int = 0
    """How many nodes writes have removed since it was loaded."""
    adj_t: bool = False
    """Whether it came from an `adj_t` with values or self-loops, which PyG reads unlike an `edge_index`."""
    seed_was_shown: bool = False
    """Whether it was stored by a release that put `seed` in its replies. The next write then replaces it."""
    events: Events | None = None
    """Only where edges have ids, features or times. `edges` then counts their pairs."""
    fields: tuple[Fields, ...] = ()
    """The names of each type's features, if any has names."""

    @cached_property
    def feature_names(self) -> dict[str, list[str]]:
        """Of those nodes and edges that have any, by a phrase for their type or relation."""
        types = [f"nodes of type {each.name}" for each in self.types] or ["nodes"]
        relations = [f"edges of {spelt(each.key)}" for each in self.relations] or ["edges"]
        every = (
            *zip(types, self.fields, strict=False),
            *zip(relations, self.events.fields if self.events else (), strict=False),
        )
        return {owner: names_of(fields) for owner, fields in every if fields}

    @property
    def edge_count(self) -> int:
        """As a user counts them."""
        return self.events.count if self.events else self.edges

    @cached_property
    def default_seed(self) -> int:
        """Of the requests that bring none."""
        return seed_of(self.seed, self.version)

    @property
    def next_seed(self) -> int:
        """The secret of whatever follows this version."""
        return new_secret() if self.seed_was_shown else self.seed

    @cached_property
    def relation_count(self) -> int:
        """List `vertex * relation_count + r` holds the vertex's neighbours in relation r."""
        return max(len(self.relations), 1)

    @property
    def lists(self) -> int:
        return self.nodes * self.relation_count

    @property
    def reverses(self) -> tuple[int, ...]:
        """For each relation, the one that holds its edges the other way round, or -1."""
        own = tuple(-1 if each.reverse is None else each.reverse for each in self.relations)
        return own or (-1 if self.directed else 0,)

    @property
    def simple(self) -> bool:
        """Whether a uniform draw from one list is a fair sample of a node's edges."""
        return not (self.types or self.counted)

    def require_simple(self, what: str) -> None:
        if not self.simple:
            has = "node types" if self.types else "edges that count several times"
            raise InvalidRequest(f"graph {self.name!r} has {has}, and {what} have no meaning for those yet")

    def lists_of(self, vertices: Ints) -> Ints:
        """All the lists of each vertex, end to end."""
        return (vertices[:, None] * self.relation_count + np.arange(self.relation_count)).ravel()

    @property
    def width(self) -> int:
        return len(self.ball.centre)

    @property
    def hub_degree(self) -> int:
        """A vertex keeps a neighbour mean exactly if its degree is above this."""
        return WHOLE if self.mean_threshold is None else self.mean_threshold

    @property
    def ball_may_be_loose(self) -> bool:
        """Whether writes may have grown it. It does not shrink by itself."""
        as_loaded = self.radius_limit == RADIUS_LIMIT_FACTOR * self.ball.radius
        return self.version > 1 and not as_loaded

    @cached_property
    def columns(self) -> dict[str, Column]:
        every = Column(FEATURES, "<f4", self.width), Column(SUMS, "<f8", self.width), *self.extra_columns
        return {column.name: column for column in every}

    @cached_property
    def index_columns(self) -> frozenset[str]:
        return frozenset(name for index in self.indexes if not index.outdated for name in index.columns)

    def index_of(self, model: str, version: str, *, outdated: bool = False) -> Index | None:
        for index in self.indexes:
            if index.model == model and index.model_version == version and index.outdated == outdated:
                return index
        return None

    def index_bytes(self, index: Index) -> int:
        return 0 if index.outdated else self.nodes * sum(self.columns[name].width for name in index.columns)

    def with_index(self, index: Index, columns: Iterable[Column]) -> "GraphInfo":
        """It takes the place of any index of the same version of the same model."""
        rest = self.without([old for old in self.indexes if old.owner == index.owner])
        return replace(rest, extra_columns=(*rest.extra_columns, *columns), indexes=(*rest.indexes, index))

    def outdating(self, indexes: Sequence[Index]) -> "GraphInfo":
        """These lose their columns, and keep their place and their model."""
        kept = (replace(index, outdated=True) if index in indexes else index for index in self.indexes)
        return replace(self.without(indexes), indexes=tuple(kept))

    def without(self, indexes: Sequence[Index]) -> "GraphInfo":
        gone = {name for index in indexes for name in index.columns}
        return replace(
            self,
            extra_columns=tuple(column for column in self.extra_columns if column.name not in gone),
            indexes=tuple(index for index in self.indexes if index not in indexes),
        )


class RowHistory(Protocol):
    """Of one column of an index. Handles whose versions are comparable give the same object."""

    def changed_after(self, version: int) -> Ints:
        """At least the vertices whose rows a later version has written."""


class Graph(ABC):
    """A read handle on one version of a graph.

    Vertices are the numbers 0 to nodes - 1, and a vertex's neighbours (the sources of the edges that point
    to it) fill slots 0 to degree - 1. Methods take batches, trust that the vertices and slots in them
    exist, and cost the same per item whatever the degree and the graph's size, up to an index look-up.

    In a graph with several relations, the methods that are about edges take and give the numbers of lists in
    place of vertices: see `GraphInfo.relation_count`. Both ends of an edge then have a list of the same
    relation.

    A store implements the abstract methods. It may override `draw` and `gather` with fused forms that give
    the same results.
    """

    info: GraphInfo
    block_bytes = 16 << 20
    """How much to ask of `gather` at once. Large by default, since a call may be a round trip."""

    @abstractmethod
    def find(self, ids: Sequence[str]) -> Ints:
        """The vertex of each id, or -1."""

    @abstractmethod
    def ids(self, vertices: Ints) -> list[str]: ...

    @abstractmethod
    def id_hashes(self, vertices: Ints) -> Words: ...

    @abstractmethod
    def degree(self, vertices: Ints) -> Ints: ...

    @abstractmethod
    def neighbor(self, vertices: Ints, slots: Ints) -> Ints: ...

    @abstractmethod
    def feature(self, vertices: Ints) -> Floats: ...

    @abstractmethod
    def neighbor_mean(self, vertices: Ints) -> Floats:
        """The mean of the neighbours' features, for vertices above `info.mean_threshold`."""

    @abstractmethod
    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        """Whether each source is a neighbour of its target."""

    @abstractmethod
    def edge_records(self, vertices: Ints, neighbors: Ints) -> Bytes:
        """Each edge's record, if the graph has `info.edge_columns`. One that is lost is blank."""

    def entries(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value under each key, or None: see `events.py`."""
        raise ValueError("this graph has no events")

    def id_array(self, vertices: Ints) -> pa.LargeStringArray:
        return pa.array(self.ids(vertices), pa.large_string())

    def unpinned(self) -> Self:
        """The same version, for a long wait or read that needs no rows of an index. None are kept for it."""
        return self

    def vertex(self, words: Words) -> Ints:
        """One uniform vertex for each random word."""
        return each_below(words, np.full(len(words), self.info.nodes))

    def index(self, column: str, vertices: Ints) -> Bytes:
        """Their rows in one column of an index."""
        raise ValueError("only a stored graph has indexes")

    def lookup(self, column: str, ids: Sequence[str]) -> Bytes:
        """`index`, straight from ids. An unknown id has a blank row.

        On a remote store a row may be newer than this handle, and reading it leaves `consistent` as it is.
        """
        raise ValueError("only a stored graph has indexes")

    def row_history(self, column: str) -> RowHistory | None:
        """None where the store cannot tell which rows have changed."""
        return None

    def consistent(self) -> bool:
        """Whether every value read so far is the one that `info.version` has."""
        return True

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        """Offsets and neighbours: entry i read `neighbors[offsets[i]:offsets[i + 1]]`."""
        offsets = list_offsets(reads.degrees, reads.limits, reads.skip)
        hashes = self.id_hashes(reads.vertices // self.info.relation_count)
        chosen = slots(hashes, reads.degrees, reads.limits, reads.streams, reads.skip, offsets)
        return offsets, self.neighbor(np.repeat(reads.vertices, np.diff(offsets)), chosen)

    def gather(self, reads: Reads) -> Floats:
        """Rows of twice the feature width: the vertex's features, then the mean of those it reads.

        Above `info.mean_threshold` the kept mean replaces the read. The mean of nothing is zero.
        """
        width, kept = self.info.width, reads.degrees > self.info.hub_degree
        offsets, neighbors = self.draw(reads._replace(degrees=np.where(kept, 0, reads.degrees)))
        counts = np.diff(offsets)
        entries = np.repeat(np.arange(len(counts)), counts)
        means = np.zeros((len(counts), width))
        step = block_rows(width, self.block_bytes)
        for start in range(0, len(neighbors), step):
            present, firsts = np.unique(entries[start : start + step], return_index=True)
            rows = self.feature(neighbors[start : start + step])
            means[present] += np.add.reduceat(rows, firsts, dtype=np.float64)
        means /= np.maximum(counts, 1)[:, None]
        if kept.any():
            means[kept] = self.neighbor_mean(reads.vertices[kept])
        return np.hstack([self.feature(reads.vertices), means], dtype=np.float32)


class StoredGraph(Graph):
    """What a store's handle answers beyond the oracles, for writes and for `check`."""

    @abstractmethod
    def slot(self, vertices: Ints, neighbors: Ints) -> Ints:
        """The slot of each neighbour in its vertex's list, or -1."""

    @abstractmethod
    def targets(self, vertices: Ints) -> tuple[Ints, Ints]:
        """Offsets and items: where each vertex's edges point, in any order. Asked of directed graphs only."""

    @abstractmethod
    def rows(self, column: str, vertices: Ints) -> NDArray[Any]:
        """Shape (vertices, width): their rows in `SUMS` or in an extra column, blank where none is kept."""

    @abstractmethod
    def weights(self, index: Index) -> bytes:
        """The file of the index's model, which the graph holds so that any writer can keep the index up.

        Empty if it has been lost.
        """

    @abstractmethod
    def due(self, after: float, until: float) -> list[str]:
        """In any order, the keys of the entries whose time is above the one and not above the other."""

    def out_degree(self, vertices: Ints) -> Ints:
        """The lengths of `targets`."""
        return np.diff(self.targets(vertices)[0])

    def index(self, column: str, vertices: Ints) -> Bytes:
        return self.rows(column, vertices)

    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        return self.slot(targets, sources) >= 0

    def in_lists(self, vertices: Ints) -> tuple[Ints, Ints]:
        """Offsets and items: each vertex's whole list, in slot order."""
        return self.draw(Reads.whole(vertices, self.degree(vertices)))

    def out_lists(self, vertices: Ints) -> tuple[Ints, Ints]:
        return self.targets(vertices) if self.info.directed else self.in_lists(vertices)


def sample_vertices(graph: Graph, count: int) -> Ints:
    """Distinct uniform vertices, the same each time. All of them if there are no more than `count`."""
    if not graph.info.nodes:
        raise InvalidRequest(f"graph {graph.info.name!r} has no nodes")
    return np.random.default_rng(0).choice(graph.info.nodes, min(count, graph.info.nodes), replace=False)
