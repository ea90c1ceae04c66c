"""The calls that only a link decoder may make: picking the ends of pairs, and multiplying their vectors."""

import numpy as np
import torch

from constgnn_models.importers.calls import Call, Meaning, refusing
from constgnn_models.importers.functions import Use
from constgnn_models.importers.meanings import through
from constgnn_models.importers.probes import same
from constgnn_models.model.steps.products import Dot, Product

_PRODUCT = "a product"


def decoder_meaning(use: Use, inputs: list[Call], pairs: torch.Tensor) -> tuple[Meaning, list[Call]] | None:
    """None for any other call. `pairs` is the `edge_label_index` that the module was given."""
    dimension = use.given.get("dim") if isinstance(use.given.get("dim"), int) else None
    index = use.given.get("index") if use.name == "getitem" or dimension == 0 else None
    index = index[0] if isinstance(index, tuple) and repr(index[1:]) == repr((slice(None),)) else index
    for end in (0, 1):
        if use.name in ("getitem", "index_select") and index in use.structure and same(index, pairs[end]):
            twice = refusing(f"cannot reproduce {use.what}: the ends of pairs can be picked only once")
            return Meaning(("source", "target")[end], twice, end=end), inputs
    if inputs[0].output.shape[:1] != pairs.shape[1:]:
        return None
    if use.name == "mul" and len(inputs) == 2:
        return through(_PRODUCT, Product()), inputs
    if use.name in ("sum", "mean") and dimension in (1, -1) and inputs[0].output.dim() == 2:
        width = inputs[0].output.shape[1]
        share = 1 / width if use.name == "mean" else 1
        if inputs[0].meaning.label == _PRODUCT:  # as one step it has the tighter bound
            dot = Meaning("a dot product", lambda builder, *ends: builder.through(Dot(), *ends).scaled(share))
            return dot, list(inputs[0].inputs)
        return Meaning(use.name, lambda builder, form: form.times(np.full((1, width), share))), inputs
    return None
