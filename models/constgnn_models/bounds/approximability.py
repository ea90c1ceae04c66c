"""Table 1 of Sato, Yamada and Kashima: which models have a bound. Only what is proved passes."""

from constgnn_models.steps.aggregation import Aggregation, Edges
from constgnn_models.steps.kinds import ACTIVATIONS
from constgnn_models.steps.means import Mean
from constgnn_models.steps.model import Gnn
from constgnn_models.steps.normalize import Normalize
from constgnn_models.steps.sage import Sage
from constgnn_models.steps.wired import Embedder, Wired

UNEVEN = "no sample has a proven bound where edges have types, weights or counts"


def averages(model: Gnn) -> bool:
    """Whether every layer takes the same mean of the vectors as they are, which is what the proof samples."""
    first = model.stages[0].aggregation
    alike = all(stage.aggregation.name == first.name and not stage.message for stage in model.stages)
    return alike and isinstance(first, Mean)


def obstacle(model: Embedder) -> str | None:
    """Why the model's embeddings have no query budget. None if they have one."""
    if isinstance(model, Wired):
        steps = [step for step, _ in model.wires if isinstance(step, Aggregation)]
        reasons = [step.obstacle(()) for step in steps]
        if any(step.edges != Edges() for step in steps):
            reasons.append(UNEVEN)
        reasons.append(
            "a sample has a proven bound only where each layer is one mean and a rising activation"
        )
    else:
        reasons = [stage.aggregation.obstacle(()) for stage in model.stages]
        reasons += [
            step.obstacle(stage.update.after) for stage in model.stages for step in stage.update.after
        ]
        if not averages(model):
            reasons.append(
                "no constant-time bound is known for mixed aggregators, or for projected neighbours"
            )
    # A theorem says more than the lack of one.
    return max(filter(None, reasons), key=lambda reason: reason.startswith("no algorithm"), default=None)


def gradient_obstacle(model: Sage) -> str | None:
    """The same for the model's gradients."""
    reasons = (ACTIVATIONS[layer.activation].gradient_obstacle for layer in model.layers)
    return obstacle(model) or next(filter(None, reasons), None)


def before_unit(model: Gnn) -> Gnn | None:
    """The model up to its last layer's normalisation, if that is the only obstacle: it can be certified."""
    *inner, last = model.stages
    for place, step in enumerate(after := last.update.after):
        if isinstance(step, Normalize) and not any(later.obstacle(()) for later in after[place + 1 :]):
            before = Gnn((*inner, last._replace(update=last.update._replace(after=after[:place]))))
            return None if obstacle(before) else before
    return None
