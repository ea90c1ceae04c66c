"""A model whose embedding is its module's output, where nothing says that the module ends in a head."""

from dataclasses import replace

import numpy as np

from constgnn_models.bounds.approximability import obstacle
from constgnn_models.steps.activations import Sigmoid
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.model import Gnn
from constgnn_models.steps.readout import Readout
from constgnn_models.steps.step import NodeStep
from constgnn_models.steps.wired import Embedder, Wire
from constgnn_models.wiring.stages import as_wired

LINE = (
    "/embed gives the module's output, and /classify-node takes that for {}. To embed the vector before the "
    "last linear layer, pass --classes."
)


def uncut(model: Embedder, sigmoid: bool) -> Embedder:
    """`model` ends before its head, and before the `sigmoid` if its module has one. Its classes stay."""
    steps: list[NodeStep] = []
    head = None
    if (last := model.head) is not None:
        # One output z was made the two logits (0, z).
        lone = len(last.bias) == 2 and not (last.weight[0].any() or last.bias[0])
        steps.append(Readout(last.weight[lone:], last.bias[lone:]))
        head = Linear(np.array([[0], [1]], np.float32), np.zeros(2, np.float32)) if lone else None
    steps += [Sigmoid()] * sigmoid
    whole: Embedder
    if isinstance(model, Gnn) and not obstacle(model):
        *inner, stage = model.stages
        stage = stage._replace(update=stage.update._replace(after=(*stage.update.after, *steps)))
        whole = Gnn((*inner, stage), head, model.classes, model.multilabel)
    else:
        wired = as_wired(model)
        wires, outputs = list(wired.wires), []
        for value in wired.embeddings:
            for step in steps:
                wires.append(Wire(step, (value,)))
                value = len(wires)
            outputs.append(value)
        whole = replace(wired, wires=tuple(wires), head=head, outputs=tuple(outputs) if wired.outputs else ())
    return replace(whole, returns="probabilities" if sigmoid else "logits", needs=model.needs)
