"""The stack whose weights a gradient is about."""

import numpy as np

from constgnn_models.model.model import Model
from constgnn_models.model.stack import Chain, Stack, Stage, stack_of
from constgnn_models.model.steps.activations import Activation, Identity
from constgnn_models.model.steps.linear import Linear
from constgnn_models.sampler.approximability import stack_obstacle
from constgnn_storage.errors import InvalidRequest


def plain_stack(model: Model) -> Stack:
    """Each layer has a root, a neighbour matrix, a bias and at most one activation, and no other weights."""
    stack = None if model.returns else stack_of(model)  # such a model's head would merge into its last layer
    stages = list(stack.stages) if stack else []
    for at in range(1, len(stages)):
        if stages[at].shift is not None and stages[at - 1].update.after in (
            (),
            (activation(stages[at - 1]),),
        ):
            stages[at - 1 : at + 1] = _with_constant_unit(*stages[at - 1 : at + 1])
    if not stages or any(stage.shift is not None or not _is_plain(stage) for stage in stages):
        raise InvalidRequest(
            "gradients are for a plain GraphSAGE or GCN, as `import-model` or `train` makes one: this model "
            "has other steps"
        )
    return Stack(tuple(stages))


def activation(stage: Stage) -> Activation:
    return next((step for step in stage.update.after if isinstance(step, Activation)), Identity())


def gradient_obstacle(stack: Stack) -> str | None:
    """Why the gradients have no query budget. None if they have one."""
    reasons = (activation(stage).gradient_obstacle for stage in stack.stages)
    return stack_obstacle(stack) or next(filter(None, reasons), None)


def _is_plain(stage: Stage) -> bool:
    steps = (*stage.update.after, *(stage.message.after if stage.message else ()))
    bends = sum(isinstance(step, Activation) for step in stage.update.after)
    return bends <= 1 and not any(step.weights for step in steps)


def _with_constant_unit(below: Stage, stage: Stage) -> tuple[Stage, Stage]:
    """One more hidden unit, a constant, carries a batch normalisation's shift through the aggregate."""
    assert stage.shift is not None
    weight, bias = below.update.linear[:]
    wider = Linear(np.pad(weight, ((0, 1), (0, 0))), np.append(bias, bias.dtype.type(1)))
    root, neighbor = stage.split(stage.update.linear.weight)
    neighbor = np.column_stack([neighbor, stage.shift / activation(below).on_host(np.ones(1))])
    parts = [neighbor] if stage.aggregation.includes_self else [np.pad(root, ((0, 0), (0, 1))), neighbor]
    update = Chain(Linear(np.hstack(parts), stage.update.linear.bias), stage.update.after)
    return below._replace(update=below.update._replace(linear=wider)), Stage(stage.aggregation, update)
