"""Exact embeddings from any model, computed on the host in float64."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.bounds.approximability import UNEVEN, obstacle
from constgnn_models.bounds.classes import Head
from constgnn_models.inference.precision import own_up, unsure
from constgnn_models.inference.reach import Crowded, Reach, reach
from constgnn_models.refusals import check_fit, checked_seeds, unknown_node
from constgnn_models.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_models.steps.wired import Embedder
from constgnn_models.wiring.levels import Level, Own, levels_of
from constgnn_models.wiring.loops import UnevenLoop, uneven_loop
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

    def levels(self, info: GraphInfo, *, precise: bool = False) -> list[Level]:
        """They hold for every version of the graph, so the model is held to it just once."""
        key = (
            precise,
            info.width,
            info.weighted,
            info.counted,
            info.adj_t,
            *(each[:2] for each in info.types),
            *(each.key for each in info.relations),
        )
        if key not in self._levels:
            check_fit(self.model, info)
            self._levels[key] = levels_of(self.model, info, precise=precise)
        return self._levels[key]

    def embeds(self, node: str) -> bool:
        return not self.embedded or node.partition(":")[0] in self.embedded


class Floor(NamedTuple):
    """The level from which an answer works upwards, and how it gets the rows there."""

    levels: Sequence[Level]
    """That one, and all above it."""
    queries: dict[str, int]
    """For each vertex."""
    rows: Callable[[Meter, Ints, bool], Bytes]
    """Of some vertices. With True, only their messages will be read."""


class WiredEstimator:
    def __init__(self, graph: Graph, network: WiredNetwork, *, precise: bool = True) -> None:
        self.graph, self.network = graph, network
        self.levels = network.levels(graph.info, precise=precise)
        """Those that an answer tries first."""

    @property
    def _features(self) -> Floor:
        levels = self.network.levels(self.graph.info, precise=True)
        by_degree = int(levels[0].sends_by_degree)
        queries = {"feature": 1, "degree": by_degree, "adjacency": by_degree}
        return Floor(levels, queries, partial(_first_rows, levels[0]))

    def embed(
        self,
        nodes: Sequence[str],
        ask: Ask = _DEFAULT,
        seeds: int | Sequence[int] | None = None,
        limits: Limits = _FREE,
    ) -> Answers:
        """Nothing is drawn, so the seeds are only passed on."""
        return self.redo(self._blank(nodes, seeds), list(range(len(nodes))), ask, limits)

    def redo(self, out: Answers, places: list[int], ask: Ask, limits: Limits) -> Answers:
        """Answer these entries from the features. What they have spent counts, and `out` is used up."""
        return self._settle(out, places, [self._features], ask, limits)

    def rounding(self, answers: Answers) -> Doubles:
        """A generous estimate of each answer's rounding."""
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
    ) -> Answers:
        """Answer these entries from one floor after another, until bound and rounding meet the ask."""
        out = replace(out, values=out.values.astype(np.float64)) if ask.has_head else out
        assert out.rounding is not None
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
            short = (out.bounds > ask.distance) | unsure(out, out.rounding, ask)
            going = short[members] & ~np.isin(members, [*stopped, *out.errors])
            members, roots = members[going], roots[going]
        own_up(out, places, ask)
        return out

    def _fill(
        self, out: Answers, members: Ints, roots: Ints, floor: Floor, ask: Ask, limits: Limits
    ) -> list[int]:
        """Returns the entries that the meter cut short."""
        meter = Meter(self.graph, len(members), min(ask.max_queries, limits.most_queries), limits.checkpoint)
        meter.counts[:] = out.counts[members]
        try:
            found = reach(meter, roots, len(floor.levels) - 1)
        except Crowded:
            return self._fill_by_halves(out, members, roots, floor, ask, limits)
        meter.charge(**{oracle: each * found.sizes for oracle, each in floor.queries.items()})
        if meter.refused:  # the others start again, so that nothing is computed for those who cannot pay
            over, rest = meter.over, ~meter.over
            out.counts[members[over]] = meter.counts[over]
            others = self._fill(out, members[rest], roots[rest], floor, ask, limits) if rest.any() else []
            return [*members[over].tolist(), *others]
        try:
            rows, errors = self._climb(meter, found, floor).kept_as(out.values.dtype)
        except UnevenLoop:
            if len(members) > 1:  # only the answers that depend on the loop are refused
                return self._fill_by_halves(out, members, roots, floor, ask, limits)
            out.fail(members.item(), uneven_loop(f"at or near node {out.nodes[members.item()]!r}"))
            return []
        at, places = members, found.roots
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

    def _fill_by_halves(
        self, out: Answers, members: Ints, roots: Ints, floor: Floor, ask: Ask, limits: Limits
    ) -> list[int]:
        halves = zip(np.array_split(members, 2), np.array_split(roots, 2), strict=True)
        return [place for half in halves for place in self._fill(out, *half, floor, ask, limits)]

    def _climb(self, meter: Meter, found: Reach, floor: Floor) -> Bounded:
        """Level by level, for ever fewer vertices."""
        levels, ends = floor.levels, found.ends[::-1]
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

    def _refusal(self, node: str, bound: float, ask: Ask, limits: Limits) -> ConstgnnError | None:
        """With best effort, whatever bound it had reached will do."""
        if limits.most_queries < ask.max_queries:
            return Postponed(f"it needs more than {limits.most_queries} queries")
        if bound <= ask.distance or (ask.best_effort and bound < np.inf):
            return None
        way = f"for its exact answer, and {self.network.obstacle}"
        if bound < np.inf:
            way = (
                f"to improve on an epsilon of {bound * ask.gain * 1.01:.3g}: ask for that, or for best_effort"
            )
        elif ask.epsilon:
            way += ". An index would answer from one row"
        return NotApproximable(f"node {node!r} needs more than max_queries = {ask.max_queries} {way}")


def _first_rows(level: Level, meter: Meter, vertices: Ints, messages_only: bool) -> Bytes:
    rows = level.blank(len(vertices))
    if level.sends_by_degree:
        level.fields(rows)["degree"] = meter.paid("degree", vertices)
        level.fields(rows)["looped"] = meter.paid("adjacency", vertices, vertices)
    level.retype(
        rows, inputs := level.inputs(meter.paid("feature", vertices), lambda: meter.paid("ids", vertices))
    )
    level.settle(rows, inputs, 0, messages_only=messages_only)
    return rows


def _blocks(level: Level, count: int) -> list[slice]:
    step = block_rows(level.width, _BLOCK_BYTES)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
