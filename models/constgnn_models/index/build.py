"""Building an index: one pass over the whole graph for each level, a block of nodes at a time."""

import math
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from constgnn_models.index.allowances import Allowance
from constgnn_models.index.layout import Links
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.sources import Inputs
from constgnn_models.model.steps.step import BOUND, lengths
from constgnn_storage.arrays import Bytes, Doubles
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.relations import traits_of
from constgnn_storage.stores.indexing import Keep, Whole

_COVERED = 0.995


class Embeddings(NamedTuple):
    """The lengths and the errors of all that a build has made."""

    sizes: Doubles
    errors: Doubles

    @property
    def typical_norm(self) -> float:
        return math.sqrt(np.square(self.sizes).sum() / max(len(self.sizes), 1))

    def usual(self, error: int) -> float:
        """That of nearly all nodes, if those with an unusually long embedding may have as much more."""
        if not (norm := self.typical_norm):
            return 0.0
        return float(np.quantile(self.errors[error] / np.maximum(self.sizes / norm, 1), _COVERED))


class Made(NamedTuple):
    """What a build has made."""

    columns: list[Bytes]
    handed: list[Bytes]
    """What each level gave the next."""
    allowance: Allowance
    embeddings: Embeddings


def build(
    levels: Sequence[Level],
    allowance: Allowance,
    graph: Whole,
    names: Sequence[str],
    keep: Keep,
    progress: Progress,
    trial: Made | None = None,
) -> Made:
    """A level past the `names` is not kept. A `trial` with another allowance spares it the lowest levels."""
    columns, given, nodes = list[Bytes](), list[Bytes](), graph.info.nodes
    sizes, errors = np.empty(nodes), np.empty((2, nodes))

    def blocks(level: Level) -> Iterator[Bytes]:
        for part in parts(level, nodes, "Indexing", progress):
            rows, inputs = level.blank(part.stop - part.start), None
            if level.number:
                level.receive(rows, slice(None), given[-1][part])
                level.restart(rows, columns[-1], count_lists(level, rows, graph, part), allowance)
            else:
                inputs = first_inputs(level, rows, graph, part)
            handed.write(level.settle(rows, allowance, inputs).data)
            if level.is_last:
                vectors, errors[:, part] = level.embeddings(rows)
                sizes[part] = lengths(vectors)
            yield rows

    def copies(level: Level, trial: Made) -> Iterator[Bytes]:
        for part in parts(level, nodes, "Indexing", progress):
            for kind, _, mine in level.by_type(rows := np.array(trial.columns[level.number][part])):
                kind.allow(mine, trial.allowance, allowance)
            yield rows

    for level in levels:
        if trial and not any(each.drifts for each in levels[: level.number]):
            columns.append(keep(names[level.number], copies(level, trial), (nodes, level.size)))
            given.append(trial.handed[level.number])
            continue
        with tempfile.TemporaryFile(dir=graph.scratch) as handed:
            if level.number < len(names):
                columns.append(keep(names[level.number], blocks(level), (nodes, level.size)))
            else:
                deque(blocks(level), 0)
            handed.flush()
            mapped = np.memmap(handed, np.uint8, "r") if handed.tell() else np.empty(0, np.uint8)
            given.append(np.asarray(mapped).reshape(nodes, len(mapped) // max(nodes, 1)))
    embedded = errors[BOUND] < np.inf
    return Made(columns, given, allowance, Embeddings(sizes[embedded], errors[:, embedded]))


def count_lists(level: Level, rows: Bytes, graph: Whole, part: slice) -> Links:
    """Give the rows of these vertices their degrees, and return their whole lists."""
    each = graph.info.relation_count
    offsets = graph.incoming.offsets[part.start * each : part.stop * each + 1]
    degrees, listed = np.diff(offsets[::each]), slice(offsets[0], offsets[-1])
    targets, items = np.arange(len(rows)).repeat(degrees), graph.incoming.items[listed].astype(np.int64)
    traits = traits_of(graph.info, items, None if graph.records is None else graph.records[listed])
    sources = items // each if each > 1 else items
    links = Links(targets, sources, sources == targets + part.start, traits, graph.events)
    level.count(rows, degrees, links)
    return links


def first_inputs(level: Level, rows: Bytes, graph: Whole, part: slice) -> Inputs:
    """Fill in what the rows of level 0 need of these vertices, and return their inputs."""
    if level.sends_by_degree:
        count_lists(level, rows, graph, part)
    vertices = np.arange(part.start, part.stop)
    inputs, types = level.inputs(graph.feature(vertices), partial(graph.ids, vertices))
    level.receive(rows, slice(None), types)
    return inputs


def parts(level: Level, nodes: int, verb: str, progress: Progress) -> Iterator[slice]:
    for part in level.blocks(nodes):
        yield part
        progress(f"{verb} layer {level.number}" if level.number else f"{verb} features", part.stop, nodes)
