"""Scoring candidates against a source: a rough look at all, then closer looks at those that decide the order.

Proof: "One delta" in docs/reference/scores.md.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.scores import Similarity, Vectors, bar_of, contenders, undecided
from constgnn_models.model.steps.step import BOUND, Bounded, lengths
from constgnn_storage.arrays import ROUNDING, Bools, Doubles, Ints
from constgnn_storage.errors import BudgetExceeded, NotApproximable
from constgnn_storage.graph.oracles import ORACLES, Graph

_AT_ONCE = 1 << 15
_ROUGH = 1e300
_RUNGS = np.array([0, *2.0 ** np.arange(-31, 31), _ROUGH])
"""Every epsilon at which an embedding may be asked for. The list is fixed before any draw."""
_LARGEST = 1e100
_SHARP, _ORDINARY = 4 * ROUNDING, 1e-4
"""Shares of a length: an exact look that is not worth taking again, and an epsilon that is meant as zero."""


class Looks(NamedTuple):
    """The best that is known of some nodes' embeddings."""

    nodes: Sequence[str]
    vectors: Vectors
    """Their radii are the bounds plus rounding."""
    bounds: Doubles
    final: Bools
    """Where no closer look is to be had: the answer is sharp, or `max_queries` pays for no better."""

    def joined(self, other: "Looks") -> "Looks":
        pairs: Iterable[Any] = zip(self.vectors, other.vectors, strict=True)
        vectors = Vectors._make(map(np.concatenate, pairs))
        bounds, final = np.append(self.bounds, other.bounds), np.append(self.final, other.final)
        return Looks([*self.nodes, *other.nodes], vectors, bounds, final)


class Scanned(NamedTuple):
    """First looks that were taken by vertex, from one row each."""

    vertices: Ints
    vectors: Vectors
    bounds: Doubles

    @staticmethod
    def of(vertices: Ints, found: Bounded) -> "Scanned":
        sizes = lengths(found.rows)
        radii = np.fmin(found.errors.sum(axis=0) + ROUNDING * sizes, _LARGEST)
        return Scanned(vertices, Vectors(found.rows, sizes, radii), found.errors[BOUND])

    def take(self, places: Ints, graph: Graph) -> Looks:
        bounds = self.bounds[places]
        vectors = self.vectors.take(places)
        return Looks(graph.ids(self.vertices[places]), vectors, bounds, _sharp(bounds, vectors))


class Ranked(NamedTuple):
    """Best first."""

    nodes: list[str]
    scores: Doubles
    bounds: Doubles
    exact: Bools
    certified: bool


