"""A model whose embedding is its module's output, where nothing says that the module ends in a head."""

from dataclasses import replace

import numpy as np

from constgnn_models.model.model import Listing, Model
from constgnn_models.model.steps.activations import Sigmoid
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.step import LocalStep

LINE = (
    "/embed gives the module's output, and /classify-node takes that for {}. To embed the vector before the "
    "last linear layer, pass --classes."
)


def uncut(model: Model, sigmoid: bool) -> Model:
    """`model` ends before its head, and before the `sigmoid` if its module has one. Its classes stay."""
    steps: list[LocalStep] = []
    head = None
    if (last := model.head) is not None:
        # One output z was made the two logits (0, z).
        lone = len(last.bias) == 2 and not (last.weight[0].any() or last.bias[0])
        steps.append(Linear(last.weight[lone:], last.bias[lone:]))
        head = Linear(np.array([[0], [1]], np.float32), np.zeros(2, np.float32)) if lone else None
    steps += [Sigmoid()] * sigmoid
    listing = Listing(model.steps)
    outputs = tuple(listing.chain(value, *steps) for value in model.embeddings)
    returns = "probabilities" if sigmoid else "logits"
    return replace(
        model, steps=tuple(listing), head=head, outputs=outputs if model.outputs else (), returns=returns
    )
