"""What embeddings, gradients and random balls all refuse, in the same words."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.answers import Ask
from constgnn_storage.arrays import Words
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, UnknownNode
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.types import type_of


def unknown_node(info: GraphInfo, node: str) -> UnknownNode:
    try:
        if info.types:
            type_of(node, info.types)
    except InvalidRequest as error:
        return UnknownNode(str(error))
    return UnknownNode.of(info.name, node)


def checked_seeds(seeds: int | Sequence[int], count: int) -> Words:
    keys = np.empty(count, np.uint64)
    try:
        keys[:] = seeds
    except OverflowError:
        raise InvalidRequest("seed must be an integer from 0 to 2^64 - 1") from None
    return keys


def far_features(rounding: float) -> InvalidRequest:
    return InvalidRequest(
        f"float32 rounding could reach {rounding:.2g} here, more than epsilon, because "
        "the features lie far from zero for their spread: centre them, or ask for epsilon 0"
    )


def too_dear(what: str, ask: Ask, fitting: float | None, or_else: str = "") -> BudgetExceeded:
    """`fitting` is the smallest epsilon whose budget is within `max_queries`."""
    advice = "no epsilon is sure to fit so few"
    if fitting is not None:
        advice = f"the smallest epsilon that is sure to fit is {fitting:g}{or_else}"
    return BudgetExceeded(
        f"{what} needs more than max_queries = {ask.max_queries} at epsilon {ask.epsilon:g}: {advice}",
        fitting,
    )
