"""A certified class for an edge: "A decision on an edge" in docs/design/proof-answers.md."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from constgnn_models.answers import Answers, Ask, Postponed, exact
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.index.layout import Numbers
from constgnn_models.model.decoder import Decoder
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Bools, Doubles, Floats, Ints
from constgnn_storage.errors import (
    BudgetExceeded,
    ConstgnnError,
    InvalidRequest,
    NotApproximable,
    UnknownNode,
)

ANY_ROW = 1e30
"""An epsilon that every row meets."""
Embed = Callable[[Sequence[str], Ask], Answers]


class Decisions(NamedTuple):
    """One row an edge."""

    logits: Doubles
    """What the head takes."""
    radii: Doubles
    """How far those may be from the exact model's, with rounding."""
    bounds: Doubles
    """On each probability."""
    exact: Bools
    counts: Ints
    reach: Doubles
    """The larger of the bounds on the two embeddings."""
    newest: Ints
    """The last version that wrote one of the rows that were read."""
    errors: dict[int, ConstgnnError]


class Decider(NamedTuple):
    estimator: Estimator
    decoder: Decoder
    head: Head
    create_nodes: bool

    def decide(self, embed: Embed, ends: list[str], features: Floats, ask: Ask) -> Decisions:
        """Two rows come first, then a closer look, then the exact answer. Each edge has two `ends`."""
        out = self.judged(embed(ends, replace(ask, epsilon=ANY_ROW if ask.epsilon else 0)), features)
        for at in self.too_loose(out, ask):
            closer = out.reach[at] * min(ask.epsilon / out.radii[at], 0.5)
            for epsilon in (closer, 0.0) if closer else (0.0,):
                left = max((ask.max_queries - int(out.counts[at].sum())) // 2, 1)
                found = embed(ends[2 * at : 2 * at + 2], replace(ask, epsilon=epsilon, max_queries=left))
                again = self.judged(found, features[at : at + 1])
                spent = out.counts[at] + again.counts[0]
                if error := again.errors.get(0):
                    costly = isinstance(error, BudgetExceeded | NotApproximable)
                    out.counts[at] = spent
                    if isinstance(error, Postponed) or not (costly and ask.best_effort):
                        out.errors[at] = _too_costly(ask, out.bounds[at]) if costly else error
                    break
                for column, values in zip(out[:-1], again[:-1], strict=True):
                    column[at] = values[0]
                out.counts[at] = spent
                if out.bounds[at] <= ask.epsilon:
                    break
        for at in self.too_loose(out, ask) if not ask.best_effort else ():
            out.errors[at] = BudgetExceeded(
                f"rounding alone may move a probability by {out.bounds[at]:.3g}: ask for that"
            )
        return out

    def too_loose(self, out: Decisions, ask: Ask) -> list[int]:
        loose = np.flatnonzero(out.bounds > ask.epsilon).tolist() if ask.epsilon else []
        return [at for at in loose if at not in out.errors]

    def judged(self, answers: Answers, features: Floats) -> Decisions:
        rows, is_exact = answers.values.astype(np.float64), answers.exact.copy()
        errors, failed = np.stack([answers.bounds, self.estimator.rounding(answers)]), dict(answers.errors)
        if new := [
            at for at, error in failed.items() if self.create_nodes and isinstance(error, UnknownNode)
        ]:
            levels, info = self.estimator.fitted.levels(Numbers.DOUBLE), self.estimator.graph.info
            nodes, zeros = [answers.nodes[at] for at in new], np.zeros((len(new), info.width), np.float32)
            rows[new], errors[:, new] = exact.isolated(levels, nodes, zeros)
            is_exact[new], failed = True, {at: error for at, error in failed.items() if at not in new}
        if failed:
            rows[list(failed)], errors[:, list(failed)] = 0, 0
        sources, targets = (Bounded(rows[end::2], errors[:, end::2]) for end in (0, 1))
        logits, moved = self.decoder.logits(sources, targets, features)
        by_edge: dict[int, ConstgnnError] = {at // 2: error for at, error in sorted(failed.items())[::-1]}
        for at in np.flatnonzero(~np.isfinite(logits).all(axis=1)).tolist():
            by_edge.setdefault(at, InvalidRequest("the model's output for this edge is not a finite number"))
            logits[at] = 0
        radii = np.fmin(SAFE_SIDE * (moved[BOUND] + moved[ROUNDED]) + ROUNDING * lengths(logits), 1e100)
        versions = np.full(len(rows), -1) if answers.row_versions is None else answers.row_versions
        return Decisions(
            logits,
            radii,
            self.head.spread(logits, radii),
            is_exact[::2] & is_exact[1::2],
            answers.counts[::2] + answers.counts[1::2],
            np.maximum(errors[BOUND, ::2], errors[BOUND, 1::2]),
            np.maximum(versions[::2], versions[1::2]),
            by_edge,
        )


def _too_costly(ask: Ask, bound: float) -> NotApproximable:
    return NotApproximable(
        f"the edge needs more than max_queries = {ask.max_queries} to improve on an epsilon of "
        f"{1.01 * bound:.3g}: ask for that, or for best_effort"
    )
