"""Exact embeddings from a wired model, computed on the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.approximability import obstacle
from constgnn_models.bounds.classes import Head
from constgnn_models.inference.reach import Crowded, Reach, reach
from constgnn_models.refusals import check_width, checked_seeds
from constgnn_models.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_models.steps.wired import Embedder
from constgnn_models.wiring.levels import Level, Links, levels_of
from constgnn_models.wiring.stages import as_wired
from constgnn_storage.arrays import ROUNDING, Bytes, Doubles, Ints
from constgnn_storage.errors import ConstgnnError, NotApproximable, UnknownNode
from constgnn_storage.graph.oracles import ORACLES, Graph, block_rows
from constgnn_storage.sampling.meter import Meter

_DEFAULT, _FREE = Ask(), Limits()
_BLOCK_BYTES = 4 << 20


class WiredNetwork:
    def __init__(self, model: Embedder) -> None:
        self.model, self.widths = model, model.widths
        self.levels = levels_of(as_wired(model))
        self.head, self.obstacle = Head.of(model), obstacle(model)


class Floor(NamedTuple):
    """The level from which an answer works upwards, and how it gets the rows there."""

    level: int
    queries: dict[str, int]
    """For each vertex."""
    rows: Callable[[Meter, Ints, bool], Bytes]
    """Of some vertices. With True, only their messages will be read."""


class WiredEstimator:
    def __init__(self, graph: Graph, network: WiredNetwork) -> None:
        check_width(network.model, graph.info)
        self.graph, self.network = graph, network
        by_degree = int(network.levels[0].sends_by_degree)
        self._features = Floor(
            0, {"feature": 1, "degree": by_degree, "adjacency": by_degree}, self._first_rows
        )

    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        """Nothing is drawn, so the seeds are only passed on."""
        out = self._blank(nodes, seeds)
        self._settle(out, list(range(len(nodes))), [self._features], ask, limits)
        return out

    def rounding(self, answers: Answers) -> Doubles:
        """A generous estimate of each answer's float32 rounding."""
        assert answers.rounding is not None
        return answers.rounding + ROUNDING * lengths(answers.values)

    def _blank(self, nodes: Sequence[str], seeds: int | Sequence[int] | None) -> Answers:
        count = len(nodes)
        keys = checked_seeds(self.graph.info.seed if seeds is None else seeds, count)
        values, bounds = np.zeros((count, self.network.widths[-1]), np.float32), np.full(count, np.inf)
        degrees, counts = np.zeros(count, np.int64), np.zeros((count, len(ORACLES)), np.int64)
        exact, budgets = np.zeros(count, bool), list[int | None]([None]) * count
        return Answers(nodes, values, bounds, exact, degrees, counts, budgets, keys, {}, np.zeros(count))

    def _settle(
        self, out: Answers, places: list[int], floors: Sequence[Floor], ask: Ask, limits: Limits
    ) -> None:
        """Answer these entries from one floor after another, each until its bound meets the ask."""
        members, roots = np.array(places, np.int64), self.graph.find([out.nodes[place] for place in places])
        for place in members[roots < 0].tolist():
            out.fail(place, UnknownNode.of(self.graph.info.name, out.nodes[place]))
        members, roots = members[roots >= 0], roots[roots >= 0]
        for floor in floors:
            stopped = self._fill(out, members, roots, floor, ask, limits) if len(members) else []
            for place in stopped:
                if error := self._refusal(out.nodes[place], out.bounds[place], ask, limits):
                    out.fail(place, error)
            loose = (out.bounds[members] > ask.distance) & ~np.isin(members, stopped)
            members, roots = members[loose], roots[loose]

    def _fill(
        self, out: Answers, members: Ints, roots: Ints, floor: Floor, ask: Ask, limits: Limits
    ) -> list[int]:
        """Returns the entries that the meter cut short."""
        meter = Meter(self.graph, len(members), min(ask.max_queries, limits.most_queries), limits.checkpoint)
        meter.counts[:] = out.counts[members]
        try:
            found = reach(meter, roots, len(self.network.levels) - 1 - floor.level)
        except Crowded:
            halves = zip(np.array_split(members, 2), np.array_split(roots, 2), strict=True)
            return [place for half in halves for place in self._fill(out, *half, floor, ask, limits)]
        meter.charge(**{oracle: each * found.sizes for oracle, each in floor.queries.items()})
        if meter.refused:  # the others start again, so that nothing is computed for those who cannot pay
            over, rest = meter.over, ~meter.over
            out.counts[members[over]] = meter.counts[over]
            others = self._fill(out, members[rest], roots[rest], floor, ask, limits) if rest.any() else []
            return [*members[over].tolist(), *others]
        (rows, errors), at, places = self._climb(meter, found, floor), members, found.roots
        out.counts[at] = meter.counts
        assert out.rounding is not None
        out.values[at], out.bounds[at], out.rounding[at] = (
            rows[places],
            errors[BOUND, places],
            errors[ROUNDED, places],
        )
        out.exact[at], out.degrees[at] = out.bounds[at] == 0, found.degrees[places]
        if out.row_versions is not None:
            out.row_versions[at] = -1
        return []

    def _climb(self, meter: Meter, found: Reach, floor: Floor) -> Bounded:
        """Level by level, for ever fewer vertices."""
        levels, ends = self.network.levels[floor.level :], found.ends[::-1]
        table = levels[0].blank(ends[0])
        for part in _blocks(levels[0], ends[0]):
            table[part] = floor.rows(meter, found.vertices[part], part.start >= ends[1])
        for level, count in zip(levels[1:], ends[1:], strict=True):
            below, table = table, level.blank(count)
            for part in _blocks(level, count):
                rows, offsets = table[part], found.offsets[part.start : part.stop + 1]
                targets = np.arange(len(rows)).repeat(np.diff(offsets))
                sources = found.neighbors[offsets[0] : offsets[-1]]
                level.start(
                    rows, below[part], below, Links(targets, sources, sources == targets + part.start)
                )
                level.keep(rows, values := level.evaluate(rows, below[part]))
                level.publish(rows, values, 0)
        (output,) = levels[-1].read(table).values()
        return output

    def _first_rows(self, meter: Meter, vertices: Ints, messages_only: bool) -> Bytes:
        level = self.network.levels[0]
        rows = level.blank(len(vertices))
        if level.sends_by_degree:
            level.fields(rows)["degree"] = meter.paid("degree", vertices)
            level.fields(rows)["looped"] = meter.paid("adjacency", vertices, vertices)
        values = level.evaluate(rows, meter.paid("feature", vertices), messages_only=messages_only)
        if not messages_only:
            level.keep(rows, values)
        level.publish(rows, values, 0)
        return rows

    def _refusal(self, node: str, bound: float, ask: Ask, limits: Limits) -> ConstgnnError | None:
        """With best effort, whatever bound it had reached will do."""
        if limits.most_queries < ask.max_queries:
            return Postponed(f"it needs more than {limits.most_queries} queries")
        if ask.best_effort and bound < np.inf:
            return None
        way = f"for its exact answer, and {self.network.obstacle}"
        if bound < np.inf:
            way = (
                f"to improve on an epsilon of {bound * ask.gain * 1.01:.3g}: ask for that, or for best_effort"
            )
        elif ask.epsilon:
            way += ". An index would answer from one row"
        return NotApproximable(f"node {node!r} needs more than max_queries = {ask.max_queries} {way}")


def _blocks(level: Level, count: int) -> list[slice]:
    step = block_rows(level.width, _BLOCK_BYTES)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
