"""A certified gradient for one node: plan, sample and go forward, certify, go backward."""

from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike

from constgnn_models.answers import Ask
from constgnn_models.answers.refusals import far_features, too_dear
from constgnn_models.gradients.answers import Gradient
from constgnn_models.gradients.constants import constants
from constgnn_models.gradients.plan import budget, exact_plan, make_plan
from constgnn_models.gradients.queries import OutOfQueries, Queried
from constgnn_models.gradients.rounds import sample_last_layer
from constgnn_models.gradients.spread import Spread
from constgnn_models.gradients.tape import Tape
from constgnn_models.gradients.view import gradient_obstacle, plain_stack
from constgnn_models.model.fitting import check_fit, fitted
from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack
from constgnn_models.sampler.plan import Plan, smallest_fitting
from constgnn_models.sampler.radii import gains, radii
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest, NotApproximable, UnknownNode
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.seeds import derived, seed_of

_DEFAULT = Ask()
_FAR = 100


def gradient(
    graph: Graph,
    model: Model,
    node: str | int,
    cotangent: ArrayLike,
    ask: Ask = _DEFAULT,
    seed: int | None = None,
) -> Gradient:
    """The gradient of cotangent . z(node) with respect to every layer's weights and bias.

    Sato, Yamada and Kashima, Theorem 3. The default `seed` depends on the cotangent, which may have been
    computed from the draws of an embedding or of another gradient.
    """
    node, info = str(node), graph.info
    if not isinstance(model, Model):
        raise InvalidRequest(f"gradients are for a GraphSAGE or GCN model, not {type(model).__name__}")
    info.require_simple("gradients")
    check_fit(model, info)
    if any(step.edges.weighted for step in fitted(model, info).aggregations):
        raise InvalidRequest(
            f"the model reads the weights of graph {info.name!r}, and gradients have no meaning for those yet"
        )
    stack = plain_stack(model)
    vector, what = _cotangent(cotangent, model.widths[-1]), f"gradient at node {node!r}"
    if seed is None:
        seed = seed_of(derived(info.seed, b"gradient " + vector.tobytes()), info.version)
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        raise InvalidRequest("seed must be an integer from 0 to 2^64 - 1")
    if ask.best_effort:
        raise InvalidRequest("gradients have no best_effort: a refusal names the smallest epsilon that fits")
    if obstacle := gradient_obstacle(stack):
        try:
            return _run(graph, stack, node, vector, exact_plan(len(stack.stages)), None, ask, int(seed))
        except OutOfQueries:
            raise NotApproximable(
                f"the exact {what} needs more than max_queries = {ask.max_queries}, and {obstacle}"
            ) from None

    balls = radii(stack, gains(stack), info.ball)
    known = constants(stack, balls, vector)
    far = np.linalg.norm(info.ball.centre) > _FAR * (info.ball.radius or 1)
    if far and 0 < ask.epsilon <= known.rounding:
        raise far_features(known.rounding)

    def plan(epsilon: float) -> Plan:
        return make_plan(known, info.mean_threshold, float(epsilon), float(ask.delta))

    try:
        return _run(
            graph, stack, node, vector, plan(ask.epsilon), Spread(stack, balls, known), ask, int(seed)
        )
    except OutOfQueries:
        fits = smallest_fitting(lambda epsilon: budget(plan(epsilon)), ask.max_queries)
        raise too_dear(f"the {what}", ask, fits) from None


def _run(
    graph: Graph,
    model: Stack,
    node: str,
    cotangent: Doubles,
    plan: Plan,
    spread: Spread | None,
    ask: Ask,
    seed: int,
) -> Gradient:
    if (vertex := graph.find([node]))[0] < 0:
        raise UnknownNode.of(graph.info.name, node)
    store = Queried(graph, ask.max_queries, seed)
    with torch.inference_mode(False), torch.enable_grad():  # whatever mode the caller is in
        tape = Tape(model, store, plan.slots, spread.axis if spread else None)
        whole = Reads.whole(vertex, store.degree(vertex))
        bound = sample_last_layer(tape, store, spread, plan, whole, cotangent) if spread else None
        exact = False
        if bound is None:
            tape.layer(len(model.stages), whole)
            bound, exact = 0.0 if tape.exact else plan.deep_error, tape.exact
        return Gradient(node, tape.backward(cotangent), bound, exact, store.spent, budget(plan), seed)


def _cotangent(given: ArrayLike, width: int) -> Doubles:
    try:
        vector = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given).astype(float)
    except (TypeError, ValueError):
        raise InvalidRequest(f"the cotangent must be {width} numbers") from None
    if vector.shape != (width,):
        raise InvalidRequest(f"the cotangent has shape {vector.shape}, but an embedding has {width} numbers")
    if not (abs(vector) <= np.finfo(np.float32).max).all():
        raise InvalidRequest("the cotangent has a number that is NaN or infinite in float32")
    return vector
