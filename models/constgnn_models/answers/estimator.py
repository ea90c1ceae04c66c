"""The one way to an embedding: a row of an index, then closer looks, then the exact answer in float64.

A closer look is a sample where that is proved, and otherwise reads the index one hop further.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed, exact, groups, unit_vectors
from constgnn_models.answers.exact import Floor
from constgnn_models.answers.planner import Planner
from constgnn_models.answers.precision import own_up, spoilt, unsure
from constgnn_models.answers.refusals import checked_seeds, too_dear, unknown_node
from constgnn_models.index.layout import Numbers
from constgnn_models.index.levels import missing_rows
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_models.network import Network
from constgnn_models.sampler.approximability import UNEVEN
from constgnn_models.sampler.radii import SHRINK, row_is_sure
from constgnn_storage.arrays import ROUNDING, Bools, Doubles, Ints, Words
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, InvalidRequest, NotApproximable
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import ORACLES, Graph
from constgnn_storage.sampling.meter import look_up

Seeds = int | Sequence[int] | None
"""One seed, or one for each node. Without any, the graph's own is used."""
_DEFAULT, _FREE = Ask(), Limits()
_FAR_OFF = 1.0


class Estimator:
    """One model on one version of a graph. Epsilon 0 reads no index, so exact answers can judge one."""

    def __init__(self, graph: Graph, network: Network, index: Index | None = None) -> None:
        self.graph, self.network, self.index = graph, network, index
        self.fitted = fitted = network.on(graph.info)
        samples = fitted.view and not (index and index.drift is not None)
        self.sampler = Planner(graph, fitted, index) if samples else None
        self.obstacle = fitted.obstacle or (None if samples else UNEVEN)
        """Why an answer has no query budget."""
        self._levels = fitted.levels_of(index) if index else []

    def embed(
        self, nodes: Sequence[str], ask: Ask = _DEFAULT, seeds: Seeds = None, limits: Limits = _FREE
    ) -> Answers:
        tries_row = self._row_may_do(ask) or bool(self.index and ask.best_effort and ask.epsilon)
        out = self.rows(nodes, ask, seeds) if tries_row else None
        if self.sampler:
            return self._sharpened(self._sampled(self.sampler, out, nodes, ask, seeds, limits), ask, limits)
        if out is None:
            return self._read_further(self._blank(nodes, seeds), list(range(len(nodes))), [], ask, limits)
        if not (short := self._short(out, ask)):
            return out
        assert self.index
        floors = [Floor.of_index(self._levels[at:], self.index) for at in range(self.index.layers - 1, 0, -1)]
        return self._read_further(out, short, floors, ask, limits)

    def from_rows(self, nodes: Sequence[str], ask: Ask, seeds: Seeds = None) -> Answers | None:
        """The answers, if one row each is enough for all of them."""
        out = self.rows(nodes, ask, seeds) if self._row_may_do(ask) else None
        return None if out is None or (not self.one_row(ask.distance) and self._short(out, ask)) else out

    def one_row(self, epsilon: float) -> bool:
        """Whether a row is sure to answer, whichever node it is."""
        if not (self.index and self.sampler) or self.sampler.view.unit:
            return False
        return row_is_sure(self.sampler.radii, self.sampler.row_error, epsilon)

    def rows(self, nodes: Sequence[str], ask: Ask, seeds: Seeds = None) -> Answers:
        """Each node's answer from its last row, whether or not the bound meets the ask."""
        assert self.index
        last, keys, sampler = self._levels[-1], self._seeds(nodes, seeds), self.sampler
        rows, counts = look_up(self.graph, self.index.columns[-1], nodes)
        records = last.fields(rows)
        if blank := np.flatnonzero(records["degree"] < 0).tolist():
            rows[blank] = 0
        values, errors = last.embeddings(rows)
        values = np.ascontiguousarray(values, None if ask.has_head else np.float32)
        bounds = np.full(len(nodes), sampler.row_error) if sampler else errors[BOUND].copy()
        rounding, is_exact = None if sampler else errors[ROUNDED].copy(), bounds == 0
        if sampler and sampler.view.unit:
            series = unit_vectors.Rungs(sampler, ask)
            rounding, (values, bounds) = series.rounding(values), series.certify(values, bounds, is_exact)
        budgets = [None if self.obstacle else 1] * len(nodes)
        degrees, versions = records["degree"].copy(), records["version"].copy()
        out = Answers(nodes, values, bounds, is_exact, degrees, counts, budgets, keys, {}, rounding, versions)
        if blank and (self.graph.find([nodes[place] for place in blank]) >= 0).any():
            raise missing_rows(self.graph.info.name)
        for place in blank:
            out.fail(place, unknown_node(self.graph.info, nodes[place]))
        return out

    def rows_of_type(self, number: int, vertices: Ints) -> tuple[Bools, Bounded]:
        """Which of the vertices are of a type that has an embedding, and those, from one row each.

        A graph without types has the one type 0.
        """
        assert self.index
        last, info = self._levels[-1], self.graph.info
        rows = last.present(self.graph.index(self.index.columns[-1], vertices), info.name)
        own = last.fields(rows)["type"] == number if info.types else np.ones(len(rows), bool)
        values, errors = last.embeddings(rows if own.all() else rows[own])
        if self.sampler:
            errors = np.outer([self.sampler.row_error, self.sampler.radii.rounding], np.ones(len(values)))
        return own, Bounded(np.ascontiguousarray(values, np.float32), errors)

    def rounding(self, answers: Answers) -> Doubles:
        """A generous estimate of each answer's rounding."""
        if answers.rounding is not None:
            return answers.rounding + ROUNDING * lengths(answers.values)
        return np.full(len(answers), self.usual_rounding())

    def usual_rounding(self) -> float:
        """One estimate for all answers. Where each has its own, it is that of a node with no neighbours."""
        if self.sampler:
            return self.sampler.radii.rounding
        levels = self._levels or self.fitted.levels(Numbers.DOUBLE)
        return exact.lone_rounding(levels, self.graph.info, self.network.embedded)

    def _seeds(self, nodes: Sequence[str], seeds: Seeds) -> Words:
        return checked_seeds(self.graph.info.default_seed if seeds is None else seeds, len(nodes))

    def _row_may_do(self, ask: Ask) -> bool:
        sampler = self.sampler
        shared = sampler.row_error if sampler and not sampler.view.unit else 0
        return bool(self.index and ask.epsilon) and ask.distance >= shared

    def _short(self, rows: Answers, ask: Ask) -> list[int]:
        """The places of those whose bound, or whose bound and rounding, do not meet the ask."""
        if self.sampler:
            return rows.too_loose(ask) or spoilt(rows, self.rounding(rows), self.sampler, ask)
        assert rows.rounding is not None
        return sorted({*rows.too_loose(ask), *np.flatnonzero(unsure(rows, rows.rounding, ask)).tolist()})

    def _sampled(
        self,
        sampler: Planner,
        rows: Answers | None,
        nodes: Sequence[str],
        ask: Ask,
        seeds: Seeds,
        limits: Limits,
    ) -> Answers:
        """Samples take the place of those `rows` that are too loose, or answer all if there are none."""
        if rows is not None and not (further := rows.too_loose(ask)):
            return rows
        keys = self._seeds(nodes, seeds)
        if rows is not None:
            nodes, keys = [nodes[place] for place in further], keys[further]
        request = groups.Request(nodes, self.graph.find(nodes), keys, ask, limits, int(rows is not None))
        out, stopped = (unit_vectors.answer if sampler.view.unit else groups.answer)(sampler, request)
        for place in stopped:
            if limits.most_queries < ask.max_queries or not ask.best_effort or out.bounds[place] == np.inf:
                out.fail(place, self._postponed(ask, limits) or self._too_costly(sampler, nodes[place], ask))
        return out if rows is None else _merged(rows, further, out, ask)

    def _sharpened(self, answers: Answers, ask: Ask, limits: Limits) -> Answers:
        """The samples and rows that float32 may have spoilt are worked out again in float64."""
        assert self.sampler
        if not (places := spoilt(answers, before := self.rounding(answers), self.sampler, ask)):
            return answers
        for place in places:
            answers.budgets[place] = None
        out = self._read_further(replace(answers, rounding=before.copy()), places, [], ask, limits)
        if not ask.epsilon:  # where float64 costs too much, float32 will do unless it may be far off
            assert out.rounding is not None
            own_up(
                out, [at for at in places if out.rounding[at] == before[at]], replace(ask, epsilon=_FAR_OFF)
            )
        return out

    def _blank(self, nodes: Sequence[str], seeds: Seeds) -> Answers:
        count, keys = len(nodes), self._seeds(nodes, seeds)
        values, bounds = np.zeros((count, self.network.widths[-1]), np.float32), np.full(count, np.inf)
        degrees, counts = np.zeros(count, np.int64), np.zeros((count, len(ORACLES)), np.int64)
        is_exact, budgets = np.zeros(count, bool), list[int | None]([None]) * count
        return Answers(nodes, values, bounds, is_exact, degrees, counts, budgets, keys, {}, np.zeros(count))

    def _read_further(
        self, out: Answers, places: list[int], floors: Sequence[Floor], ask: Ask, limits: Limits
    ) -> Answers:
        """Answer these entries from one floor after another, and last from the features, until they will do.

        What they have spent counts, and `out` is used up.
        """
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
        for floor in (*floors, Floor.of_features(self.fitted.levels(Numbers.DOUBLE))):
            stopped = exact.fill(self.graph, out, members, roots, floor, ask, limits) if len(members) else []
            for at in stopped:
                if error := self._postponed(ask, limits) or self._too_far(out.nodes[at], out.bounds[at], ask):
                    out.fail(at, error)
            short = (out.bounds > ask.distance) | unsure(out, out.rounding, ask)
            going = short[members] & ~np.isin(members, [*stopped, *out.errors])
            members, roots = members[going], roots[going]
        own_up(out, places, ask)
        return out

    def _postponed(self, ask: Ask, limits: Limits) -> Postponed | None:
        limited = limits.most_queries < ask.max_queries
        return Postponed(f"it needs more than {limits.most_queries} queries") if limited else None

    def _too_costly(self, sampler: Planner, node: str, ask: Ask) -> ConstgnnError:
        if sampler.view.unit:
            return _unaffordable(node, ask, f"to certify its direction, and {self.obstacle}")
        error = too_dear(f"node {node!r}", ask, sampler.smallest_epsilon(ask), ", or ask for best_effort")
        loose = self.graph.info.ball_may_be_loose
        return BudgetExceeded(f"{error}. {SHRINK}", error.smallest_epsilon) if loose else error

    def _too_far(self, node: str, bound: float, ask: Ask) -> ConstgnnError | None:
        """With best effort, whatever bound it had reached will do."""
        if bound <= ask.distance or (ask.best_effort and bound < np.inf):
            return None
        if bound < np.inf:
            reached = f"{bound * ask.gain * 1.01:.3g}"
            return _unaffordable(
                node, ask, f"to improve on an epsilon of {reached}: ask for that, or for best_effort"
            )
        hint = ". An index would answer from one row" * bool(ask.epsilon)
        return _unaffordable(node, ask, f"for its exact answer, and {self.obstacle}{hint}")


def _unaffordable(node: str, ask: Ask, what_for: str) -> NotApproximable:
    return NotApproximable(f"node {node!r} needs more than max_queries = {ask.max_queries} {what_for}")


def _merged(out: Answers, places: list[int], sampled: Answers, ask: Ask) -> Answers:
    """The sampled answers take the rows' places. With best effort a row stays if its bound is smaller."""
    assert out.row_versions is not None
    for source, place in enumerate(places):
        error = sampled.errors.get(source)
        out.counts[place], budget = sampled.counts[source], sampled.budgets[source]
        out.budgets[place] = budget and budget + 1  # for the row
        if (
            ask.best_effort
            and out.bounds[place] < sampled.bounds[source]
            and not isinstance(error, Postponed)
        ):
            continue
        out.values[place], out.bounds[place] = sampled.values[source], sampled.bounds[source]
        out.exact[place], out.degrees[place] = sampled.exact[source], sampled.degrees[source]
        out.row_versions[place] = -1
        if out.rounding is not None and sampled.rounding is not None:
            out.rounding[place] = sampled.rounding[source]
        if error:
            out.errors[place] = error
    return out