class Ranking:
    """The work of one reply. With probability 1 - `ask.delta`, every look at any of its nodes holds."""

    def __init__(self, estimator: Estimator, ask: Ask, nodes: int, seed: int, limits: Limits) -> None:
        """`nodes` is how many it may look at, with the source. Epsilon is about a score."""
        self._estimator, self._seed, self._limits = estimator, seed, limits
        self._ask = replace(ask, delta=ask.delta / (len(_RUNGS) * nodes))
        self.counts = np.zeros(len(ORACLES), np.int64)
        self.newest_row = -1
        """The latest version that wrote a row which answered. It may be later than the graph's handle."""

    def rough(self, nodes: Sequence[str]) -> Looks:
        """One row of an index each, or the smallest sample. At epsilon 0, the exact answers."""
        answers = self._embed(nodes, replace(self._ask, epsilon=_ROUGH if self._ask.epsilon else 0))
        if answers.errors:
            error = answers.errors[place := min(answers.errors)]
            if isinstance(error, BudgetExceeded):  # its advice is about an embedding
                raise self._too_costly(nodes[place], "raise it, or ask for a larger epsilon")
            raise error
        vectors = Vectors.of(answers.values, self._radii(answers))
        return Looks(
            nodes, vectors, answers.bounds, _sharp(answers.bounds, vectors) | (not self._ask.epsilon)
        )

    def shortlist(
        self, source: Looks, targets: Scanned, allowed: Bools, similarity: Similarity, top: int | None
    ) -> Looks:
        """A copy of those `allowed` targets that may be among the best `top`."""
        places, scores, errors, bar = np.empty(0, np.int64), np.empty(0), np.empty(0), -np.inf
        for start in range(0, len(allowed), _AT_ONCE):
            block = slice(start, start + _AT_ONCE)
            new_scores, new_errors = similarity(source.vectors, targets.vectors.take(block))
            if len(new := np.flatnonzero(allowed[block] & ~(new_scores + new_errors < bar))):
                places = np.append(places, start + new)
                scores, errors = np.append(scores, new_scores[new]), np.append(errors, new_errors[new])
                left = ~(scores + errors < (bar := bar_of(scores, errors, top or len(allowed))))
                places, scores, errors = places[left], scores[left], errors[left]
        return targets.take(places[np.argsort(targets.vertices[places])], self._estimator.graph)

    def rank(self, source: Looks, targets: Looks, similarity: Similarity, top: int | None) -> Ranked:
        """The best `top` of the targets. No argument is changed."""
        looks, top = source.joined(targets), top or len(targets.nodes)  # the source is entry 0
        first, live, spent = np.zeros(1, np.int64), np.arange(1, len(looks.nodes)), self.counts.sum()
        while True:
            scores, errors = similarity(looks.vectors.take(first), looks.vectors.take(live))
            left = np.flatnonzero(contenders(scores, errors, top))
            live, scores, errors = live[left], scores[left], errors[left]
            best, chosen = np.argsort(-scores, kind="stable")[:top], np.zeros(len(live), bool)
            chosen[best] = True
            close, loose = undecided(scores, errors, chosen), chosen & (errors > self._ask.epsilon)
            goals = np.minimum(np.where(close, errors, np.inf), np.where(loose, self._ask.epsilon, np.inf))
            wanted = _wanted(looks, live[close | loose], goals[close | loose], similarity)
            if np.isinf(wanted).all():
                break
            if self.counts.sum() - spent > self._limits.most_queries:
                raise Postponed(f"it needs more than {self._limits.most_queries} queries")
            self._look_closer(looks, wanted)
        stuck = looks.final & (looks.bounds > 0)
        if not self._ask.best_effort and len(short := np.flatnonzero(loose & (stuck[live] | stuck[0]))):
            reached = f"ask for the epsilon that it reached, {1.01 * errors[short].max():.3g}, or best_effort"
            raise self._too_costly(looks.nodes[0 if stuck[0] else live[short[0]]], reached)
        # A vector of zeros has no direction, and its cosine is 0 by convention.
        directed = (looks.vectors.lengths[live] > 0) & (looks.vectors.lengths[0] > 0)
        lost = loose & directed & (self._ask.epsilon > _ORDINARY * np.maximum(np.abs(scores), 1))
        if not self._ask.best_effort and lost.any():
            raise NotApproximable(
                f"rounding could move the score of node {looks.nodes[live[lost.argmax()]]!r} by "
                f"{errors[lost.argmax()]:.2g}, more than epsilon, since large numbers cancel in it: ask for "
                "a larger epsilon, or for best_effort"
            )
        exact = looks.bounds[live[best]] + looks.bounds[0] == 0
        nodes = [looks.nodes[place] for place in live[best].tolist()]
        return Ranked(nodes, scores[best], errors[best], exact, not close.any())

    def _look_closer(self, looks: Looks, wanted: Doubles) -> None:
        """Bring each bound down to what is wanted of it, or mark it as final."""
        places = np.flatnonzero(np.isfinite(wanted))
        epsilons = _RUNGS[np.searchsorted(_RUNGS, wanted[places], side="right") - 1]
        epsilons[epsilons <= (looks.vectors.radii - looks.bounds)[places]] = 0  # below rounding
        epsilons[looks.bounds[places] == 0] = _RUNGS[1]  # only rounding is left, and this asks for float64
        if not self._estimator.sampler:  # it reads once for a batch, a whole hop at a time
            epsilons[:] = epsilons.min()
        for epsilon in np.unique(epsilons).tolist():
            at = places[epsilons == epsilon]
            ask = replace(self._ask, epsilon=epsilon, best_effort=True)
            answers = self._embed([looks.nodes[place] for place in at.tolist()], ask)
            radii = self._radii(answers)
            sharp = _sharp(answers.bounds, Vectors.of(answers.values, radii))
            looks.final[at] = (answers.bounds > epsilon) | sharp | (epsilon == _RUNGS[1])
            looks.final[at] |= not (self._estimator.sampler or epsilon)
            better = (answers.bounds < looks.bounds[at]) | (radii < looks.vectors.radii[at])
            at = at[better]
            looks.bounds[at], looks.vectors.radii[at] = answers.bounds[better], radii[better]
            looks.vectors.rows[at] = answers.values[better]
            looks.vectors.lengths[at] = lengths(answers.values[better])

    def _embed(self, nodes: Sequence[str], ask: Ask) -> Answers:
        self._limits.checkpoint()
        answers = self._estimator.embed(nodes, ask, self._seed, self._limits)
        self.counts += answers.counts.sum(axis=0)
        for error in answers.errors.values():
            if isinstance(error, Postponed):
                raise error
        if answers.row_versions is not None:
            self.newest_row = int(answers.row_versions.max(initial=self.newest_row))
        return answers

    def _radii(self, answers: Answers) -> Doubles:
        return np.asarray(np.fmin(answers.bounds + self._estimator.rounding(answers), _LARGEST))

    def _too_costly(self, node: str, advice: str) -> BudgetExceeded:
        return BudgetExceeded(
            f"node {node!r} needs more than max_queries = {self._ask.max_queries} for a score within "
            f"{self._ask.epsilon:g}: {advice}"
        )


def _sharp(bounds: Doubles, vectors: Vectors) -> Bools:
    """Exact, and with no more rounding than it takes to write the vector in float32."""
    return np.asarray((bounds == 0) & (vectors.radii <= _SHARP * vectors.lengths))


def _wanted(looks: Looks, places: Ints, goals: Doubles, similarity: Similarity) -> Doubles:
    """A bound for each entry of `looks` that would bring these scores' errors below their goals, or infinity.

    Any choice is sound. An end is left alone if it is to blame for under a quarter of the goal.
    """
    wanted = np.full(len(looks.nodes), np.inf)
    if looks.final[0] and looks.final[places].all():
        return wanted
    source, targets = looks.vectors.take(np.zeros(1, np.int64)), looks.vectors.take(places)
    both, of_source, of_targets = (
        similarity(*ends)[1]
        for ends in ((source, targets), (source, targets.as_if_true()), (source.as_if_true(), targets))
    )
    for at, alone, other in ((0 * places, of_source, of_targets), (places, of_targets, of_source)):
        blame = np.maximum(alone, both - other)
        worth = (blame > goals / 4) & ~looks.final[at]
        shrink = np.minimum(goals[worth] / blame[worth], 1) / 2
        np.minimum.at(wanted, at[worth], shrink * np.minimum(looks.bounds[at[worth]], _LARGEST))
    return wanted
