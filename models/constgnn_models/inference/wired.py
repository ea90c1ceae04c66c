"""Exact embeddings from a wired model, computed on the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.approximability import UNEVEN, obstacle
from constgnn_models.bounds.classes import Head
from constgnn_models.inference.reach import Crowded, Reach, reach
from constgnn_models.refusals import check_fit, checked_seeds, unknown_node
from constgnn_models.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_models.steps.wired import Embedder
from constgnn_models.wiring.levels import Level, Own, levels_of
from constgnn_models.wiring.rows import Links
from constgnn_models.wiring.stages import as_wired
from constgnn_storage.arrays import ROUNDING, Bytes, Doubles, Ints
from constgnn_storage.errors import ConstgnnError, InvalidRequest, NotApproximable
from constgnn_storage.graph.oracles import ORACLES, Graph, GraphInfo, block_rows
from constgnn_storage.sampling.meter import Meter

_DEFAULT, _FREE = Ask(), Limits()
_BLOCK_BYTES = 4 << 20


class WiredNetwork:
    def __init__(self, model: Embedder) -> None:
        self.model, self.widths = model, model.widths
        self.head, self.obstacle = Head.of(model), obstacle(model) or UNEVEN
        wired = as_wired(model)
        self.embedded = [name for value in wired.embeddings if (name := wired.node_types[value])]
        """The types that have an embedding."""
        self._levels: dict[object, list[Level]] = {}

    def levels(self, info: GraphInfo) -> list[Level]:
        """They hold for every version of the graph, so the model is held to it just once."""
        key = (
            info.width,
            info.weighted,
            info.counted,
            *(each[:2] for each in info.types),
            *(each.key for each in info.relations),
        )
        if key not in self._levels:
            check_fit(self.model, info)
            self._levels[key] = levels_of(self.model, info)
        return self._levels[key]

    def embeds(self, node: str) -> bool:
        return not self.embedded or node.partition(":")[0] in self.embedded


class Floor(NamedTuple):
    """The level from which an answer works upwards, and how it gets the rows there."""

    level: int
    queries: dict[str, int]
    """For each vertex."""
    rows: Callable[[Meter, Ints, bool], Bytes]
    """Of some vertices. With True, only their messages will be read."""


class WiredEstimator:
    def __init__(self, graph: Graph, network: WiredNetwork) -> None:
        self.graph, self.network, self.levels = graph, network, network.levels(graph.info)
        by_degree = int(self.levels[0].sends_by_degree)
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

    def lone_rounding(self) -> float:
        """That of a node with no neighbours, whose features are as long as any. It reads no graph."""
        info, ids = self.graph.info, [f"{name}:new" for name in self.network.embedded] or ["new"]
        features = np.full((len(ids), info.width), info.ball.extent / max(info.width, 1) ** 0.5, np.float32)
        own: Own = self.levels[0].inputs(features, lambda: ids)
        for level in self.levels:
            level.retype(rows := level.blank(len(ids)), own)
            level.settle(rows, own, 0)
            own = rows
        values, errors = self.levels[-1].embeddings(rows)
        return float((errors[ROUNDED] + ROUNDING * lengths(values)).max())

    def _blank(self, nodes: Sequence[str], seeds: int | Sequence[int] | None) -> Answers:
        count = len(nodes)
        keys = checked_seeds(self.graph.info.default_seed if seeds is None else seeds, count)
        values, bounds = np.zeros((count, self.network.widths[-1]), np.float32), np.full(count, np.inf)
        degrees, counts = np.zeros(count, np.int64), np.zeros((count, len(ORACLES)), np.int64)
        exact, budgets = np.zeros(count, bool), list[int | None]([None]) * count
        return Answers(nodes, values, bounds, exact, degrees, counts, budgets, keys, {}, np.zeros(count))

    def _settle(
        self, out: Answers, places: list[int], floors: Sequence[Floor], ask: Ask, limits: Limits
    ) -> None:
        """Answer these entries from one floor after another, each until its bound meets the ask."""
        members, roots = np.array(places, np.int64), self.graph.find([out.nodes[place] for place in places])
        known = (roots >= 0) & np.array([self.network.embeds(out.nodes[place]) for place in places], bool)
        for place, root in zip(members[~known].tolist(), roots[~known].tolist(), strict=True):
            node, types = out.nodes[place], " and ".join(self.network.embedded)
            other = InvalidRequest(
                f"the model has no output for node {node[:80]!r}, only for nodes of type {types}"
            )
            out.fail(place, unknown_node(self.graph.info, node) if root < 0 else other)
        members, roots = members[known], roots[known]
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
            found = reach(meter, roots, len(self.levels) - 1 - floor.level)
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
        levels, ends = self.levels[floor.level :], found.ends[::-1]
        table = levels[0].blank(ends[0])
        for part in _blocks(levels[0], ends[0]):
            table[part] = floor.rows(meter, found.vertices[part], part.start >= ends[1])
        for level, count in zip(levels[1:], ends[1:], strict=True):
            below, table = table, level.blank(count)
            for part in _blocks(level, count):
                rows, offsets = table[part], found.offsets[part.start : part.stop + 1]
                targets = np.arange(len(rows)).repeat(np.diff(offsets))
                sources, traits = (each[offsets[0] : offsets[-1]] for each in (found.neighbors, found.traits))
                level.start(
                    rows, below[part], below, Links(targets, sources, sources == targets + part.start, traits)
                )
                level.settle(rows, below[part], 0)
        return levels[-1].embeddings(table)

    def _first_rows(self, meter: Meter, vertices: Ints, messages_only: bool) -> Bytes:
        rows = (level := self.levels[0]).blank(len(vertices))
        if level.sends_by_degree:
            level.fields(rows)["degree"] = meter.paid("degree", vertices)
            level.fields(rows)["looped"] = meter.paid("adjacency", vertices, vertices)
        level.retype(
            rows, inputs := level.inputs(meter.paid("feature", vertices), lambda: meter.paid("ids", vertices))
        )
        level.settle(rows, inputs, 0, messages_only=messages_only)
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
