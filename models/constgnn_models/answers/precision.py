"""Holding rounding to epsilon. See "Rounding" in docs/design/proof-index.md."""

import numpy as np

from constgnn_models.answers import Answers, Ask
from constgnn_models.answers.planner import Planner
from constgnn_models.model.steps.step import lengths
from constgnn_models.sampler.radii import SPARE
from constgnn_storage.arrays import ROUNDING, Bools, Doubles
from constgnn_storage.errors import NotApproximable

_ORDINARY = 1e-4
"""No answer is refused for an estimate of rounding below this share of its size."""
_OF_A_LENGTH, _OF_A_PROBABILITY = 1e-3, 0.05
"""An exact answer whose rounding could pass this share of it is worked out again, whatever epsilon is."""


def unsure(answers: Answers, rounding: Doubles, ask: Ask, share: float = ROUNDING) -> Bools:
    """Where rounding could take an answer past a positive epsilon, and is above this share of its size.

    A probability's size is 1, however long the embedding behind it.
    """
    over: Bools = (rounding > np.maximum(ask.distance - answers.bounds, 0)) & (answers.bounds < np.inf)
    if not (ask.epsilon and over.any()):
        return np.zeros(len(answers), bool)
    sizes = 1 / ask.gain if ask.has_head else lengths(answers.values)
    # An epsilon below what float32 resolves is meant as zero, which allows ordinary rounding.
    return over & (rounding > np.where(ask.distance < ROUNDING * sizes, _ORDINARY, share) * sizes)


def spoilt(answers: Answers, rounding: Doubles, sampler: Planner, ask: Ask) -> list[int]:
    """The places of the sampler's answers, and of rows that share a bound, which float32 may have spoilt."""
    likely = rounding * (sampler.radii.likely / (sampler.radii.rounding or 1))
    if sampler.view.unit:  # a sample's bound counts rounding, and a lost direction has no margin
        likely = np.where(rounding < 0.5, likely, rounding) * answers.exact.astype(float)
    out = unsure(answers, 2 * likely, ask) & (likely > SPARE * ask.distance)
    read = answers.exact if answers.row_versions is None else answers.exact & (answers.row_versions < 0)
    if read.any():
        out |= read & (likely > _OF_A_LENGTH * lengths(answers.values))
        out |= read & ask.has_head & (likely * ask.gain > _OF_A_PROBABILITY)
    return list(np.flatnonzero(out).tolist())


def own_up(answers: Answers, places: list[int], ask: Ask) -> None:
    """Refuse those of these answers that are still unsure. With best effort, their bounds say so instead."""
    assert answers.rounding is not None
    for place in np.array(places, int)[unsure(answers, answers.rounding, ask, _ORDINARY)[places]].tolist():
        if ask.best_effort:
            answers.bounds[place] += answers.rounding[place]
            answers.exact[place] = False
        else:
            answers.fail(place, _refusal(answers.nodes[place], answers.rounding[place] * ask.gain, ask))


def _refusal(node: str, rounding: float, ask: Ask) -> NotApproximable:
    return NotApproximable(
        f"rounding could move the answer at node {node!r} by {rounding:.2g}, more than epsilon allows. "
        f"Either an answer in float64 needs more than max_queries = {ask.max_queries}, or large numbers "
        "cancel in the model's saved weights. If the features lie far from zero, import the model again, "
        "or centre them"
    )
