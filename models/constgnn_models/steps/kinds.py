"""Every kind of step, by its stored name. A model may hold no other."""

from constgnn_models.steps.activations import Activation, Elu, Identity, LeakyRelu, Relu, Sigmoid, Tanh
from constgnn_models.steps.added_loop import AddedLoop
from constgnn_models.steps.attention import Attention, AttentionV2
from constgnn_models.steps.decoder import Dot, Product
from constgnn_models.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.steps.joins import Add, Concat, Largest
from constgnn_models.steps.layer_norm import LayerNorm
from constgnn_models.steps.linear import Linear, Scale
from constgnn_models.steps.maximum import Maximum
from constgnn_models.steps.means import Mean, MeanWithSelf
from constgnn_models.steps.normalize import Normalize
from constgnn_models.steps.sources import Features, Learned, One
from constgnn_models.steps.stage_aggregation import StageAggregation
from constgnn_models.steps.step import Step
from constgnn_models.steps.symmetric import Light, Symmetric
from constgnn_models.steps.total import Sum

ACTIVATIONS: dict[str, Activation] = {step.name: step for step in (Relu(), Sigmoid(), Tanh(), Identity())}
AGGREGATORS: dict[str, StageAggregation] = {
    step.name: step for step in (Mean(), MeanWithSelf(), Maximum(), Symmetric())
}
"""These two hold what a flag or a recipe can name."""
_OTHERS: tuple[type[Step], ...] = (
    *(Linear, Scale, Normalize, LayerNorm, LeakyRelu, Elu, Gelu, TanhGelu, Silu),
    *(Add, Largest, Concat, Sum, Light, AddedLoop, Attention, AttentionV2),
    *(Features, Learned, One, Product, Dot),
)
STEPS: dict[str, type[Step]] = {
    **{kind.name: kind for kind in _OTHERS},
    **{name: type(step) for name, step in (ACTIVATIONS | AGGREGATORS).items()},
}
