"""Table 1 of Sato, Yamada and Kashima: which models have a bound. Only what is proved passes."""

from collections.abc import Iterable
from typing import NamedTuple

from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack, stack_of
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.means import Mean
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.step import NodeStep
from constgnn_models.sampler.radii import Gain, gains

UNEVEN = "no sample has a proven bound where edges have types, weights or counts"
_PROGRAM = "no sample has a proven bound where a message depends on the target or on the edge"


class View(NamedTuple):
    """What the sampler sees of a model of plain means."""

    stack: Stack
    """Up to any normalisation in the last layer."""
    unit: tuple[NodeStep, ...]
    """That normalisation and what follows it. It has no query budget, but an answer can be certified."""
    gains: tuple[Gain, ...]


def view_of(model: Model) -> View | None:
    """None for a model that cannot be sampled."""
    if not (stack := stack_of(model)):
        return None
    *inner, last = stack.stages
    after = last.update.after
    place = next((at for at, step in enumerate(after) if isinstance(step, Normalize)), len(after))
    before = Stack((*inner, last._replace(update=last.update._replace(after=after[:place]))))
    if stack_obstacle(before) or any(step.obstacle(()) for step in after[place + 1 :]):
        return None
    return View(before, after[place:], gains(before))


def averages(stack: Stack) -> bool:
    """Whether every layer takes the same mean of the vectors as they are, which is what the proof samples."""
    first = stack.stages[0].aggregation
    alike = all(stage.aggregation.name == first.name and not stage.message for stage in stack.stages)
    return alike and isinstance(first, Mean)


def obstacle(model: Model) -> str | None:
    """Why the model's embeddings have no query budget. None if they have one."""
    if stack := stack_of(model):
        return stack_obstacle(stack)
    reasons = [step.obstacle(()) for step in model.aggregations]
    reasons += [_PROGRAM for step in model.aggregations if step.program]
    reasons += [UNEVEN for step in model.aggregations if step.edges != Edges()]
    return _best(
        [*reasons, "a sample has a proven bound only where each layer is one mean and a rising activation"]
    )


def stack_obstacle(stack: Stack) -> str | None:
    reasons = [stage.aggregation.obstacle(()) for stage in stack.stages]
    reasons += [step.obstacle(stage.update.after) for stage in stack.stages for step in stage.update.after]
    if not averages(stack):
        reasons.append("no constant-time bound is known for mixed aggregators, or for projected neighbours")
    return _best(reasons)


def _best(reasons: Iterable[str | None]) -> str | None:
    """A theorem says more than the lack of one."""
    return max(filter(None, reasons), key=lambda reason: reason.startswith("no algorithm"), default=None)
