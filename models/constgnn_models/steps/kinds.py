"""Every kind of step, by its stored name. A model may hold no other."""

from constgnn_models.steps.activations import Activation, Identity, Relu, Sigmoid, Tanh
from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.maximum import Maximum
from constgnn_models.steps.means import Mean, MeanWithSelf
from constgnn_models.steps.normalize import Normalize
from constgnn_models.steps.step import Step
from constgnn_models.steps.symmetric import Symmetric

ACTIVATIONS: dict[str, Activation] = {step.name: step for step in (Relu(), Sigmoid(), Tanh(), Identity())}
AGGREGATORS: dict[str, Aggregation] = {
    step.name: step for step in (Mean(), MeanWithSelf(), Maximum(), Symmetric())
}
STEPS: dict[str, type[Step]] = {
    Linear.name: Linear,
    Normalize.name: Normalize,
    **{name: type(step) for name, step in (ACTIVATIONS | AGGREGATORS).items()},
}
