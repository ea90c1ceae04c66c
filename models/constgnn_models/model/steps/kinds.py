"""Every kind of step, by its stored name. A model may hold no other."""

from constgnn_models.model.steps.activations import Activation, Elu, Identity, LeakyRelu, Relu, Sigmoid, Tanh
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_models.model.steps.attention import Attention, AttentionV2
from constgnn_models.model.steps.deviation import Deviation
from constgnn_models.model.steps.functions import (
    Above,
    AtLeast,
    Exp,
    Finite,
    Floor,
    Log,
    Lookup,
    Power,
    Shares,
    Sin,
    Softplus,
    Truncate,
    ZeroUpTo,
)
from constgnn_models.model.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.model.steps.joins import Add, Columns, Concat, Largest, Where
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_models.model.steps.linear import Linear, Scale
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.means import Mean, MeanWithSelf
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.products import Dot, Dots, Product
from constgnn_models.model.steps.softmax import Blend, Softmax
from constgnn_models.model.steps.sources import EdgeFeatures, Features, Learned, One
from constgnn_models.model.steps.step import Step
from constgnn_models.model.steps.symmetric import AddedLoop, Light, Symmetric
from constgnn_models.model.steps.total import Sum

ACTIVATIONS: dict[str, Activation] = {step.name: step for step in (Relu(), Sigmoid(), Tanh(), Identity())}
AGGREGATORS: dict[str, Aggregation] = {
    step.name: step for step in (Mean(), MeanWithSelf(), Maximum(), Symmetric())
}
"""These two hold what a flag or a recipe can name."""
_OTHERS: tuple[type[Step], ...] = (
    *(Linear, Scale, Normalize, LayerNorm, LeakyRelu, Elu, Gelu, TanhGelu, Silu),
    *(Add, Largest, Concat, Sum, Light, AddedLoop, Attention, AttentionV2),
    *(EdgeFeatures, Features, Learned, One, Product, Dot, Dots, Columns, Where, Deviation, Softmax, Blend),
    *(Sin, Softplus, Shares, Finite, AtLeast, Exp, Log, Power, Above, ZeroUpTo, Floor, Truncate, Lookup),
)
STEPS: dict[str, type[Step]] = {
    **{kind.name: kind for kind in _OTHERS},
    **{name: type(step) for name, step in (ACTIVATIONS | AGGREGATORS).items()},
}
